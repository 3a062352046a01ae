"""What the measures share: one server, the interpreters, and the table that they fill."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence

import sandbin
from bench.support.peers import bwrap, run_once
from sandbin._settings import load_settings
from sandbin.client.load import LoadJob, Sample, on_schedule, printing, saturate, summarize
from sandbin.client.remote import Remote
from sandbin.engine.languages.catalog import Catalog
from sandbin.model.wire import Json

# Without Go and Java, whose one-time builds would share the cores.
FLAGS = ["--languages", "go.enabled=false,java.enabled=false"]
CORES = len(os.sched_getaffinity(0))
_EVALUATE = {"python": "-c", "node": "-e", "bash": "-c"}
_ROUNDS = 10
_SETTLE_S = 0.3  # for the last side's teardown and refill to end

Side = Callable[[int], list[Sample]]  # makes that many runs


def show(figures: Json) -> str:
    cold = (
        f", {figures['cold']} of {figures['runs']} cold"
        if figures["cold"] < figures["runs"]
        else ""
    )
    return f"{figures['p50Ms']:.2f} ms (p99 {figures['p99Ms']:.2f}){cold}"


def each(jobs: Iterator[LoadJob], run: Callable[[LoadJob], Sample]) -> Side:
    return lambda runs: [run(job) for job in itertools.islice(jobs, runs)]


def through_library(runner: sandbin.Runner, job: LoadJob) -> Sample:
    began = time.perf_counter()
    result = runner.run(job.language, job.code)
    ms = (time.perf_counter() - began) * 1000
    job.check(result.verdict, result.stdout)
    return Sample(ms, result.start == "cold")


def python_jobs() -> Iterator[LoadJob]:
    return printing("python", "print(%d)")


class Session:
    def __init__(self, remote: Remote, scale: float) -> None:
        self.remote = remote
        self.port = remote.parts.port or 0
        self.scale = scale
        self.rows: list[Json] = []
        self.extras: Json = {}
        self._catalog = Catalog(load_settings({}))

    def count(self, full: int) -> int:
        return max(3, int(full * self.scale))

    def program(self, language: str) -> str:
        return self._catalog.find(language).toolchain.program

    def interpreter(self, language: str) -> list[str]:
        return [self.program(language), _EVALUATE[language]]

    def in_turns(self, *sides: tuple[Side, int]) -> list[Json]:
        """Each side's runs are split into rounds, so that a drifting machine slows all alike."""
        samples: list[list[Sample]] = [[] for _ in sides]
        for _ in range(_ROUNDS):
            for taken, (side, runs) in zip(samples, sides, strict=True):
                time.sleep(_SETTLE_S * min(1, self.scale))
                taken += side(max(1, self.count(runs) // _ROUNDS))
        return [summarize(taken) for taken in samples]

    def peer(
        self, jobs: Iterator[LoadJob], wrap: Callable[[Sequence[str]], list[str]] = bwrap
    ) -> Side:
        """Back to back, with warm caches: the peer's best case."""
        return each(
            jobs, lambda job: run_once(wrap([*self.interpreter(job.language), job.code]), job)
        )

    def capacity(self, jobs: Iterator[LoadJob], remote: Remote | None = None) -> float:
        return saturate(remote or self.remote, jobs, 2 * CORES, 3 * self.scale)[0]

    def warm(self, jobs: Iterator[LoadJob], remote: Remote | None = None) -> Side:
        """On a fixed schedule, at a quarter of the capacity measured just before."""
        rate = self.capacity(jobs, remote) / 4
        return lambda runs: on_schedule(remote or self.remote, jobs, rate, runs)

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

    def times_faster(self, measure: str, ours: Json, theirs: Json, target: float) -> None:
        ratio = theirs["p50Ms"] / ours["p50Ms"]
        bar = {"name": measure, "oursMs": ours["p50Ms"], "theirsMs": theirs["p50Ms"]}
        self.extras.setdefault("chart", []).append(bar)
        self.add(measure, show(ours), f"bwrap {show(theirs)}", ratio, target, least=True)

    def compare(
        self, measure: str, ours: Json, theirs: Json, target: float, peer: str = "bwrap"
    ) -> None:
        self.add(
            measure, show(ours), f"{peer} {show(theirs)}", ours["p50Ms"] / theirs["p50Ms"], target
        )
