"""Where one warm Python run's time goes, and the cold starts of every peer."""

import asyncio
import contextlib
import time

import sandbin
from bench.peers import find_peers
from bench.session import Session, python_jobs
from sandbin._settings import EngineSettings
from sandbin.client.load import Sample, on_schedule, percentile, summarize
from sandbin.engine.engine import Engine
from sandbin.engine.request import RunRequest


async def _through_engine(runs: int, interval_s: float) -> tuple[float, float, float]:
    """Medians in ms: a run without its guest's time, a sandbox's build, and its teardown."""
    engine = await Engine.open(EngineSettings(languages={"go": {"enabled": False}}))
    around, builds, teardowns = [], [], []
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(engine.close)
        await engine.warm()
        language, jobs = engine.catalog.find("python"), python_jobs()
        for _ in range(runs):
            await asyncio.sleep(interval_s)
            job, began = next(jobs), time.perf_counter()
            result = await engine.run(RunRequest(language, job.code, language.limits))
            around.append((time.perf_counter() - began) * 1000 - result.duration_ms)
            job.check(result.verdict, result.stdout)
        blueprint = engine._runtimes[language].blueprint()
        for _ in range(runs):
            await asyncio.sleep(interval_s)
            gone, began = asyncio.Event(), time.perf_counter()
            sandbox = await engine._factory.build(blueprint, blueprint.limits)
            built = time.perf_counter()
            sandbox.on_gone.append(gone.set)
            sandbox.dispose()
            await gone.wait()
            builds.append((built - began) * 1000)
            teardowns.append((time.perf_counter() - built) * 1000)
    return percentile(around, 0.5), percentile(builds, 0.5), percentile(teardowns, 0.5)


def phases(session: Session) -> None:
    """Each phase is the difference between two medians."""
    rate, runs = session.python_capacity / 4, session.count(600)
    saved = on_schedule(session.remote, python_jobs(), rate, runs)
    unsaved = on_schedule(session.remote, python_jobs(), rate, runs, save=False)
    outside, outside_unsaved = (
        percentile([sample.ms - sample.guest_ms for sample in samples], 0.5)
        for samples in (saved, unsaved)
    )
    engine_ms, build_ms, teardown_ms = asyncio.run(_through_engine(runs, 1 / rate))
    session.extras["phases"] = {
        "The guest: compile, run, exit": percentile([sample.guest_ms for sample in saved], 0.5),
        "Engine: claim, send the program, read output and counters": engine_ms,
        "Loopback, HTTP, validation, queue and JSON": outside_unsaved - engine_ms,
        "Writing the permalink": outside - outside_unsaved,
        "Beforehand: fork and set up the sandbox": build_ms,
        "Afterwards: tear it down": teardown_ms,
    }


def peers(session: Session) -> None:
    rows = session.extras["peers"] = []
    jobs, samples = python_jobs(), []
    with sandbin.Runner(pool_size=0) as runner:
        for _ in range(session.count(200)):
            job, began = next(jobs), time.perf_counter()
            result = runner.run(job.language, job.code)
            samples.append(Sample((time.perf_counter() - began) * 1000, cold=True))
            job.check(result.verdict, result.stdout)
    everything = "all namespaces, cgroup, rlimits and seccomp"
    warm = session.extras.get("warm") or summarize(session.warm(jobs, 500))
    rows.append({"name": "sandbin, warm, over HTTP", "limiting": everything, **warm})
    rows.append({"name": "sandbin, pool off", "limiting": everything, **summarize(samples)})
    with find_peers() as found:
        for peer in found:
            try:
                figures = session.peer(jobs, 30 if peer.name == "runsc" else 200, peer.command)
            except sandbin.SandbinError as error:
                session.extras.setdefault("unusable", {})[peer.name] = str(error)
            else:
                rows.append({"name": peer.name, "limiting": peer.limiting, **figures})
