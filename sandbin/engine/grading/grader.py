"""Runs one built program against its cases, each in its own sandbox and its own slot."""

import asyncio
import functools
from collections.abc import Callable
from typing import Protocol

from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.grading.judge import Graded, Judge
from sandbin.engine.grading.scoring import Scoreboard
from sandbin.engine.request import Grading
from sandbin.model.verdict import SKIPPED, Judgement

_SKIPPED = Graded(Outcome(SKIPPED))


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


class Grader:
    """Runs cases concurrently but reports them in order, whichever of them ends first.

    A case is skipped by the results of those before it, so timing never changes a result.
    """

    def __init__(self, grading: Grading, slots: Slots, report: Callable[[int, Graded], None]):
        self.grading = grading
        self.scoreboard = Scoreboard(grading)
        self._slots = slots
        self._report = report
        self._running: dict[int, asyncio.Task[Graded]] = {}
        self._done: dict[int, Graded] = {}
        self._wanted = len(grading.cases)  # those from here on are skipped
        self._fault: BaseException | None = None
        self.reported: list[Graded] = []
        self.out_of_time = False

    async def run(self, judge: Judge) -> None:
        self._slots.release_first()
        try:
            for index, case in enumerate(self.grading.cases):
                if index < len(self.reported) or self.scoreboard.is_skipped(case):
                    continue
                await self._slots.take()
                total_ms = self.grading.total_ms
                self.out_of_time = total_ms is not None and judge.spent_ms >= total_ms
                if index >= self._wanted or self.out_of_time:
                    self._slots.release()
                    break
                if self.scoreboard.is_skipped(case):
                    self._slots.release()
                    continue
                task = self._running[index] = asyncio.create_task(judge.grade(case))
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
        while len(self.reported) < len(self.grading.cases):
            self._add(_SKIPPED)

    def _add(self, graded: Graded) -> None:
        index = len(self.reported)
        self.reported.append(graded)
        case = self.grading.cases[index]
        self.scoreboard.add(case, passed=graded.passed, score=graded.score, share=graded.share)
        self._report(index, graded)

    def _on_graded(self, index: int, task: asyncio.Task[Graded]) -> None:
        del self._running[index]
        if not task.cancelled():
            self._fault = self._fault or task.exception()
            if index < self._wanted and not task.exception():
                self._note(index, task.result())
        self._slots.release()

    def _note(self, index: int, graded: Graded) -> None:
        cases = self.grading.cases
        self._done[index] = graded
        if self.grading.stop_on_failure and not graded.passed and not self.grading.groups:
            self._wanted = index + 1  # without waiting for those before it
        while (next_index := len(self.reported)) < self._wanted:
            if self.scoreboard.is_skipped(cases[next_index]):
                self._add(_SKIPPED)
            elif next_index in self._done:
                self._add(self._done.pop(next_index))
            else:
                break
        for later, task in self._running.items():
            if later >= self._wanted or self.scoreboard.is_skipped(cases[later]):
                task.cancel()

    def conclusion(self) -> Outcome:
        """Returns the whole run's outcome. The first case that did not pass sets the verdict."""
        ran = [graded.outcome for graded in self.reported if graded is not _SKIPPED]
        total, passed = len(self.reported), sum(graded.passed for graded in self.reported)
        failed = [n for n, graded in enumerate(self.reported) if not graded.passed]
        # A case that does not count decides only if it kept others from running.
        first = next((n for n in failed if self.scoreboard.counts(self.grading.cases[n])), None)
        if first is not None and self.reported[first] is _SKIPPED and not self.out_of_time:
            first = failed[0]
        first_passed = next((n for n, graded in enumerate(self.reported) if graded.passed), 0)
        deciding_case = self.reported[first_passed if first is None else first].outcome
        verdict, reason, message = deciding_case.judgement
        tally = f"{passed} of {total} cases passed."
        if self.grading.is_scored:
            _, score, most, _ = self.scoreboard.total
            tally += f" The score is {score:.10g}{'' if most is None else f' of {most:.10g}'}."
        if first is None:
            judgement = Judgement("ok", None, tally)
        elif deciding_case is _SKIPPED.outcome and self.out_of_time:
            limit = f"The cases together may take {self.grading.total_ms} ms."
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
