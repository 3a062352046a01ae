"""Counters since the server's start, and the last five minutes in steps. No I/O."""

import bisect
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbin.model.events import Result

BOUNDS_MS = (1, 2, 3, 5, 7, 10, 15, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)
STEP_MS = 2000
_STEPS = 150


class Histogram:
    __slots__ = ("counts", "largest_ms", "smallest_ms", "total_ms")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_MS) + 1)  # the last is for all above the bounds
        self.total_ms = self.largest_ms = 0.0
        self.smallest_ms = math.inf

    def add(self, ms: float) -> None:
        self.counts[bisect.bisect_left(BOUNDS_MS, ms)] += 1
        self.total_ms += ms
        self.largest_ms = max(self.largest_ms, ms)
        self.smallest_ms = min(self.smallest_ms, ms)

    def quantile_ms(self, fraction: float) -> float | None:
        """Estimates a quantile, assuming that each bucket's times are spread evenly."""
        rank, lower = fraction * sum(self.counts), 0.0
        for count, upper in zip(self.counts, (*BOUNDS_MS, self.largest_ms), strict=True):
            if count and rank <= count:
                least, most = max(lower, self.smallest_ms), min(upper, self.largest_ms)
                return round(least + (most - least) * rank / count, 3)
            rank, lower = rank - count, upper
        return None


@dataclass(slots=True)
class Step:
    number: int
    refused: int = 0
    latency: Histogram = field(default_factory=Histogram)


class Summary(NamedTuple):
    """The fields of a result that are counted."""

    verdict: str
    start: str = "cold"
    queued_ms: float = 0
    duration_ms: float = 0
    cpu_ms: float = 0
    peak_bytes: int = 0


class Metrics:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = clock()
        self._steps: deque[Step] = deque(maxlen=_STEPS + 1)
        self.accepted = 0
        self.rejected: Counter[str] = Counter()
        self.by_verdict: Counter[str] = Counter()
        self.by_language: Counter[str] = Counter()
        self.by_start: Counter[str] = Counter()
        self.keys_issued = 0
        self.total_cpu_ms = 0.0
        self.total_peak_bytes = 0
        self.latency = Histogram()  # from acceptance to the result
        self.queued = Histogram()
        self.duration = Histogram()

    @property
    def uptime_ms(self) -> int:
        return int((self._clock() - self._began) * 1000)

    def _step(self) -> Step:
        number = self.uptime_ms // STEP_MS
        if not self._steps or self._steps[-1].number != number:
            self._steps.append(Step(number))
        return self._steps[-1]

    def recent_steps(self) -> list[Step]:
        """Returns the recent steps that are complete, oldest first."""
        now, known = self.uptime_ms // STEP_MS, {step.number: step for step in self._steps}
        return [known.get(number) or Step(number) for number in range(max(0, now - _STEPS), now)]

    def count_refusal(self, verdict: str) -> None:
        self.rejected[verdict] += 1
        self._step().refused += 1

    def count_key(self) -> None:
        self.keys_issued += 1

    def count_finished(self, language: str, result: Result | Summary, latency_ms: float) -> None:
        self.by_verdict[result.verdict] += 1
        self.by_language[language] += 1
        if result.duration_ms:
            self.by_start[result.start] += 1
        self.total_cpu_ms += result.cpu_ms
        self.total_peak_bytes += result.peak_bytes
        self.latency.add(latency_ms)
        self.queued.add(result.queued_ms)
        self.duration.add(result.duration_ms)
        self._step().latency.add(latency_ms)
