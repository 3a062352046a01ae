"""One run, from its request to its result. It always gets exactly one result."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.process import LiveProcess
from sandbin.engine.grading.grader import Graded, Grader, Slots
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


class Run(LiveProcess):
    def __init__(
        self,
        request: RunRequest,
        take_runtime: Callable[[RunRequest, contextlib.ExitStack], Awaitable[Runtime]],
        slots: Slots,
        emit: Callable[[Event], None],
        limited_by: Literal["cgroup", "rlimit"],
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
        self._take_runtime = take_runtime
        self._emit = emit
        self._limited_by = limited_by
        self._task: asyncio.Task[None] | None = None
        self._cases: list[CaseResult] = []
        self._grader = request.grading and Grader(request, request.grading, slots, self._on_case)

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
        program = Program(await self._take_runtime(request, runtimes), request)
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
        checker = None
        if checking := self.request.grading and self.request.grading.checker:
            checker = Program(await self._take_runtime(checking, runtimes), checking)
            await checker.await_toolchain()
            if (rejection := await checker.build(self._cache_scope)) and checker.compilation:
                message = f"The checker did not compile. {rejection.message}"
                judgement = Judgement("checker_error", None, message)
                return self._never_ran(judgement, checker.compilation.diagnostics)
        self._emit(Started())
        await grader.run(program, checker)
        grader.skip_the_rest()
        return grader.conclusion()

    def _never_ran(self, judgement: Judgement, stderr: str) -> Outcome:
        return Outcome(judgement, stderr=to_text(stderr.encode(), self.request.output_encoding))

    def _on_execution(self, execution: Execution) -> None:
        self._execution = execution

    def _on_case(self, index: int, graded: Graded) -> None:
        fields = self._fields(graded.outcome, 0)
        self._cases.append(CaseResult(**fields, index=index, passed=graded.passed))
        self._emit(CaseFinished(self._cases[-1]))

    def _finish_if_cut_short(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._finish(self.interruption)
        elif error := task.exception():
            _log.error("run %s failed inside sandbin", self.id[:8], exc_info=error)
            self._finish(Outcome(Failure("spawn_failed", "a fault in sandbin").judgement))

    def _fields(self, outcome: Outcome, queued_s: float) -> dict[str, Any]:
        return outcome.result_fields(queued_s, self._limited_by) | {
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
        self._result = Result(**fields, compile=self.compilation)
        # Break the reference cycles, so that the run is freed without the garbage collector.
        self._task = self._grader = None
        del self._emit
        self._end()
