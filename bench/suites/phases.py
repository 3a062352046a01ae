"""Where one warm Python run's time goes, and the cold starts of every peer."""

import asyncio
import contextlib
import functools
import time

import sandbin
from bench.support.peers import find_peers
from bench.support.session import Session, each, python_jobs, through_library
from sandbin._settings import load_settings
from sandbin.client.load import on_schedule, percentile
from sandbin.engine.engine import Engine
from sandbin.engine.request import RunRequest


async def _through_engine(runs: int, interval_s: float) -> tuple[float, float, float]:
    """Medians in ms: a run without its guest's time, a sandbox's build, and its teardown."""
    engine = await Engine.open(load_settings({"languages": {"go": {"enabled": False}}}))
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
        spec = engine._runtimes[language].spec()
        for _ in range(runs):
            await asyncio.sleep(interval_s)
            gone, began = asyncio.Event(), time.perf_counter()
            sandbox = await engine.factory.build(spec, spec.limits)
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
    jobs, everything = python_jobs(), "all namespaces, cgroup, rlimits and seccomp"
    with sandbin.Runner(pool_size=0) as runner, find_peers() as found:
        cold = each(jobs, functools.partial(through_library, runner))
        sides = {
            ("sandbin, warm, over HTTP", everything): (session.warm(jobs), 400),
            ("sandbin, pool off", everything): (cold, 150),
        }
        for peer in found:
            side = session.peer(jobs, peer.command)
            try:
                sides[peer.name, peer.limiting] = side, 150 if side(1)[0].ms < 100 else 30
            except sandbin.SandbinError as error:
                session.extras.setdefault("unusable", {})[peer.name] = str(error)
        figures = session.in_turns(*sides.values())
    session.extras["peers"] = [
        {"name": name, "limiting": limiting, **measured}
        for (name, limiting), measured in zip(sides, figures, strict=True)
    ]
