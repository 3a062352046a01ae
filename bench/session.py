"""What the measures share: one server, the interpreters, and the table that they fill."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

from bench.peers import bwrap, run_once
from sandbin._settings import EngineSettings
from sandbin._wire import Json
from sandbin.client.load import Job, Sample, on_schedule, printing, saturate, summarize
from sandbin.client.remote import Remote
from sandbin.engine.languages import Catalog

# Without Go, whose one-time build would share the cores.
FLAGS = ["--languages", "go.enabled=false"]
CORES = len(os.sched_getaffinity(0))
_EVALUATE = {"python": "-c", "node": "-e", "bash": "-c"}


def show(figures: Json) -> str:
    cold = (
        f", {figures['cold']} of {figures['runs']} cold"
        if figures["cold"] < figures["runs"]
        else ""
    )
    return f"{figures['p50Ms']:.2f} ms (p99 {figures['p99Ms']:.2f}){cold}"


def python_jobs() -> Iterator[Job]:
    return printing("python", "print(%d)")


class Session:
    def __init__(self, remote: Remote, scale: float) -> None:
        self.remote = remote
        self.port = remote.parts.port or 0
        self.scale = scale
        self.rows: list[Json] = []
        self.extras: Json = {}
        self._catalog = Catalog(EngineSettings())

    def count(self, full: int) -> int:
        return max(3, int(full * self.scale))

    def program(self, language: str) -> str:
        return self._catalog.find(language).toolchain.program

    def interpreter(self, language: str) -> list[str]:
        return [self.program(language), _EVALUATE[language]]

    def peer(
        self, jobs: Iterator[Job], runs: int, wrap: Callable[[Sequence[str]], list[str]] = bwrap
    ) -> Json:
        """Back to back, with warm caches: the peer's best case."""
        chosen = itertools.islice(jobs, self.count(runs))
        return summarize(
            [run_once(wrap([*self.interpreter(j.language), j.code]), j) for j in chosen]
        )

    def capacity(self, jobs: Iterator[Job], remote: Remote | None = None) -> float:
        return saturate(remote or self.remote, jobs, 2 * CORES, 3 * self.scale)[0]

    def warm(self, jobs: Iterator[Job], runs: int, remote: Remote | None = None) -> list[Sample]:
        """On a fixed schedule, at a quarter of the capacity measured just before."""
        rate = self.capacity(jobs, remote) / 4
        return on_schedule(remote or self.remote, jobs, rate, self.count(runs))

    @functools.cached_property
    def python_capacity(self) -> float:
        return self.capacity(python_jobs())

    def add(
        self,
        measure: str,
        ours: str,
        theirs: str,
        value: float,
        target: float,
        *,
        least: bool = False,
    ) -> None:
        met = value >= target if least else value <= target
        row = {"measure": measure, "sandbin": ours, "peer": theirs, "value": round(value, 3)}
        self.rows.append(row | {"target": round(target, 3), "met": met})
        goal = f"{'≥' if least else '≤'} {target:.3g}{'' if met else ', **missed**'}"
        print(f"| {measure} | {ours} | {theirs} | {value:.3f} | {goal} |", flush=True)

    def compare(
        self, measure: str, ours: Json, theirs: Json, target: float, peer: str = "bwrap"
    ) -> None:
        self.add(
            measure, show(ours), f"{peer} {show(theirs)}", ours["p50Ms"] / theirs["p50Ms"], target
        )
