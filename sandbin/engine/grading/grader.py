"""Runs one built program against its cases, each in its own sandbox and its own slot."""

import asyncio
import functools
import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from sandbin._units import MIB
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.grading.comparison import difference
from sandbin.engine.program import Program
from sandbin.engine.request import CHECKER_FILES, Case, Grading, RunRequest
from sandbin.model.events import Encoding, to_bytes, to_text
from sandbin.model.files import GuestFile
from sandbin.model.verdict import SKIPPED, Failure, Judgement

_KEPT_BYTES = MIB  # of each stream, for all cases together
_COMPARED_INLINE_BYTES = 4096
_SEARCHED_CHARACTERS = 16384
_REJECTIONS = (1, 2)  # testlib's wrong answer and presentation error
_SKIPPED = Outcome(SKIPPED)


class Slots(Protocol):
    """Limits how many cases run at once. Each case takes a slot, and gives it back after."""

    def release_first(self) -> None:
        """Releases the slot in which the run was started and compiled."""

    async def take(self) -> None: ...
    def release(self) -> None: ...


class SharedSlots:
    """Slots backed by a semaphore, for an engine with no queue in front of it."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)

    def release_first(self) -> None:
        """Does nothing: without a queue, a run starts without a slot."""

    async def take(self) -> None:
        await self._free.acquire()

    def release(self) -> None:
        self._free.release()


class Graded(NamedTuple):
    outcome: Outcome
    passed: bool = False


def _failed_to_load(checker: RunRequest, checked: Outcome, output: bytes) -> bool:
    """Returns whether the checker failed with a syntax or import error.

    An interpreter then exits with the same code as a checker that rejects the output.
    """
    pattern = checker.language.entry.load_error
    found = pattern and re.search(pattern, checked.stderr[:_SEARCHED_CHARACTERS])
    # A checker may quote the output, which must not be able to pass for such an error.
    return bool(found and found[0].encode() not in output)


def _saying(outcome: Outcome, message: str) -> Outcome:
    return outcome._replace(judgement=outcome.judgement._replace(message=message))


class Grader:
    """Runs cases concurrently but reports them in order, whichever of them ends first."""

    def __init__(
        self,
        request: RunRequest,
        grading: Grading,
        slots: Slots,
        report: Callable[[int, Graded], None],
    ) -> None:
        self._request = request
        self._grading = grading
        self._slots = slots
        self._report = report
        self._running: dict[int, asyncio.Task[Graded]] = {}
        self._done: dict[int, Graded] = {}
        self._wanted = len(grading.cases)  # those from here on are skipped
        self._spent_ms = 0.0
        self._fault: BaseException | None = None
        self.reported: list[Graded] = []
        self.out_of_time = False

    async def run(self, program: Program, checker: Program | None) -> None:
        self._slots.release_first()
        try:
            for index, case in enumerate(self._grading.cases):
                await self._slots.take()
                total_ms = self._grading.total_ms
                self.out_of_time = total_ms is not None and self._spent_ms >= total_ms
                if index >= self._wanted or self.out_of_time:
                    self._slots.release()
                    break
                task = self._running[index] = asyncio.create_task(
                    self._grade(program, checker, case)
                )
                task.add_done_callback(functools.partial(self._on_graded, index))
            if self._running:
                await asyncio.wait(self._running.values())
        finally:
            for task in self._running.values():
                task.cancel()
        if self._fault:
            raise self._fault

    def skip_the_rest(self) -> None:
        self._wanted = 0
        for index in range(len(self.reported), len(self._grading.cases)):
            self.reported.append(Graded(_SKIPPED))
            self._report(index, self.reported[-1])

    def _on_graded(self, index: int, task: asyncio.Task[Graded]) -> None:
        del self._running[index]
        if not task.cancelled():
            self._fault = self._fault or task.exception()
            if index < self._wanted and not task.exception():
                self._note(index, task.result())
        self._slots.release()

    def _note(self, index: int, graded: Graded) -> None:
        self._done[index] = graded
        if self._grading.stop_on_failure and not graded.passed:
            self._wanted = index + 1
            for later, task in self._running.items():
                if later > index:
                    task.cancel()
        while (next_index := len(self.reported)) < self._wanted and next_index in self._done:
            self.reported.append(self._done.pop(next_index))
            self._report(next_index, self.reported[-1])

    async def _grade(self, program: Program, checker: Program | None, case: Case) -> Graded:
        count = len(self._grading.cases)
        limits = case.limits._replace(collect_bytes=case.limits.collect_bytes // count)
        # Use base64, so that the exact bytes are judged.
        request = self._request._replace(
            args=case.args, limits=limits, merge_chunks=True, output_encoding="base64"
        )
        try:
            outcome = await program.execute(request, Stdin(case.stdin, closed=True))
        except Failure as failure:
            return Graded(Outcome(failure.judgement))
        self._spent_ms += outcome.duration_ms
        graded = Graded(outcome)
        if outcome.judgement.verdict == "ok":
            output = to_bytes(outcome.stdout, request.output_encoding)
            judging = (
                self._check(checker, case, outcome, output)
                if checker
                else self._compare(case, outcome, output)
            )
            graded = await judging
        kept = _shortened(graded.outcome, _KEPT_BYTES // count, self._request.output_encoding)
        return graded._replace(outcome=kept)

    async def _compare(self, case: Case, outcome: Outcome, output: bytes) -> Graded:
        if case.expected is None:
            return Graded(outcome, passed=True)
        arguments = output, case.expected, self._grading.compare, self._grading.tolerance
        if len(output) + len(case.expected) > _COMPARED_INLINE_BYTES:
            why = await asyncio.to_thread(difference, *arguments)
        else:
            why = difference(*arguments)
        return Graded(_saying(outcome, why)) if why else Graded(outcome, passed=True)

    async def _check(self, checker: Program, case: Case, outcome: Outcome, output: bytes) -> Graded:
        request = checker.request
        contents = case.stdin, output, case.expected or b""
        # Files count as memory, so raise the checker's limit by the size of these three.
        memory_bytes = request.limits.memory_bytes + sum(map(len, contents)) // MIB * MIB
        request = request._replace(
            files=(*request.files, *map(GuestFile, CHECKER_FILES, contents)),
            args=CHECKER_FILES,
            limits=request.limits._replace(memory_bytes=memory_bytes),
        )
        try:
            checked = await checker.execute(request, Stdin(closed=True))
        except Failure as failure:
            return Graded(outcome._replace(judgement=failure.judgement))
        self._spent_ms += checked.duration_ms
        detail = (checked.stdout.strip() or checked.stderr.strip())[-1000:]
        verdict, code = checked.judgement.verdict, checked.exit and checked.exit.code
        if _failed_to_load(request, checked, output):
            how, detail = "The checker itself is broken.", checked.stderr.strip()[-1000:]
        elif verdict == "ok":
            return Graded(
                _saying(outcome, detail or "The checker accepted the output."), passed=True
            )
        elif verdict == "error" and code in _REJECTIONS:
            return Graded(_saying(outcome, detail or "The checker rejected the output."))
        else:
            how = checked.judgement.message.replace("The program", "The checker")
        return Graded(
            outcome._replace(judgement=Judgement("checker_error", None, f"{how} {detail}".strip()))
        )

    def conclusion(self) -> Outcome:
        """Returns the whole run's outcome. The first case that did not pass sets the verdict."""
        ran = [graded.outcome for graded in self.reported if graded.outcome is not _SKIPPED]
        total, passed = len(self.reported), sum(graded.passed for graded in self.reported)
        first = next((n for n, graded in enumerate(self.reported) if not graded.passed), None)
        deciding_case = self.reported[first or 0].outcome
        verdict, reason, message = deciding_case.judgement
        tally = f"{passed} of {total} cases passed."
        if first is None:
            judgement = Judgement("ok", None, tally)
        elif deciding_case is _SKIPPED and self.out_of_time:
            limit = f"The cases together may take {self._grading.total_ms} ms."
            judgement = Judgement("timeout", "total_time", f"{tally} {limit}")
        else:
            verdict = "wrong_answer" if verdict == "ok" else verdict
            judgement = Judgement(verdict, reason, f"{tally} Case {first}: {message}")
        usage = deciding_case.usage._replace(
            cpu_ms=round(sum(outcome.usage.cpu_ms for outcome in ran), 3),
            peak_bytes=max((outcome.usage.peak_bytes for outcome in ran), default=0),
            oom_kills=sum(outcome.usage.oom_kills for outcome in ran),
            pids_max_hits=sum(outcome.usage.pids_max_hits for outcome in ran),
        )
        duration_ms = round(sum(outcome.duration_ms for outcome in ran), 3)
        return Outcome(
            judgement, deciding_case.exit, usage, duration_ms=duration_ms, start=deciding_case.start
        )


def _shortened(outcome: Outcome, size: int, encoding: Encoding) -> Outcome:
    """Cuts each stream to `size` bytes, and converts it from base64 to `encoding`."""
    stdout, stderr = (
        to_bytes(text[: (size // 3 + 1) * 4], "base64") for text in (outcome.stdout, outcome.stderr)
    )
    return outcome._replace(
        stdout=to_text(stdout[:size], encoding),
        stderr=to_text(stderr[:size], encoding),
        truncated=outcome.truncated or max(len(stdout), len(stderr)) > size,
    )
