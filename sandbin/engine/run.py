"""One run, from its request to its result. It always gets exactly one result."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.process import LiveProcess
from sandbin.engine.grading.cores import Cores
from sandbin.engine.grading.grader import Grader, Slots
from sandbin.engine.grading.judge import Graded, Judge, Programs
from sandbin.engine.program import Program
from sandbin.engine.request import RunRequest
from sandbin.engine.runtime import Runtime
from sandbin.model.events import (
    CaseFinished,
    CaseResult,
    Compilation,
    Event,
    Result,
    Started,
    to_text,
)
from sandbin.model.verdict import Failure, Judgement

_log = logging.getLogger("sandbin")


class EngineParts(NamedTuple):
    """What every run needs of its engine."""

    take_runtime: Callable[[RunRequest, contextlib.ExitStack], Awaitable[Runtime]]
    with_problem: Callable[[RunRequest], Awaitable[RunRequest]]
    cores: Cores | None
    limited_by: Literal["cgroup", "rlimit"]


class Run(LiveProcess):
    def __init__(
        self,
        request: RunRequest,
        parts: EngineParts,
        slots: Slots,
        emit: Callable[[Event], None],
        run_id: str | None,
        waited_s: float,
        cache_scope: str,
    ) -> None:
        super().__init__(request.stdin, close_stdin=request.close_stdin, waited_s=waited_s)
        self._cache_scope = cache_scope
        self.id = run_id or str(uuid.uuid4())
        self.request = request
        self._result: Result
        self.compilation: Compilation | None = None
        self._parts = parts
        self._slots = slots
        self._emit = emit
        self._task: asyncio.Task[None] | None = None
        self._cases: list[CaseResult] = []
        self._grader = request.grading and Grader(request.grading, slots, self._on_case)

    def start(self) -> None:
        """Starts the run. The time that it has waited counts against no limit."""
        if not self._interruption:
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._finish_if_cut_short)

    async def result(self) -> Result:
        """Waits for the run to end. Cancelling this call does not cancel the run."""
        await self.finished.wait()
        return self._result

    def _stop_waiting(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self._finish(self.interruption)

    async def _run(self) -> None:
        try:
            with contextlib.ExitStack() as runtimes:
                outcome = await self._build_and_execute(runtimes)
        except Failure as failure:
            outcome = self._never_ran(failure.judgement, f"{failure}\n")
        self._finish(outcome)

    async def _build_and_execute(self, runtimes: contextlib.ExitStack) -> Outcome:
        request = self.request
        if request.problem:
            request = await self._parts.with_problem(request)
            self._grader = request.grading and Grader(request.grading, self._slots, self._on_case)
        program = Program(await self._parts.take_runtime(request, runtimes), request)
        await program.await_toolchain()
        self._queued_s = self.queued_s
        if request.grading:
            await program.expect_cases(len(request.grading.cases))
        rejection = await program.build(self._cache_scope)
        self.compilation = compilation = program.compilation
        self._queued_s += program.waited_s
        if rejection and compilation:
            return self._never_ran(rejection, compilation.diagnostics or rejection.message)
        if self._grader:
            outcome = await self._grade(self._grader, program, runtimes)
        else:
            outcome = await program.execute(request, self.stdin, self._emit, self._on_execution)
        return outcome.with_warnings(program.warnings())

    async def _grade(
        self, grader: Grader, program: Program, runtimes: contextlib.ExitStack
    ) -> Outcome:
        grading, others = grader.grading, []
        for role, request in (("checker", grading.checker), ("interactor", grading.interactor)):
            other = request and Program(await self._parts.take_runtime(request, runtimes), request)
            others.append(other)
            if not other:
                continue
            await other.await_toolchain()
            if (rejection := await other.build(self._cache_scope)) and other.compilation:
                message = f"The {role} did not compile. {rejection.message}"
                problem = self.request.problem  # its compiler's output quotes its source
                is_shown = not problem or problem.caller == problem.owner
                said = other.compilation.diagnostics if is_shown else ""
                return self._never_ran(Judgement("checker_error", None, message), said)
        self._emit(Started())
        await grader.run(Judge(grading, Programs(program, *others), self._parts.cores))
        grader.skip_the_rest()
        return grader.conclusion()

    def _never_ran(self, judgement: Judgement, stderr: str) -> Outcome:
        return Outcome(judgement, stderr=to_text(stderr.encode(), self.request.output_encoding))

    def _on_execution(self, execution: Execution) -> None:
        self._execution = execution

    def _on_case(self, index: int, graded: Graded) -> None:
        assert self._grader
        grading, fields = self._grader.grading, self._fields(graded.outcome, 0)
        case = grading.cases[index]
        fields["name"] = case.name
        fields["group"] = None if case.group is None else grading.groups[case.group].name or None
        if grading.is_scored:
            fields |= {
                "score": graded.score,
                "max_score": None if case.is_unbounded else case.score,
            }
        self._cases.append(CaseResult(**fields, index=index, passed=graded.passed))
        self._emit(CaseFinished(self._cases[-1]))

    def _finish_if_cut_short(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._finish(self.interruption)
        elif error := task.exception():
            _log.error("run %s failed inside sandbin", self.id[:8], exc_info=error)
            self._finish(Outcome(Failure("spawn_failed", "a fault in sandbin").judgement))

    def _fields(self, outcome: Outcome, queued_s: float) -> dict[str, Any]:
        return outcome.result_fields(queued_s, self._parts.limited_by) | {
            "id": self.id,
            "output_encoding": self.request.output_encoding,
            "files": (outcome.files or ()) if self.request.collect else None,
            "files_truncated": outcome.files_truncated,
        }

    def _finish(self, outcome: Outcome) -> None:
        if self.finished.is_set():
            return
        fields = self._fields(outcome, self.queued_s)
        fields["warnings"] = (*self.request.warnings, *outcome.warnings)
        if self._grader:
            self._grader.skip_the_rest()
            fields |= {"cases": tuple(self._cases), "passed": outcome.judgement.verdict == "ok"}
            fields["groups"] = self._grader.scoreboard.results() or None
            if self._grader.grading.is_scored:
                _, fields["score"], fields["max_score"], _ = self._grader.scoreboard.total
        if problem := self.request.problem:
            fields |= {"problem": problem.name, "problem_version": problem.version}
            fields["passed"] = outcome.judgement.verdict == "ok"
        self._result = Result(**fields, compile=self.compilation)
        # Break the reference cycles, so that the run is freed without the garbage collector.
        self._task = self._grader = None
        del self._emit, self._slots
        self._end()
