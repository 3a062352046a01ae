"""Runs a few programs in a warm interpreter and in a plain one, and compares the results."""

from dataclasses import replace
from typing import NamedTuple

from sandbin._native import Launch
from sandbin.engine.execution.monitor import Execution
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.sandbox.factory import Build
from sandbin.engine.sandbox.spec import UNPARKED, SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_STDIN = b"first\nsecond\n"
_WALL_CLOCK_MS = 60_000  # only a hung program reaches this


class _Answer(NamedTuple):
    message: str
    stdout: str
    stderr: str

    def __str__(self) -> str:
        ending = self.message.removeprefix("The program ").removesuffix(".")
        return f"{ending}, with stdout {self.stdout[-300:]!r} and stderr {self.stderr[-300:]!r}"


async def _answer(build: Build, spec: SandboxSpec, program: GuestFile) -> _Answer:
    """Runs one test program. It sets its own limits, since the operator's may be too low."""
    default, own = Limits(wall_clock_ms=_WALL_CLOCK_MS), spec.limits
    memory_bytes, pids = max(default.memory_bytes, own.memory_bytes), max(default.pids, own.pids)
    limits = default._replace(memory_bytes=memory_bytes, pids=pids)
    sandbox = await build(spec, limits)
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
    """Compares warm interpreters with plain ones.

    The plain results are cached, so testing a renewed template runs only its forks.
    """

    def __init__(self, build_plain: Build) -> None:
        self._build_plain = build_plain
        self._plain: dict[SandboxSpec, SandboxSpec] = {}
        self._expected: dict[tuple[SandboxSpec, GuestFile], _Answer] = {}

    async def difference(self, spec: SandboxSpec, build_warm: Build) -> str | None:
        """Says how the first program that differs does so, or returns None if none does."""
        if not (plain := self._plain.get(spec)):
            environment = {**spec.environment, **UNPARKED}
            plain = replace(spec, launch=Launch.ON_START, environment=environment)
            self._plain[spec] = plain
        for program in spec.self_test:
            got = await _answer(build_warm, spec, program)
            if got != self._expected.get(key := (spec, program)):  # it may have been upgraded
                self._expected[key] = await _answer(self._build_plain, plain, program)
            if got != (expected := self._expected[key]):
                return (
                    f"the program {program.content.decode()!r} {got}; "
                    f"in the plain interpreter it {expected}"
                )
        return None
