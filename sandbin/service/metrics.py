"""Counters since the server's start."""

import time
from collections import Counter

from sandbin.engine.events import Result


class Metrics:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self.accepted = 0
        self.rejected: Counter[str] = Counter()
        self.by_verdict: Counter[str] = Counter()
        self.by_language: Counter[str] = Counter()
        self.keys_issued = 0
        self.total_duration_ms = 0.0
        self.total_cpu_ms = 0.0
        self.total_peak_bytes = 0

    @property
    def uptime_ms(self) -> int:
        return int((time.monotonic() - self._began) * 1000)

    def count_finished(self, language: str, result: Result) -> None:
        self.by_verdict[result.verdict] += 1
        self.by_language[language] += 1
        self.total_duration_ms += result.duration_ms
        self.total_cpu_ms += result.cpu_ms
        self.total_peak_bytes += result.peak_bytes
