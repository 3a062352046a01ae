"""What graders and evaluations do: batches, test cases, and CPU time on a busy server."""

import contextlib
import json
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.suites.humaneval import programs
from bench.support.peers import ENVIRONMENT, bwrap, run_once
from bench.support.session import CORES, Session, python_jobs
from sandbin.client.load import LoadJob, call, saturate
from sandbin.model.wire import Json

_ROUNDS = 7
SUM = """#include <iostream>
int main() { long a, b; std::cin >> a >> b; std::cout << a + b << "\\n"; }"""
_LOOP = "int main(void) { for (volatile long n = 0; n < %d; n++); }"


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians_in_turns(*sides: Callable[[], float], rounds: int = _ROUNDS) -> list[float]:
    taken = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*taken, strict=True)]


def _through_batch(codes: Sequence[str]) -> tuple[float, float, list[bool]]:
    """Seconds from launch to exit, peak MiB, and whether each passed."""
    with tempfile.TemporaryDirectory() as folder:
        source, results = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text(
            "".join(json.dumps({"language": "python", "code": c}) + "\n" for c in codes)
        )
        command: list[str | Path] = [
            Path(sys.executable).with_name("sandbin"),
            "batch",
            source,
            "-o",
            results,
        ]
        began, peak_kib = time.perf_counter(), 0
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            # From /proc, since a child's rusage starts at its parent's size.
            ended = os.pidfd_open(process.pid)
            while not select.select([ended], [], [], 0.1)[0]:
                high = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak_kib = int(high[1]) if high else peak_kib
            os.close(ended)
        seconds = time.perf_counter() - began
        with results.open() as rows:
            return seconds, peak_kib / 1024, [json.loads(row)["verdict"] == "ok" for row in rows]


def batch(session: Session) -> None:
    interpreter = session.interpreter("python")

    def outside(codes: Sequence[str]) -> list[bool]:
        def passes(code: str) -> bool:
            command = bwrap([*interpreter, code])
            return not subprocess.run(
                command, env=ENVIRONMENT, stderr=subprocess.DEVNULL
            ).returncode

        with ThreadPoolExecutor(CORES) as threads:
            return list(threads.map(passes, codes))

    codes, mixed = programs(), [*programs(), *programs("    pass\n")]
    same = sum(a == b for a, b in zip(_through_batch(mixed)[2], outside(mixed), strict=True))
    measure = "HumanEval, right and empty solutions that pass or fail as outside"
    session.add(measure, f"{same} of {len(mixed)}", "", same / len(mixed), 1, least=True)
    for times in (1, 10):  # the second shows how much of the first is the launch
        many = codes * times
        sides = (
            (lambda m=many: _through_batch(m)[0]),
            (lambda m=many: seconds_of(lambda: outside(m))),
        )
        ours, theirs = medians_in_turns(*sides, rounds=max(1, _ROUNDS // times))
        measure = f"{len(many):,} of them through `sandbin batch`, launch to exit"
        session.add(
            measure,
            f"{ours:.2f} s",
            f"bwrap {theirs:.2f} s",
            theirs / ours,
            3 if times > 1 else 2.5,
            least=True,
        )


@contextlib.contextmanager
def compiled(compiler: str, suffix: str, source: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"main{suffix}").write_text(source)
        subprocess.run([compiler, "-O2", "-o", "main", f"main{suffix}"], cwd=folder, check=True)
        yield f"{folder}/main"


def _run(session: Session, body: Json) -> Json:
    result: Json = call(session.remote, "POST", "/runs?wait=true", body)["result"]
    LoadJob(body["language"], body["code"], "").check(result["verdict"], result["stdout"])
    return result


def cases(session: Session) -> None:
    jobs = [LoadJob("cpp", SUM, f"{n * 3}\n", f"{n} {n * 2}") for n in range(100)]
    listed = [{"stdin": job.stdin, "expected": job.expected} for job in jobs]
    _run(session, body := {"language": "cpp", "code": SUM, "cases": listed})
    with (
        compiled(session.program("cpp"), ".cpp", SUM) as program,
        ThreadPoolExecutor(CORES) as threads,
    ):
        command = bwrap(["/main"], ["--ro-bind", program, "/main"])
        ours, theirs = medians_in_turns(
            lambda: seconds_of(lambda: _run(session, body)),
            lambda: seconds_of(lambda: list(threads.map(lambda job: run_once(command, job), jobs))),
        )
    measure = "A compiled C++ solution with 100 cases, over HTTP"
    session.add(measure, f"{ours * 1000:.0f} ms", f"bwrap {theirs * 1000:.0f} ms", ours / theirs, 1)


def scaling(session: Session) -> None:
    count = session.count(1000)
    small, large, again = (
        _through_batch([f"print({n})" for n in range(count * k)]) for k in (1, 10, 1)
    )
    seconds, mib = (small[0] + again[0]) / 2, (small[1] + again[1]) / 2
    measure, beside = f"A batch of {count * 10:,}", f"of {count:,}:"
    session.add(
        f"{measure}: time",
        f"{large[0]:.1f} s",
        f"{beside} {seconds:.1f} s",
        large[0] / seconds,
        10.5,
    )
    session.add(
        f"{measure}: memory", f"{large[1]:.1f} MiB", f"{beside} {mib:.1f} MiB", large[1] / mib, 1.05
    )


def _bare_cpu_ms(program: str) -> float:
    usage = os.wait4(os.posix_spawn(program, [program], {}), 0)[2]
    return (usage.ru_utime + usage.ru_stime) * 1000


def cpu_time(session: Session) -> None:
    """The sandboxed and the bare loop take turns, idle and beside a load that fills every slot."""
    with compiled(session.program("c"), ".c", _LOOP % 10**8) as program:
        turns = int(10**8 * 200 / min(_bare_cpu_ms(program) for _ in range(3)))
    body = {"language": "c", "code": _LOOP % turns}
    with (
        compiled(session.program("c"), ".c", _LOOP % turns) as program,
        ThreadPoolExecutor(1) as load,
    ):

        def pairs() -> list[tuple[float, float]]:
            return [(_run(session, body)["cpuMs"], _bare_cpu_ms(program)) for _ in range(3)]

        idle, full = [], []
        for _ in range(session.count(10)):
            idle += pairs()
            filling = load.submit(saturate, session.remote, python_jobs(), 2 * CORES, 4)
            full += pairs()
            filling.result()
    (ours_idle, bare_idle), (ours_full, bare_full) = (
        map(statistics.median, zip(*side, strict=True)) for side in (idle, full)
    )
    beyond = abs(ours_full / ours_idle - bare_full / bare_idle) * 100
    session.add(
        "`cpuMs` of a fixed loop, full against idle: % beyond the bare loop's change",
        f"{ours_full:.0f} against {ours_idle:.0f} ms",
        f"bare {bare_full:.0f} against {bare_idle:.0f} ms",
        beyond,
        5,
    )
