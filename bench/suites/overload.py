"""Ten times the requests that a server can run: how fast it refuses, and what it still runs."""

import contextlib
import json
import select
import time
from collections.abc import Iterator

from bench.support.session import CORES, FLAGS, Session, python_jobs
from sandbin.cli.support.own_server import own_server
from sandbin.client.load import LoadConnection, LoadJob, percentile, saturate
from sandbin.client.remote import Remote

_TIMES = 10
_ROUNDS = 5
_CONNECTIONS = 240  # within one address's share


def _flood(
    remote: Remote, jobs: Iterator[LoadJob], per_second: float, seconds: float
) -> tuple[int, int, list[float]]:
    """Returns the requests sent, the runs finished in time, and each refusal's milliseconds.

    A refusal is timed from when its request was due, so falling behind hides nothing.
    """
    sent, finished, refusals = 0, 0, []
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(contextlib.closing(LoadConnection(remote)))
            for _ in range(_CONNECTIONS)
        ]
        poller = stack.enter_context(select.epoll())
        for connection in idle:
            poller.register(connection, select.EPOLLIN)
        busy: dict[int, tuple[LoadConnection, LoadJob, float]] = {}
        began = time.perf_counter()
        while (now := time.perf_counter()) < began + seconds or busy:
            while idle and (due := began + sent / per_second) <= now < began + seconds:
                connection, job = idle.pop(), next(jobs)
                busy[connection.fileno()] = connection, job, due
                body = b'{"language":"python","code":"%b"}' % job.code.encode()
                connection.socket.send(remote.encode("POST", "/runs?wait=true", body))
                sent += 1
            for fd, _ in poller.poll(0.001):
                connection, job, due = busy.pop(fd)
                answer, now = connection.socket.recv(65536), time.perf_counter()
                if answer.startswith(b"HTTP/1.1 429"):
                    refusals.append((now - due) * 1000)
                else:
                    result = json.loads(answer.partition(b"\r\n\r\n")[2])["result"]
                    job.check(result["verdict"], result["stdout"])
                    finished += now < began + seconds
                idle.append(connection)
    return sent, finished, refusals


def overload(session: Session) -> None:
    seconds, jobs = 4 * session.scale, python_jobs()
    calm, sent, finished = 0.0, 0, 0
    refusals: list[float] = []
    with own_server(FLAGS) as (remote, _):
        saturate(remote, jobs, 2 * CORES, seconds / 4)
        for _ in range(_ROUNDS):
            capacity, _ = saturate(remote, jobs, 2 * CORES, seconds)
            calm += capacity * seconds
            more = _flood(remote, jobs, _TIMES * capacity, seconds)
            sent, finished, refusals = sent + more[0], finished + more[1], refusals + more[2]
    total_s = seconds * _ROUNDS
    session.add(
        f"Runs a second, with {sent / calm:.1f} times as many requests",
        f"{finished / total_s:.0f}",
        f"unloaded {calm / total_s:.0f}",
        finished / calm,
        0.8,
        least=True,
    )
    (peer,) = session.in_turns((session.peer(jobs), 50))
    p50, p99 = (percentile(refusals, fraction) for fraction in (0.5, 0.99))
    session.add(
        "The p99 of a 429 meanwhile",
        f"{p99:.2f} ms (p50 {p50:.2f})",
        f"bwrap's p50, {peer['p50Ms']:.2f} ms",
        p99 / peer["p50Ms"],
        1,
    )
