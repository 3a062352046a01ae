"""A long run of mixed guests: whether verdicts stay right, and whether anything piles up."""

import contextlib
import itertools
import re
import select
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.support.session import CORES, FLAGS, Session
from sandbin.cli.support.own_server import own_server
from sandbin.client.load import LoadConnection, call
from sandbin.client.remote import Remote
from sandbin.model.wire import Json

_C = '#include <stdio.h>\nint main(void) { int n; scanf("%d", &n); printf("%d\\n", n); }'
_SHORT = {"wallClockMs": 40}
_HOSTILE = [
    ("python", "x = b'x' * (64 << 20)", {"memoryBytes": 8 << 20}, "memory_limit"),
    ("bash", "exec yes", {"outputBytes": 4096}, "output_limit"),
    ("bash", "kill -STOP $$", _SHORT, "timeout"),
    ("bash", "exec >&- 2>&- <&-; trap '' TERM; sleep 9", _SHORT, "timeout"),
    ("bash", "kill -SEGV $$", {}, "error"),
    ("bash", "(sleep 99 &); exit 0", {}, "ok"),
    ("python", "import os\nwhile True: os.dup(0)", {}, "error"),
    ("bash", "exec head -c 1M /dev/zero > x", {"tmpfsBytes": 65536}, "error"),
    ("bash", "exec sh -c 'while :; do sleep 9 & done'", {"pids": 4}, "error"),
]


class _Case(NamedTuple):
    body: Json
    verdict: str
    stdout: str | None


def _cases() -> Iterator[_Case]:
    hostile = itertools.cycle(_HOSTILE)
    for n in itertools.count(1):
        if n % 10 == 0:
            language, code, limits, verdict = next(hostile)
            yield _Case({"language": language, "code": code, "limits": limits}, verdict, None)
            continue
        language, code = [("python", f"print({n})"), ("bash", f"echo {n}"), ("c", _C)][n % 3]
        if n % 500 == 1:
            language, code = "node", f"console.log({n})"
        yield _Case({"language": language, "code": code, "stdin": str(n)}, "ok", f"{n}\n")


def _drive(remote: Remote, cases: Iterator[_Case], tally: Counter[str]) -> None:
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(contextlib.closing(LoadConnection(remote)))
            for _ in range(4 * CORES)
        ]
        busy: dict[LoadConnection, _Case] = {}
        while True:
            while idle and (case := next(cases, None)):
                busy[connection := idle.pop()] = case
                connection.send("POST", "/runs?wait=true", case.body)
            if not busy:
                return
            for connection in select.select(list(busy), [], [], 60)[0] or list(busy):
                case, result = busy.pop(connection), connection.receive()["result"]
                right = result["verdict"] == case.verdict and case.stdout in (
                    None,
                    result["stdout"],
                )
                tally["right" if right else f"{case.body['code'][:40]!r}: {result['message']}"] += 1
                idle.append(connection)


def _number(path: str, name: str) -> int:
    match = re.search(rf"(?m)^{name}:?\s+(\d+)", Path(path).read_text())
    return int(match[1]) if match else 0


def _buffer_budget(pid: int) -> Json:
    """Taken once the pool has shrunk to its floor."""
    descriptors, steady_since = 0, time.monotonic()
    while time.monotonic() - steady_since < 11:
        if descriptors != (now := len(list(Path(f"/proc/{pid}/fd").iterdir()))):
            descriptors, steady_since = now, time.monotonic()
        time.sleep(0.5)
    rows = [line.split() for line in Path("/proc/cgroups").read_text().splitlines()]
    return {
        "Descriptors": descriptors,
        "Memory cgroups, dying ones too": sum(int(row[2]) for row in rows if row[0] == "memory"),
        "Mounts": len(Path(f"/proc/{pid}/mounts").read_text().splitlines()),
        "Slab, MiB": _number("/proc/meminfo", "Slab") >> 10,
        "Unreclaimable slab, MiB": _number("/proc/meminfo", "SUnreclaim") >> 10,
        "Server RSS, MiB": _number(f"/proc/{pid}/status", "VmRSS") >> 10,
    }


def soak(session: Session) -> None:
    total, cases = session.count(100_000), _cases()
    tally: Counter[str] = Counter()
    marks = session.extras["soak"] = {}
    # The kernel caches each permalink's inode, so the folder has to reach its cap in the warm-up.
    with own_server([*FLAGS, "--permalink-bytes", "16M"]) as (remote, pid):
        for share in (0.2, 0.6, 1):
            _drive(remote, itertools.islice(cases, int(total * share) - tally.total()), tally)
            marks[f"After {tally.total():,}"] = _buffer_budget(pid)
        metrics = call(remote, "GET", "/metrics/data")
    right = tally.pop("right", 0)
    wrong = "; ".join(f"{count} of {what}" for what, count in tally.items())
    session.add(
        "Mixed runs, one in ten hostile, judged right",
        f"{right:,}",
        wrong,
        right / total,
        1,
        least=True,
    )
    finished, accepted = metrics["finished"]["total"], metrics["accepted"]
    session.add(
        "Accepted runs with a result", f"{finished:,}", "", finished / accepted, 1, least=True
    )
