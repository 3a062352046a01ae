"""What a server does when it is full, and when it is idle."""

import contextlib
import functools
import itertools
import time
from pathlib import Path

from bench.support.peers import bwrap_runs_per_second
from bench.support.session import CORES, FLAGS, Session, python_jobs
from bench.support.sockets import Socket
from sandbin.cli.support.own_server import own_server
from sandbin.client.load import LoadConnection, call, on_schedule, percentile, saturate, summarize
from sandbin.client.remote import Remote

_SLEEPERS = 200


def throughput(session: Session) -> None:
    seconds = 30 * session.scale
    peer = functools.partial(
        bwrap_runs_per_second, session.interpreter("python"), seconds / 2, CORES
    )
    before = peer()
    ours, _ = saturate(session.remote, python_jobs(), 2 * CORES, seconds)
    theirs = (before + peer()) / 2
    measure = f"Python runs a second, held for {seconds:g} s"
    session.add(measure, f"{ours:.0f}", f"bwrap {theirs:.0f}", ours / theirs, 3, least=True)


def curve(session: Session) -> None:
    points = session.extras["curve"] = []
    for share in (0.1, 0.25, 0.5, 0.65, 0.8):
        rate = session.python_capacity * share
        samples = on_schedule(session.remote, python_jobs(), rate, session.count(int(rate * 4)))
        points.append({"share": share, "runsPerSecond": round(rate), **summarize(samples)})


def _family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    children = [int(child) for task in tasks for child in (task / "children").read_text().split()]
    return [pid, *itertools.chain.from_iterable(map(_family, children))]


def cpu_ns(pids: list[int]) -> int:
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def _pss_mib(pid: int) -> float:
    words = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    return int(words[words.index("Pss:") + 1]) / 1024


def idle(session: Session) -> None:
    _idle(session, "Idle server and pool")
    _idle(session, "The same, as on a 64-core host", "--processes", "22")


def _idle(session: Session, measure: str, *flags: str) -> None:
    """A server with every language, Go included."""
    with own_server(flags) as (remote, pid):
        if "go" in [item["name"] for item in call(remote, "GET", "/languages")["languages"]]:
            body = {"language": "go", "code": "package main\nfunc main() {}"}
            call(remote, "POST", "/runs?wait=true", body)  # waits for its one-time build
        time.sleep(2)
        pids, seconds = _family(pid), 10 * session.scale
        before = cpu_ns(pids)
        time.sleep(seconds)
        percent = (cpu_ns(pids) - before) / seconds / 1e7
        pss = sum(map(_pss_mib, pids))
    session.add(f"{measure}: MiB of PSS", f"{len(pids)} processes", "", pss, 150)
    session.add(f"{measure}: % of a core", f"over {seconds:g} s", "", percent, 0.5)


def _health_p99(remote: Remote, runs: int) -> float:
    times = []
    with contextlib.closing(LoadConnection(remote)) as connection:
        for _ in range(runs):
            time.sleep(0.0023)
            connection.send("GET", "/healthz")
            connection.receive()
            times.append((connection.answered_at - connection.sent_at) * 1000)
    return percentile(times, 0.99)


def sleepers(session: Session) -> None:
    """The budget is set by hand: 200 default limits may add up to more than the host has."""
    flags = ["--max-concurrency", str(_SLEEPERS), "--memory-budget-bytes", "32G"]
    body = {"language": "bash", "code": "read", "limits": {"wallClockMs": 60_000}}
    with own_server([*FLAGS, *flags]) as (remote, _), contextlib.ExitStack() as stack:
        calm = _health_p99(remote, session.count(2000))
        streams = []
        for _ in range(_SLEEPERS):
            path = f"/runs/{call(remote, 'POST', '/runs', body)['runId']}/stream"
            streams.append(
                stack.enter_context(contextlib.closing(Socket(remote.parts.port or 0, path)))
            )
            streams[-1].receive()
        busy = _health_p99(remote, session.count(2000))
        gaps = []
        for stream in streams:
            stream.send({"type": "stdin", "text": "\n"})
            messages = itertools.takewhile(lambda m: "result" not in m, iter(stream.receive, None))
            times = [message["t"] for message in messages if message["type"] == "stats"]
            gaps += [after - before for before, after in itertools.pairwise(times)]
    measure = f"`/healthz` p99 with {_SLEEPERS} watched sleepers"
    session.add(measure, f"{busy:.2f} ms", f"idle {calm:.2f} ms", busy / calm, 10)
    mean = sum(gaps) / len(gaps)
    shown = f"{mean:.1f} ms (p99 {percentile(gaps, 0.99)})"
    session.add("The mean gap between their samples", shown, "50 ms", mean / 50, 1.01)
