"""One run, from its request to its result. It always ends with exactly one Finished event."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from typing import Literal

from sandbin._native import GuestFile
from sandbin.engine.events import Compilation, Event, Finished, Result, Start
from sandbin.engine.execution import Execution, Outcome
from sandbin.engine.languages import COMPILED_FILE
from sandbin.engine.launcher import Launcher
from sandbin.engine.request import RunRequest
from sandbin.engine.runtime import Runtime
from sandbin.engine.stdin import Stdin
from sandbin.engine.verdict import INTERRUPTED, Failure, Interruption

_log = logging.getLogger("sandbin")

_RLIMIT_NOTICE = " This host has no cgroup, so only rlimits applied."


class Run:
    def __init__(
        self,
        request: RunRequest,
        runtime: Runtime,
        launcher: Launcher,
        emit: Callable[[Event], None],
        limited_by: Literal["cgroup", "rlimit"],
    ) -> None:
        self.id = str(uuid.uuid4())
        self.request = request
        self.stdin = Stdin()
        self.result: Result | None = None
        self._runtime = runtime
        self._launcher = launcher
        self._emit = emit
        self._limited_by = limited_by
        self._created = time.monotonic()
        self._queued_s: float | None = None
        self._task: asyncio.Task[None] | None = None
        self._execution: Execution | None = None
        self._interruption: Interruption | None = None
        self._compilation: Compilation | None = None
        self._start: Start = "cold"
        self.stdin.write(request.stdin)
        if request.close_stdin:
            self.stdin.close()

    def start(self) -> None:
        """Until now the run only waited, which counts against no limit."""
        if not self._interruption:
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._finish_if_cut_short)

    def cancel(self, why: Interruption = "cancelled") -> None:
        if self.result or self._interruption:
            return
        self._interruption = why
        if self._execution:
            self._execution.stop(why)
        elif self._task:
            self._task.cancel()
        else:
            self._finish(Outcome(INTERRUPTED[why]))

    async def _run(self) -> None:
        try:
            outcome = await self._compile_and_execute()
        except Failure as failure:
            outcome = Outcome(failure.judgement, stderr=f"{failure}\n")
        self._finish(outcome)

    async def _compile_and_execute(self) -> Outcome:
        request, compiler = self.request, self._runtime.compiler
        if compiler and not compiler.is_prepared:
            await asyncio.shield(compiler.preparation())
        self._queued_s = time.monotonic() - self._created

        file = GuestFile(
            request.language.entry.source, request.language.encode_source(request.code)
        )
        if compiler:
            self._compilation, program, rejection, waited_s = await compiler.compile(file)
            self._queued_s += waited_s
            if rejection:
                return Outcome(rejection, stderr=self._compilation.stderr or rejection.message)
            file = GuestFile(COMPILED_FILE, program, 0o755)

        blueprint = self._runtime.blueprint(fresh=request.fresh, buffered=request.buffered)
        async with self._launcher.sandbox(blueprint, request.limits) as (sandbox, waited_s):
            self._queued_s += waited_s
            self._start = sandbox.start_kind
            self._execution = Execution(
                sandbox,
                request.limits,
                self.stdin,
                self._emit,
                merge_chunks=request.merge_chunks,
                buffered=request.buffered,
            )
            return await self._execution.run([file])

    def _finish_if_cut_short(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._finish(Outcome(INTERRUPTED[self._interruption or "shutdown"]))
        elif error := task.exception():
            _log.error("run %s failed inside sandbin", self.id, exc_info=error)
            self._finish(Outcome(Failure("spawn_failed", "a fault in sandbin").judgement))

    def _finish(self, outcome: Outcome) -> None:
        if self.result:
            return
        judgement, ended, usage = outcome.judgement, outcome.exit, outcome.usage
        queued_s = time.monotonic() - self._created if self._queued_s is None else self._queued_s
        lost_signal = "SIGKILL" if outcome.duration_ms else None
        self.result = Result(
            id=self.id,
            verdict=judgement.verdict,
            reason=judgement.reason,
            message=judgement.message + (_RLIMIT_NOTICE if self._limited_by == "rlimit" else ""),
            exit_code=ended.code if ended else None,
            signal=ended.signal if ended else lost_signal,
            stdout=outcome.stdout,
            stderr=outcome.stderr,
            truncated=outcome.truncated,
            duration_ms=outcome.duration_ms,
            queued_ms=round(queued_s * 1000, 3),
            cpu_ms=usage.cpu_ms,
            peak_bytes=usage.peak_bytes,
            oom_kills=usage.oom_kills,
            pids_max_hits=usage.pids_max_hits,
            start=self._start,
            compile=self._compilation,
            limited_by=self._limited_by,
        )
        self.stdin.detach()
        # Without these cycles, a finished run is freed at once and not by a later collection.
        emit, self._execution, self._task = self._emit, None, None
        del self._emit
        emit(Finished(self.result))
