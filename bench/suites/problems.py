"""What a contest's judge does: large stored tests, many small ones, interactors, and fair times."""

import contextlib
import functools
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sandbin
from bench.suites.grading import SUM, compiled, medians_in_turns, seconds_of
from bench.support.peers import bwrap, run_once
from bench.support.session import CORES, Session, python_jobs
from bench.support.workspaces import Served, server
from sandbin.client.load import LoadJob, saturate
from sandbin.client.remote import Remote

_COPY = """#include <unistd.h>
char b[1 << 16];
int main() { for (long n; (n = read(0, b, sizeof b)) > 0;) if (write(1, b, n) != n) return 1; }"""
_ASK = """#include <unistd.h>
char c;
int main() { for (int n = 0; n < %d; n++) if (!write(1, &c, 1) || !read(0, &c, 1)) return 1; }"""
_SIEVE = """volatile char is[200000];
int main() {
    for (int round = 0; round < 300; round++)
        for (long n = 2; n < 448; n++)
            if (!is[n]) for (long m = n * n; m < 200000; m += n) is[m] = 1;
}"""


def _judge(client: sandbin.Client, problem: str, code: str) -> sandbin.Result:
    if not (result := client.run("cpp", code, problem=problem)).passed:
        raise AssertionError(result.message)
    return result


