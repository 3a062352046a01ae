"""Runs a few programs in a warm interpreter and in a plain one, and compares the results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sandbin._native import Launch
from sandbin.engine.execution.monitor import Execution, Outcome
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


async def run_own_program(build: Build, spec: SandboxSpec, files: Sequence[GuestFile]) -> Outcome:
    """Runs one of sandbin's own programs. It sets its own limits: the operator's may be low."""
    default, own = Limits(wall_clock_ms=_WALL_CLOCK_MS), spec.limits
    memory_bytes, pids = max(default.memory_bytes, own.memory_bytes), max(default.pids, own.pids)
    limits = default._replace(memory_bytes=memory_bytes, pids=pids)
    sandbox = await build(spec, limits)
    try:
        stdin = Stdin(_STDIN, closed=True)
        execution = Execution(sandbox, limits, stdin, lambda _: None, merge_chunks=True)
        outcome = await execution.run(files)
    finally:
        sandbox.dispose()
    if outcome.judgement.verdict == "killed":
        raise Failure("spawn_failed", f"test the interpreter: {outcome.judgement.message}")
    return outcome


async def _answer(build: Build, spec: SandboxSpec, program: GuestFile) -> _Answer:
    outcome = await run_own_program(build, spec, [program])
    return _Answer(outcome.judgement.message, outcome.stdout, outcome.stderr)


class SelfTest:
    """Compares warm interpreters with plain ones.

    The plain results are cached, so testing a renewed template runs only its forks.
    """

    def __init__(self, build_plain: Build) -> None:
        self._build_plain = build_plain
        self._expected = WeakKeyDictionary[SandboxSpec, dict[GuestFile, _Answer]]()

    async def difference(self, spec: SandboxSpec, build_warm: Build) -> str | None:
        """Says how the first program that differs does so, or returns None if none does."""
        plain = replace(spec, launch=Launch.ON_START, environment={**spec.environment, **UNPARKED})
        answers = self._expected.setdefault(spec, {})
        for program in spec.self_test:
            got = await _answer(build_warm, spec, program)
            if got != answers.get(program):  # it may have been upgraded
                answers[program] = await _answer(self._build_plain, plain, program)
            if got != (expected := answers[program]):
                return (
                    f"the program {program.content.decode()!r} {got}; "
                    f"in the plain interpreter it {expected}"
                )
        return None
