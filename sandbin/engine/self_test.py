"""Runs a few programs in a waiting interpreter and in a plain one, and compares their answers."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from sandbin._native import Launch
from sandbin.engine.blueprint import UNPARKED, Blueprint
from sandbin.engine.execution import Execution
from sandbin.engine.files import GuestFile
from sandbin.engine.limits import Limits
from sandbin.engine.sandbox import Sandbox
from sandbin.engine.stdin import Stdin
from sandbin.engine.verdict import Failure

Build = Callable[[Blueprint, Limits], Awaitable[Sandbox]]

_STDIN = b"first\nsecond\n"
_WALL_CLOCK_MS = 60_000  # which only a hang reaches


class _Answer(NamedTuple):
    message: str
    stdout: str
    stderr: str

    def __str__(self) -> str:
        ending = self.message.removeprefix("The program ").removesuffix(".")
        return f"{ending}, with stdout {self.stdout[-300:]!r} and stderr {self.stderr[-300:]!r}"


async def _answer(build: Build, blueprint: Blueprint, program: GuestFile) -> _Answer:
    """The operator's own limits may be too low for these programs."""
    default, own = Limits(wall_clock_ms=_WALL_CLOCK_MS), blueprint.limits
    memory_bytes, pids = max(default.memory_bytes, own.memory_bytes), max(default.pids, own.pids)
    limits = default._replace(memory_bytes=memory_bytes, pids=pids)
    sandbox = await build(blueprint, limits)
    try:
        stdin = Stdin(_STDIN, closed=True)
        execution = Execution(sandbox, limits, stdin, lambda _: None, merge_chunks=True)
        outcome = await execution.run([program])
    finally:
        sandbox.dispose()
    if outcome.judgement.verdict == "killed":
        raise Failure("spawn_failed", f"test the interpreter: {outcome.judgement.message}")
    return _Answer(outcome.judgement.message, outcome.stdout, outcome.stderr)


class SelfTest:
    """Remembers the plain answers, so that a renewed template costs only its own forks."""

    def __init__(self, build_plain: Build) -> None:
        self._build_plain = build_plain
        self._plain: dict[Blueprint, Blueprint] = {}
        self._expected: dict[tuple[Blueprint, GuestFile], _Answer] = {}

    async def difference(self, blueprint: Blueprint, build_warm: Build) -> str | None:
        """Says how the first program that differs does so, or returns None if none does."""
        if not (plain := self._plain.get(blueprint)):
            environment = {**blueprint.environment, **UNPARKED}
            plain = replace(blueprint, launch=Launch.ON_START, environment=environment)
            self._plain[blueprint] = plain
        for program in blueprint.self_test:
            got = await _answer(build_warm, blueprint, program)
            if got != self._expected.get(key := (blueprint, program)):  # it may have been upgraded
                self._expected[key] = await _answer(self._build_plain, plain, program)
            if got != (expected := self._expected[key]):
                return (
                    f"the program {program.content.decode()!r} {got}; "
                    f"in the plain interpreter it {expected}"
                )
        return None
