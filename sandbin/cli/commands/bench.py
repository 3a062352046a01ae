"""sandbin bench"""

import argparse
import contextlib
import json
import os
import time

from sandbin._errors import BadRequest, SandbinError
from sandbin._settings import parse_named
from sandbin._units import parse_milliseconds
from sandbin.cli.support.options import add_server
from sandbin.cli.support.own_server import own_server
from sandbin.cli.support.progress import progress
from sandbin.client.load import LoadConnection, on_schedule, printing, saturate, summarize
from sandbin.client.remote import Remote
from sandbin.model.wire import Json

_PROGRAMS = {"python": "print(%d)", "bash": "echo %d", "node": "console.log(%d)"}
_STEPS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--language", choices=_PROGRAMS, default="python", type=str.lower)
    parser.add_argument("--duration", default="5s", metavar="MS", help="of each part (default: 5s)")
    parser.add_argument("--connections", type=int, metavar="N", help="for the throughput part")
    parser.add_argument("--json", action="store_true", help="print only the figures, as JSON")
    parser.add_argument("--config", metavar="FILE", help="settings for the servers that it starts")
    add_server(parser)


def _under_load(remote: Remote, language: str, seconds: float, connections: int) -> Json:
    jobs = printing(language, _PROGRAMS[language])
    with progress("throughput") as show:
        per_second, samples = saturate(remote, jobs, connections, seconds, show)
    paced = []
    with progress("warm") as show:
        for step in range(_STEPS):
            count = max(2, int(per_second / 4 * seconds / _STEPS))
            paced += on_schedule(remote, jobs, per_second / 4, count)
            time.sleep(4 / per_second)
            show((step + 1) / _STEPS)
    return {
        "throughput": {"runsPerSecond": round(per_second, 1), **summarize(samples)},
        "warm": {"runsPerSecond": round(per_second / 4, 1), **summarize(paced)},
    }


def _cold(remote: Remote, language: str, seconds: float) -> Json:
    samples, began = [], time.monotonic()
    with progress("cold") as show, contextlib.closing(LoadConnection(remote)) as connection:
        for job in printing(language, _PROGRAMS[language]):
            connection.submit(job)
            samples.append(connection.collect())
            if (elapsed := time.monotonic() - began) >= seconds:
                break
            show(elapsed / seconds)
    return summarize(samples)


def _measure(arguments: argparse.Namespace, seconds: float) -> Json:
    language = arguments.language
    if arguments.server:
        remote = Remote(arguments.server, arguments.key, os.environ.get("SANDBIN_TOKEN"))
        return _under_load(remote, language, seconds, arguments.connections or 8)
    # Disable Go and Java, whose one-time builds would compete for the cores.
    flags = ["--languages", "go.enabled=false,java.enabled=false"]
    flags += ["--config", arguments.config] if arguments.config else []
    with own_server([*flags, "--pool-size", "0"]) as (remote, _):
        cold = _cold(remote, language, seconds)
    with own_server(flags) as (remote, _):
        connections = arguments.connections or min(64, 2 * (os.cpu_count() or 1))
        return {"cold": cold, **_under_load(remote, language, seconds, connections)}


def execute(arguments: argparse.Namespace) -> int:
    seconds = parse_named("--duration", arguments.duration, parse_milliseconds) / 1000
    if arguments.connections is not None and not 1 <= arguments.connections <= 512:
        raise BadRequest(f"--connections is {arguments.connections}; it must be from 1 to 512")
    try:
        figures = _measure(arguments, seconds)
    except OSError as error:
        raise SandbinError(f"cannot reach the server: {error}") from None
    if arguments.json:
        print(json.dumps({"language": arguments.language, **figures}))
        return 0
    print(f"{arguments.language}, request to result over HTTP, every answer checked")
    print(f"{'':<11}{'runs/s':>8}{'p50 ms':>9}{'p99 ms':>9}{'cold starts':>16}")
    for name, row in figures.items():
        rate, cold = row.get("runsPerSecond", ""), f"{row['cold']} of {row['runs']}"
        print(f"{name:<11}{rate:>8}{row['p50Ms']:>9.2f}{row['p99Ms']:>9.2f}{cold:>16}")
    return 0
