"""How long one run takes."""

import contextlib
import functools
import itertools
import subprocess
import tempfile
import time
from collections.abc import Iterator

import sandbin
from bench.support.peers import bare, bwrap, run_once
from bench.support.session import Session, each, python_jobs, show, through_library
from bench.support.sockets import Socket, echo_server
from sandbin.client.load import (
    LoadConnection,
    LoadJob,
    Sample,
    call,
    on_schedule,
    printing,
    summarize,
)
from sandbin.model.wire import Json

_C_DOUBLE = '#include <stdio.h>\nint main(void) { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }'
_C_FLAGS = "-O2 -pipe -pthread -x c - -lm"
_IMPORTS = """import json, re, unittest
from dataclasses import asdict, dataclass
from typing import List

@dataclass
class Row:
    values: List[int]

class Test(unittest.TestCase):
    def test_row(self):
        self.assertTrue(found := re.search(r"\\d+", json.dumps(asdict(Row([%d])))))
        print(found[0])

Test("test_row").debug()
"""
_PANDAS = """import pandas as pd
table = pd.DataFrame({"key": ["a", "b", "a"], "value": [%d, 1, 0]})
print(table.groupby("key")["value"].sum()["a"])
"""
_PYTEST = """import contextlib, io, pytest
number = %d
with open("test_it.py", "w") as file:
    file.write(f"def test_it():\\n    assert {number} + 0 == {number}\\n")
with contextlib.redirect_stdout(io.StringIO()):
    passed = pytest.main(["-q", "test_it.py"]) == 0
print(number if passed else "failed")
"""


def python(session: Session) -> None:
    jobs = python_jobs()
    ours, theirs = session.in_turns((session.warm(jobs), 1500), (session.peer(jobs), 300))
    session.times_faster("Python `print`", ours, theirs, 6)
    tail, usual = ours["p99Ms"], theirs["p50Ms"]
    session.add("Its p99", f"{tail:.2f} ms", f"bwrap's p50, {usual:.2f} ms", tail / usual, 1 / 2)


def _post_and_watch(session: Session, runs: int) -> list[Sample]:
    samples, interval_s = [], 4 / session.python_capacity
    with contextlib.closing(LoadConnection(session.remote)) as connection:
        began = time.perf_counter()
        for n, job in enumerate(itertools.islice(python_jobs(), runs)):
            time.sleep(max(0, began + n * interval_s - time.perf_counter()))
            connection.send("POST", "/runs", {"language": job.language, "code": job.code})
            path = f"/runs/{connection.receive()['runId']}/stream"
            with contextlib.closing(Socket(session.port, path)) as stream:
                while not (result := stream.receive().get("result")):
                    pass
                ms = (time.perf_counter() - connection.sent_at) * 1000
            job.check(result["verdict"], result["stdout"])
            samples.append(Sample(ms, result["start"] == "cold"))
    return samples


def websocket(session: Session) -> None:
    watched = functools.partial(_post_and_watch, session)
    ours, theirs = session.in_turns((watched, 600), (session.peer(python_jobs()), 200))
    session.compare("The same by POST, then WebSocket", ours, theirs, 1 / 3)


def _in_demand(session: Session, measure: str, code: str, target: float, runs: int) -> None:
    """Nothing is configured. Measuring the capacity is the demand that makes a template."""
    jobs = printing("python", code)
    session.capacity(jobs)
    ours, theirs = session.in_turns((session.warm(jobs), 4 * runs), (session.peer(jobs), runs))
    session.times_faster(measure, ours, theirs, target)


def imports(session: Session) -> None:
    _in_demand(session, "Python that imports five standard modules", _IMPORTS, 8, 100)


def pandas(session: Session) -> None:
    _in_demand(session, "A pandas program", _PANDAS, 25, 30)


def pytest(session: Session) -> None:
    _in_demand(session, "One test file under pytest", _PYTEST, 2.5, 20)


def own_env(session: Session) -> None:
    jobs = python_jobs()

    def ours(runs: int) -> list[Sample]:
        rate, env = session.python_capacity / 4, {"SEED": str(time.time_ns())}
        return on_schedule(session.remote, jobs, rate, runs, env=env)

    warm, theirs = session.in_turns((ours, 500), (session.peer(jobs), 200))
    session.times_faster("Python `print` with its own `env`", warm, theirs, 5)


def node(session: Session) -> None:
    jobs = printing("node", "console.log(%d)")
    ours, theirs = session.in_turns((session.warm(jobs), 120), (session.peer(jobs), 100))
    session.times_faster("node `console.log`", ours, theirs, 8)