def _kib(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def _write_tests(folder: str, tests: Iterator[tuple[str, str]]) -> Path:
    (package := Path(folder, "package")).mkdir()
    for number, (given, answer) in enumerate(tests):
        (package / f"{number}.in").write_text(given)
        (package / f"{number}.out").write_text(answer)
    return package


def _cpp_server(folder: str, *flags: str) -> contextlib.AbstractContextManager[Served]:
    return server(f"{folder}/data", "--processes", "1", *flags, languages=("cpp", "python"))


def large_tests(session: Session) -> None:
    """The program copies its input, so that the judge's own work is all that differs."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CORES) as threads:
        texts = (os.urandom(25_000_000 // 5 * 4).hex("\n", 2)[:50_000_000] for _ in range(6))
        package = _write_tests(folder, ((text, text) for text in texts))
        with _cpp_server(folder) as (_, client, _):
            client.problems.add("large", package)
        with (
            _cpp_server(folder) as (process, client, _),
            compiled(session.program("cpp"), ".cpp", _COPY) as program,
        ):
            client.run("cpp", _COPY)
            client.problems.list()
            before_kib = _kib(process.pid, "VmRSS")
            _judge(client, "large", _COPY)

            def outside(number: int) -> None:
                output, command = (
                    Path(folder, f"{number}"),
                    bwrap(["/main"], ["--ro-bind", program, "/main"]),
                )
                with (package / f"{number}.in").open() as given, output.open("w") as written:
                    subprocess.run(command, stdin=given, stdout=written, check=True)
                subprocess.run(["cmp", output, package / f"{number}.out"], check=True)
                output.unlink()

            ours, theirs = medians_in_turns(
                lambda: seconds_of(lambda: _judge(client, "large", _COPY)),
                lambda: seconds_of(lambda: list(threads.map(outside, range(6)))),
            )
            grown_mib = (_kib(process.pid, "VmHWM") - before_kib) / 1024
    measure = "Six stored tests of 50 MB"
    session.add(
        measure,
        f"{ours * 1000:.0f} ms",
        f"bwrap and `cmp` {theirs * 1000:.0f} ms",
        ours / theirs,
        1,
    )
    session.add("MiB that they add to the server, from the first fetch on", "", "", grown_mib, 20)


def stored_cases(session: Session) -> None:
    jobs = [LoadJob("cpp", SUM, f"{n * 3}\n", f"{n} {n * 2}") for n in range(100)]
    with (
        tempfile.TemporaryDirectory() as folder,
        _cpp_server(folder) as (_, client, _),
        compiled(session.program("cpp"), ".cpp", SUM) as program,
        ThreadPoolExecutor(CORES) as threads,
    ):
        client.problems.add("sum", _write_tests(folder, ((it.stdin, it.expected) for it in jobs)))
        _judge(client, "sum", SUM)
        command = bwrap(["/main"], ["--ro-bind", program, "/main"])
        ours, theirs = medians_in_turns(
            lambda: seconds_of(lambda: _judge(client, "sum", SUM)),
            lambda: seconds_of(lambda: list(threads.map(lambda job: run_once(command, job), jobs))),
            rounds=15,
        )
    measure = "100 small stored tests of a compiled C++ solution"
    session.add(
        measure, f"{ours * 1000:.0f} ms", f"bwrap {theirs * 1000:.0f} ms", ours / theirs, 0.5
    )


def round_trips(session: Session) -> None:
    """Both sides' times include their starts."""
    trips = session.count(100_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        _cpp_server(folder) as (_, client, _),
        compiled(session.program("cpp"), ".cpp", _ASK % trips) as asker,
        compiled(session.program("cpp"), ".cpp", _COPY) as copier,
    ):
        (package := _write_tests(folder, iter([("", "")]))).joinpath("interactor.cpp").write_text(
            _ASK % trips
        )
        client.problems.add("echo", package, time_limit_ms="60s")
        _judge(client, "echo", _COPY)

        def outside() -> None:
            with subprocess.Popen(copier, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
                subprocess.run(asker, stdin=other.stdout, stdout=other.stdin, check=True)

        sides = (
            lambda: seconds_of(lambda: _judge(client, "echo", _COPY)),
            lambda: seconds_of(outside),
        )
        ours, theirs = (seconds / trips * 1e6 for seconds in medians_in_turns(*sides))
    session.add(
        "A round trip with an interactor",
        f"{ours:.1f} µs",
        f"bare pipes {theirs:.1f} µs",
        ours / theirs,
        1.5,
    )


@contextlib.contextmanager
def _isolate(program: bytes, core: int | None) -> Iterator[Callable[[], float] | None]:
    """Yields a function that runs a program there, and returns its CPU time. It gets no cgroup."""
    if not (isolate := shutil.which("isolate")):
        yield None
        return
    box = [isolate, f"--box-id={os.getpid() % 1000}"]
    folder = subprocess.check_output([*box, "--init"], text=True).strip()
    (path := Path(folder, "box", "main")).write_bytes(program)
    path.chmod(0o755)
    command = [
        *["taskset", "-c", str(core)] * (core is not None),
        *box,
        "--meta=-",
        "--silent",
        "--run",
        "main",
    ]
    try:
        yield (
            lambda: (
                1000 * float(re.findall(rb"(?m)^time:(.*)", subprocess.check_output(command))[0])
            )
        )
    finally:
        subprocess.run([*box, "--cleanup"], check=True)


@contextlib.contextmanager
def _busy(remote: Remote, cores: set[int]) -> Iterator[None]:
    """Keeps the server full of other runs."""
    stopping = threading.Event()

    def fill() -> None:
        os.sched_setaffinity(0, cores)
        while not stopping.is_set():
            saturate(remote, python_jobs(), CORES, 1)

    with ThreadPoolExecutor(1) as thread:
        filling = thread.submit(fill)
        try:
            yield
        finally:
            stopping.set()
        filling.result()


def _as_built(client: sandbin.Client) -> bytes:
    """Both sides run the same file, since a loop's speed depends on where the linker puts it."""
    return (client.run("cpp", _SIEVE, collect=["main"]).files or ())[0].content


def _spread(times: list[float]) -> str:
    low, *_, high = statistics.quantiles(times, n=20)
    middle = statistics.median(times)
    return f"{middle:.0f} ms, spread {(high - low) / middle:.0%}"


def fair_times(session: Session) -> None:
    """The spread is from the 5th to the 95th percentile, as a share of the median."""
    cores = os.sched_getaffinity(0)
    rows = session.extras["fairTimes"] = {}
    for core in (None, max(cores)):
        flags = () if core is None else ("--case-cores", str(core))
        with (
            tempfile.TemporaryDirectory() as folder,
            _cpp_server(folder, *flags) as (_, client, remote),
            _isolate(_as_built(client), core) as in_isolate,
        ):
            client.problems.add("sieve", _write_tests(folder, iter([("", "")])))
            judge = functools.partial(_judge, client, "sieve", _SIEVE)
            judge()
            for is_busy in (False, True):
                with _busy(remote, cores - {core}) if is_busy else contextlib.nullcontext():
                    times = [
                        (judge().cpu_ms, in_isolate and in_isolate())
                        for _ in range(session.count(60))
                    ]
                label = "Busy, " if is_busy else "Idle, "
                label += "shared cores" if core is None else "own core"
                theirs = [ms for _, ms in times if ms]
                rows[label] = (
                    _spread([ms for ms, _ in times]),
                    _spread(theirs) if theirs else "not installed",
                )
