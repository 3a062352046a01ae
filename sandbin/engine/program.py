"""A request's program: built once, and then executed in any number of sandboxes."""

import asyncio
import re
from collections.abc import Callable

from sandbin._native import NO_ATTACHMENTS, Attachments, Launch
from sandbin.engine.execution.collection import collect
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.languages.catalog import COMPILED_FILE
from sandbin.engine.languages.sanitizers import unchecked_leaks
from sandbin.engine.request import RunRequest
from sandbin.engine.runtime import Runtime
from sandbin.model.events import Compilation, Event
from sandbin.model.files import GuestFile
from sandbin.model.verdict import Judgement, full_heap

_MOST_PARKED_CASES = 8
_LAST_WORDS = 1 << 17  # characters; enough for an error and the longest trace after it


def _has_filled_its_heap(request: RunRequest, outcome: Outcome) -> bool:
    if outcome.judgement.verdict != "error" or outcome.judgement.reason:
        return False
    pattern = request.language.entry.heap_error
    said = outcome.stdout if request.terminal or request.merge_stderr else outcome.stderr
    return bool(pattern and re.search(pattern, said[-_LAST_WORDS:]))


class Program:
    def __init__(self, runtime: Runtime, request: RunRequest) -> None:
        self._runtime = runtime
        self.launcher = runtime.launcher
        self.request = request
        self._main = GuestFile(request.source_name, request.language.encode_source(request.code))
        self.compilation: Compilation | None = None
        self.waited_s = 0.0

    async def await_toolchain(self) -> None:
        if (compiler := self._runtime.compiler) and compiler.needs_preparation():
            await asyncio.shield(compiler.preparation())

    async def expect_cases(self, count: int) -> None:
        """Starts parking sandboxes for the cases, which come faster than the pool refills."""
        spec, _ = await self._runtime.plan(self.request)
        self.launcher.expect(spec, min(count, _MOST_PARKED_CASES))

    async def build(self, cache_scope: str) -> Judgement | None:
        """Compiles the program if necessary. Returns the judgement if that fails, or else None."""
        if not (compiler := self._runtime.compiler):
            return None
        compiled = await compiler.compile(
            self.request, (self._main, *self.request.files), cache_scope
        )
        self.compilation, program, rejection, self.waited_s = compiled
        self._main = GuestFile(COMPILED_FILE, program, 0o755)
        return rejection

    def warnings(self) -> tuple[str, ...]:
        """Returns warnings about leak checks that will not work. Call this after `build`."""
        if self._runtime.tracing:
            return ()
        files = (self._main,) if self.compilation else (self._main, *self.request.files)
        return unchecked_leaks((file.content for file in files), "tracing")

    async def execute(
        self,
        request: RunRequest,
        stdin: Stdin,
        emit: Callable[[Event], None] = lambda _: None,
        on_execution: Callable[[Execution], None] = lambda _: None,
        attachments: Attachments = NO_ATTACHMENTS,
        partner: asyncio.Barrier | None = None,
    ) -> Outcome:
        """Runs the built program once, in a sandbox of its own.

        `request` is the original request, or a copy with one case's arguments and limits. With
        a `partner`, the caller has reserved the memory, and the two programs start together.
        """
        spec, line = await self._runtime.plan(request, cold=attachments.need_a_cold_start)
        claim = self.launcher.sandbox(spec, request.limits, is_reserved=partner is not None)
        async with claim as (sandbox, waited_s):
            if partner:
                await partner.wait()
            if request.language.entry.warm != "none" and spec.launch is Launch.ON_START:
                sandbox.start_kind = "cold"  # its interpreter is yet to start
            if request.terminal:
                sandbox.resize(*request.terminal)
            execution = Execution(
                sandbox,
                request.limits,
                stdin,
                emit,
                merge_chunks=request.merge_chunks,
                buffered=request.buffered,
                encoding=request.output_encoding,
            )
            on_execution(execution)
            files = (self._main, *request.files)
            outcome = await execution.run(
                files, line, keep_work=bool(request.collect), attachments=attachments
            )
            if _has_filled_its_heap(request, outcome):
                outcome = outcome._replace(judgement=full_heap(request.limits))
            if request.collect:
                # Shielded, because the thread is what closes the folder.
                arguments = (
                    sandbox.take_work_folder(),
                    request.collect,
                    request.limits.collect_bytes,
                )
                collecting = asyncio.get_running_loop().run_in_executor(None, collect, *arguments)
                found, truncated = await asyncio.shield(collecting)
                outcome = outcome._replace(files=found, files_truncated=truncated)
            return outcome._replace(waited_s=waited_s)