def c_again(session: Session) -> None:
    jobs = (LoadJob("c", _C_DOUBLE, f"{2 * n}\n", str(n)) for n in itertools.count())
    with tempfile.TemporaryDirectory() as folder:
        command = [session.program("c"), *_C_FLAGS.split(), "-o", f"{folder}/main"]
        subprocess.run(command, input=_C_DOUBLE.encode(), check=True)
        prebuilt = functools.partial(
            run_once, bwrap(["/main"], ["--ro-bind", f"{folder}/main", "/main"])
        )
        ours, theirs = session.in_turns((session.warm(jobs), 600), (each(jobs, prebuilt), 400))
    session.compare("The same C program, new stdin", ours, theirs, 1, "bwrap, prebuilt")


def _trues() -> Iterator[LoadJob]:
    return (LoadJob("bash", f"true {n}", "") for n in itertools.count())


def _cold_bash(runs: int, ballast_bytes: int = 0) -> list[Sample]:
    weight = b"x" * ballast_bytes
    with sandbin.Runner(pool_size=0) as runner:
        runner.run("bash", "")  # starts the spawner, which is once for each engine
        samples = each(_trues(), functools.partial(through_library, runner))(runs)
    del weight
    return samples


def pool_off(session: Session) -> None:
    ours, theirs = session.in_turns((_cold_bash, 600), (session.peer(_trues()), 600))
    session.compare("Pool off, bash `true`, through the library", ours, theirs, 1)


def ballast(session: Session) -> None:
    heavy, light = session.in_turns(
        (lambda runs: _cold_bash(runs, 1 << 30), 500), (_cold_bash, 500)
    )
    session.compare(
        "The same with 1 GiB of ballast in the supervisor", heavy, light, 1.1, "without"
    )


def cpu_bound(session: Session) -> None:
    def job(steps: int) -> LoadJob:
        code = f"def f():\n n = 0\n for _ in range({steps}): n ^= 1\n return n\nprint(f())"
        return LoadJob("python", code, f"{steps % 2}\n")

    def alone(steps: int) -> Sample:
        return run_once(bare([*session.interpreter("python"), job(steps).code]), job(steps))

    fastest_ms = min(alone(10_000_000).ms for _ in range(5))
    steps = int(10_000_000 * 2000 * min(1, session.scale) / fastest_ms)
    ours, theirs = [], []
    with contextlib.closing(LoadConnection(session.remote)) as connection:
        for n in range(session.count(12)):
            connection.submit(job(steps + n))
            ours.append(connection.collect())
            theirs.append(alone(steps + n))
    # A shared machine's speed swings by far more than the target, and only ever downwards.
    (best, *_, worst), (bare_best, *_, bare_worst) = (
        sorted(s.ms for s in side) for side in (ours, theirs)
    )
    session.add(
        f"A 2 s CPU-bound guest, fastest of {len(ours)}",
        f"{best:.0f} ms (slowest {worst:.0f})",
        f"bare {bare_best:.0f} ms (slowest {bare_worst:.0f})",
        best / bare_best,
        1.03,
    )


def heavy_output(session: Session) -> None:
    lines = "".join(f"{n}\n" for n in range(100_000))
    jobs = (
        LoadJob("python", f"for n in range(100_000): print(n)  # {serial}", lines)
        for serial in itertools.count()
    )
    with contextlib.closing(LoadConnection(session.remote)) as connection:

        def run(job: LoadJob, buffered: bool) -> Sample:
            connection.submit(job, buffered=buffered)
            return connection.collect()

        sides = [(each(jobs, functools.partial(run, buffered=b)), 20) for b in (True, False)]
        buffered, live = session.in_turns(*sides)
    session.compare("100,000 lines, `buffered`", buffered, live, 1, "live")


def _round_trips(stream: Socket, runs: int) -> Json:
    samples = []
    for n in range(runs):
        time.sleep(0.003)  # longer than a stream's pace, as a person's typing is
        began, heard = time.perf_counter(), ""
        stream.send({"type": "stdin", "text": f"{n}\n"})
        while not heard.endswith("\n"):
            heard += stream.receive().get("text", "")
        samples.append(Sample((time.perf_counter() - began) * 1000, cold=True))
        LoadJob("", "echo", f"{n}\n").check("ok", heard)
    return summarize(samples)


def echo(session: Session) -> None:
    code = "import sys\nfor line in sys.stdin: sys.stdout.write(line)"
    run_id = call(session.remote, "POST", "/runs", {"language": "python", "code": code})["runId"]
    with contextlib.closing(Socket(session.port, f"/runs/{run_id}/stream")) as stream:
        ours = _round_trips(stream, min(800, session.count(800)))
        stream.send({"type": "stdin_close"})
    with echo_server() as port, contextlib.closing(Socket(port, "/")) as stream:
        theirs = _round_trips(stream, session.count(800))
    ratio = ours["p50Ms"] / theirs["p50Ms"]
    session.add("A line of stdin echoed back", show(ours), f"bare echo {show(theirs)}", ratio, 3)
