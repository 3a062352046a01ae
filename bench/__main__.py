"""Runs the measures and prints them as Markdown tables."""

import argparse
import json
import shutil
from pathlib import Path

from bench.suites import (
    binary,
    cluster,
    compilers,
    grading,
    humaneval,
    image_kills,
    images,
    interpreter,
    latency,
    load,
    overload,
    phases,
    problems,
    scaling,
    shell,
    soak,
    startup,
    workspaces,
)
from bench.support.chart import draw
from bench.support.python import clean_python
from bench.support.session import FLAGS, Session, show
from sandbin.cli.support.own_server import own_server
from sandbin.model.wire import Json

MEASURES = {
    measure.__name__: measure
    for measure in (
        latency.python,
        latency.websocket,
        load.throughput,
        latency.imports,
        latency.pandas,
        latency.pytest,
        latency.own_env,
        latency.node,
        latency.c_again,
        compilers.c,
        compilers.cpp,
        compilers.java,
        compilers.ruby,
        compilers.go,
        compilers.rust,
        latency.pool_off,
        latency.ballast,
        latency.cpu_bound,
        latency.heavy_output,
        latency.echo,
        load.idle,
        scaling.coordinator,
        scaling.batch_coordinator,
        startup.command,
        load.sleepers,
        humaneval.humaneval,
        grading.batch,
        grading.cases,
        grading.scaling,
        grading.cpu_time,
        problems.large_tests,
        problems.stored_cases,
        problems.round_trips,
        problems.fair_times,
        workspaces.durable,
        workspaces.kills,
        images.on_image,
        images.new_workspace,
        images.idle_sessions,
        image_kills.image_kills,
        interpreter.cells,
        interpreter.idle_interpreters,
        shell.shell,
        shell.mangled,
        cluster.through_redis,
        cluster.redis_cpu,
        cluster.many_workers,
        cluster.chaos,
        binary.binary,
        overload.overload,
        load.curve,
        phases.phases,
        phases.peers,
    )
}

BY_NAME_ONLY = {"soak": soak.soak}  # as long again as all the rest


def _heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def _print_extras(extras: Json) -> None:
    if "curve" in extras:
        _heading("Share of capacity", "Runs a second", "Latency")
        for point in extras["curve"]:
            print(f"| {point['share']:.0%} | {point['runsPerSecond']} | {show(point)} |")
    if "phases" in extras:
        _heading("Phase", "ms")
        for name, ms in extras["phases"].items():
            print(f"| {name} | {ms:.2f} |")
    if "peers" in extras:
        _heading("Python `print`", "Time", "What it was limiting")
        for row in extras["peers"]:
            print(f"| {row['name']} | {show(row)} | {row['limiting']} |")
    if "fairTimes" in extras:
        _heading("CPU time of a fixed program", "sandbin", "isolate")
        for name, sides in extras["fairTimes"].items():
            print(f"| {name} | {' | '.join(sides)} |")
    if "redis" in extras:
        _heading("Redis, for each run", "")
        for name, amount in extras["redis"].items():
            print(f"| {name} | {amount} |")
    if marks := extras.get("soak"):
        _heading("Held", *marks)
        for name in next(iter(marks.values())):
            print(f"| {name} | {' | '.join(str(mark[name]) for mark in marks.values())} |")
    for name, why in extras.get("unusable", {}).items():
        print(f"\n{name} is installed but did not run: {why}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument(
        "names", nargs="*", help=f"only these of: {', '.join(MEASURES | BY_NAME_ONLY)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="times the usual runs and seconds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the programs as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MEASURES | BY_NAME_ONLY):
        parser.error(f"no such measure: {', '.join(unknown)}")
    if not shutil.which("bwrap"):
        parser.error("bwrap is missing: sudo apt-get install bubblewrap python3-numpy")

    with clean_python(), own_server(FLAGS) as (remote, _):
        session = Session(remote, arguments.scale)
        _heading("Measure", "sandbin", "Beside", "Ratio or value", "Target")
        for name in arguments.names or MEASURES:
            (MEASURES | BY_NAME_ONLY)[name](session)
    _print_extras(session.extras)
    if arguments.json:
        arguments.json.write_text(json.dumps({"rows": session.rows, **session.extras}, indent=1))
    if arguments.chart and "chart" in session.extras:
        arguments.chart.write_text(draw(session.extras["chart"]))


if __name__ == "__main__":
    main()
