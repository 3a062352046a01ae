"""What bounds a host with many cores: the CPU time of the one part that is not replicated.

With real sandboxes, a small host's coordinator wakes for each message, with cold caches. Near its
limit it handles many in each turn. So it is also measured with engines that start no sandbox.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.suites.load import cpu_ns
from bench.support.session import CORES, FLAGS, Session, python_jobs
from bench.support.without_sandboxes import OWN_COMMAND
from sandbin._command import COMMAND
from sandbin.cli.support.own_server import own_server
from sandbin.client.load import LoadJob, saturate

_SEVERAL = ["--processes", "3", "--min-processes", "3"]
_BUSY_CALLERS = 64
_TARGET = 1 / 40


class _Cost(NamedTuple):
    """Of one run."""

    own_ms: float
    total_ms: float
    per_second: float


def _clocks_ms(pid: int) -> tuple[float, float, float]:
    """Returns the CPU time of a process and of the host without this one, and the time of day."""
    idle_s, now_s = float(Path("/proc/uptime").read_text().split()[1]), time.monotonic()
    return cpu_ns([pid]) / 1e6, (now_s * CORES - idle_s - time.process_time()) * 1000, now_s * 1000


def _cost(pid: int, make_runs: Callable[[], int]) -> _Cost:
    before, runs = _clocks_ms(pid), make_runs()
    own, total, wall = ((b - a) / runs for a, b in zip(before, _clocks_ms(pid), strict=True))
    return _Cost(own, total, 1000 / wall)


def _add(session: Session, what: str, real: _Cost, busy: _Cost) -> None:
    for cost, how in ((real, "with sandboxes"), (busy, "with none")):
        session.add(
            f"{what}: CPU a run, at {cost.per_second:,.0f} a second {how}",
            f"{cost.own_ms:.3f} ms, so full at {1000 / cost.own_ms:,.0f} a second (derived)",
            f"a whole run, {real.total_ms:.2f} ms",
            cost.own_ms / real.total_ms,
            _TARGET,
        )


def _server(command: Sequence[str], jobs: Iterator[LoadJob], callers: int, seconds: float) -> _Cost:
    flags = [*FLAGS, *_SEVERAL, "--max-concurrency", str(callers)]
    with own_server(flags, command) as (remote, pid):
        saturate(remote, jobs, callers, 2)
        return _cost(pid, lambda: len(saturate(remote, jobs, callers, seconds)[1]))


def coordinator(session: Session) -> None:
    echoes = (LoadJob("bash", str(n), str(n)) for n in itertools.count())
    real = _server(COMMAND, python_jobs(), 4 * CORES, 15 * session.scale)
    busy = _server(OWN_COMMAND, echoes, _BUSY_CALLERS, 10 * session.scale)
    _add(session, "A server's coordinator", real, busy)


def _batch(command: Sequence[str], jobs: int, count: int) -> _Cost:
    with tempfile.TemporaryDirectory() as folder:
        lines = ({"language": "python", "code": f"print({n})"} for n in range(count))
        (given := Path(folder, "in")).write_text("".join(f"{json.dumps(it)}\n" for it in lines))
        (results := Path(folder, "out")).touch()

        def until_written(share: float) -> int:
            while (written := results.read_bytes().count(b"\n")) < count * share:
                if batch.poll() is not None:
                    sys.exit("the batch ended early")
                time.sleep(0.1)
            return written

        words = [*command, "batch", str(given), "-o", str(results), *_SEVERAL, "-j", str(jobs)]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as batch:
            first = until_written(0.1)
            return _cost(batch.pid, lambda: until_written(0.8) - first)


def batch_coordinator(session: Session) -> None:
    real = _batch(COMMAND, 4 * CORES, session.count(2500))
    busy = _batch(OWN_COMMAND, _BUSY_CALLERS, session.count(30_000))
    _add(session, "A batch's coordinator", real, busy)
