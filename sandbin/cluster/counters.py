"""Metrics as named whole numbers, which Redis adds up for the whole cluster."""

import json
from collections import Counter
from collections.abc import Sequence

from sandbin.model.events import Result
from sandbin.service.metrics import BOUNDS_MS, STEP_MS, Histogram, Metrics, Step

_COUNTERS = ("rejected", "by_verdict", "by_language", "by_start")
_TOTALS = {"accepted": 1, "keys_issued": 1, "total_peak_bytes": 1, "total_cpu_ms": 1000}
_HISTOGRAMS = ("latency", "queued", "duration")


def increments(metrics: Metrics) -> dict[str, int]:
    named = {name: round(getattr(metrics, name) * scale) for name, scale in _TOTALS.items()}
    for name in _COUNTERS:
        named |= {f"{name}.{key}": count for key, count in getattr(metrics, name).items()}
    for name in _HISTOGRAMS:
        histogram: Histogram = getattr(metrics, name)
        named |= {f"{name}.{n}": count for n, count in enumerate(histogram.counts) if count}
        named[f"{name}.us"] = round(histogram.total_ms * 1000)
    named |= {f"step.{n}": count for n, count in enumerate(metrics.latency.counts) if count}
    named["step.refused"] = metrics.rejected.total()
    return {name: amount for name, amount in named.items() if amount}


def of_one_run(language: str, result: Result, latency_ms: float) -> str:
    (metrics := Metrics()).count_finished(language, result, latency_ms)
    return json.dumps(increments(metrics), separators=(",", ":"))


def _named(flat: Sequence[bytes]) -> Counter[str]:
    return Counter(dict(zip(map(bytes.decode, flat[::2]), map(int, flat[1::2]), strict=True)))


def _histogram(named: Counter[str], name: str) -> Histogram:
    histogram = Histogram()
    histogram.counts = [named[f"{name}.{n}"] for n in range(len(histogram.counts))]
    histogram.total_ms = named[f"{name}.us"] / 1000
    histogram.smallest_ms, histogram.largest_ms = 0, BOUNDS_MS[-1]
    return histogram


class ClusterMetrics(Metrics):
    """The whole cluster's metrics, rebuilt from the counters in Redis."""

    def __init__(
        self, flat: Sequence[bytes], steps: Sequence[Sequence[bytes]], uptime_ms: int
    ) -> None:
        """`steps` has the newest first."""
        super().__init__()
        named, self._uptime_ms = _named(flat), uptime_ms
        for name, scale in _TOTALS.items():
            setattr(self, name, named[name] / scale if scale > 1 else named[name])
        for name in _HISTOGRAMS:
            setattr(self, name, _histogram(named, name))
        for key, count in named.items():
            name, _, label = key.partition(".")
            if name in _COUNTERS:
                getattr(self, name)[label] = count
        self._flat_steps = steps

    @property
    def uptime_ms(self) -> int:
        return self._uptime_ms

    def recent_steps(self) -> list[Step]:
        named = map(_named, reversed(self._flat_steps[: self._uptime_ms // STEP_MS + 1]))
        return [Step(n, it["step.refused"], _histogram(it, "step")) for n, it in enumerate(named)]
