"""How long one run takes."""

import contextlib
import itertools
import subprocess
import tempfile
import time

import sandbin
from bench.peers import bare, bwrap, run_once
from bench.session import FLAGS, Session, python_jobs, show
from bench.sockets import Socket, echo_server
from sandbin._wire import Json
from sandbin.cli.own_server import own_server
from sandbin.client.load import Connection, Job, Sample, printing, summarize

_C_DOUBLE = '#include <stdio.h>\nint main(void) { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }'
_C_PRINT = '#include <stdio.h>\nint main(void) { puts("%d"); } /* ' + str(time.time_ns()) + " */"
_C_FLAGS = "-O2 -pipe -pthread -x c - -lm"


def python(session: Session) -> None:
    ours, theirs = summarize(session.warm(python_jobs(), 2000)), session.peer(python_jobs(), 300)
    session.compare("Python `print` over HTTP, warm", ours, theirs, 1 / 6)
    tail, usual = ours["p99Ms"], theirs["p50Ms"]
    session.add("Its p99", f"{tail:.2f} ms", f"bwrap's p50, {usual:.2f} ms", tail / usual, 1 / 2)
    session.extras["warm"] = ours


def websocket(session: Session) -> None:
    samples, interval_s = [], 4 / session.python_capacity
    with contextlib.closing(Connection(session.remote)) as connection:
        began = time.perf_counter()
        for n, job in enumerate(itertools.islice(python_jobs(), session.count(1000))):
            time.sleep(max(0, began + n * interval_s - time.perf_counter()))
            connection.send(b"POST", b"/runs", {"language": job.language, "code": job.code})
            path = f"/runs/{connection.receive()['runId']}/stream"
            with contextlib.closing(Socket(session.port, path)) as stream:
                while not (result := stream.receive().get("result")):
                    pass
                ms = (time.perf_counter() - connection.sent_at) * 1000
            job.check(result["verdict"], result["stdout"])
            samples.append(Sample(ms, result["start"] == "cold"))
    theirs = session.peer(python_jobs(), 300)
    session.compare("The same by POST, then WebSocket", summarize(samples), theirs, 1 / 3)


def numpy(session: Session) -> None:
    jobs = printing("python", "import numpy; print(numpy.array([%d, 1, -1]).sum())")
    with own_server(["--languages", f"{FLAGS[1]},python.preload=numpy"]) as (remote, _):
        ours = summarize(session.warm(jobs, 600, remote))
    session.compare("`import numpy` and a sum, preloaded", ours, session.peer(jobs, 50), 1 / 15)


def node(session: Session) -> None:
    jobs = printing("node", "console.log(%d)")
    ours = summarize(session.warm(jobs, 150))
    session.compare("node `console.log`, warm", ours, session.peer(jobs, 100), 1 / 8)


def c_again(session: Session) -> None:
    jobs = (Job("c", _C_DOUBLE, f"{2 * n}\n", str(n)) for n in itertools.count())
    ours = summarize(session.warm(jobs, 1000))
    with tempfile.TemporaryDirectory() as folder:
        command = [session.program("c"), *_C_FLAGS.split(), "-o", f"{folder}/main"]
        subprocess.run(command, input=_C_DOUBLE.encode(), check=True)
        prebuilt = bwrap(["/main"], ["--ro-bind", f"{folder}/main", "/main"])
        theirs = summarize([run_once(prebuilt, next(jobs)) for _ in range(session.count(500))])
    session.compare("The same C program, new stdin", ours, theirs, 1, "bwrap, prebuilt")


def c_new(session: Session) -> None:
    jobs = printing("c", _C_PRINT)
    ours = summarize(session.warm(jobs, 150))
    command = bwrap(["/bin/sh", "-c", f"{session.program('c')} {_C_FLAGS} -o main && exec ./main"])
    chosen = itertools.islice(jobs, session.count(150))
    theirs = summarize([run_once(command, job._replace(stdin=job.code)) for job in chosen])
    session.compare("A new C program", ours, theirs, 1, "bwrap, compile and run")


def _time_cold_bash(runner: sandbin.Runner, runs: int) -> list[Sample]:
    samples = []
    for n in range(runs):
        began = time.perf_counter()
        result = runner.run("bash", code := f"true {n}")
        samples.append(Sample((time.perf_counter() - began) * 1000, result.start == "cold"))
        Job("bash", code, "").check(result.verdict, result.stdout)
    return samples


def pool_off(session: Session) -> None:
    with sandbin.Runner(pool_size=0) as runner:
        ours = summarize(_time_cold_bash(runner, session.count(1000)))
    theirs = session.peer((Job("bash", f"true {n}", "") for n in itertools.count()), 1000)
    session.compare("Pool off, bash `true`, through the library", ours, theirs, 1)


def ballast(session: Session) -> None:
    light, heavy = [], []
    for _ in range(4):  # in turns, so that drift falls on both
        with sandbin.Runner(pool_size=0) as runner:
            light += _time_cold_bash(runner, session.count(150))
        weight = b"x" * (1 << 30)
        with sandbin.Runner(pool_size=0) as runner:
            heavy += _time_cold_bash(runner, session.count(150))
        del weight
    measure = "The same with 1 GiB of ballast in the supervisor"
    session.compare(measure, summarize(heavy), summarize(light), 1.1, "without")


def cpu_bound(session: Session) -> None:
    def job(steps: int) -> Job:
        code = f"def f():\n n = 0\n for _ in range({steps}): n ^= 1\n return n\nprint(f())"
        return Job("python", code, f"{steps % 2}\n")

    def alone(steps: int) -> Sample:
        return run_once(bare([*session.interpreter("python"), job(steps).code]), job(steps))

    steps = int(5_000_000 * 2000 * min(1, session.scale) / alone(5_000_000).ms)
    ours, theirs = [], []
    with contextlib.closing(Connection(session.remote)) as connection:
        for n in range(session.count(7)):
            connection.submit(job(steps + n))
            ours.append(connection.collect())
            theirs.append(alone(steps + n))
    session.compare("A 2 s CPU-bound guest", summarize(ours), summarize(theirs), 1.03, "bare")


def _round_trips(stream: Socket, runs: int) -> Json:
    samples = []
    for n in range(runs):
        time.sleep(0.003)  # longer than a stream's pace, as a person's typing is
        began, heard = time.perf_counter(), ""
        stream.send({"type": "stdin", "text": f"{n}\n"})
        while not heard.endswith("\n"):
            heard += stream.receive().get("text", "")
        samples.append(Sample((time.perf_counter() - began) * 1000, cold=True))
        Job("", "echo", f"{n}\n").check("ok", heard)
    return summarize(samples)


def echo(session: Session) -> None:
    code = "import sys\nfor line in sys.stdin: sys.stdout.write(line)"
    run_id = session.remote.call("POST", "runs", body={"language": "python", "code": code})["runId"]
    with contextlib.closing(Socket(session.port, f"/runs/{run_id}/stream")) as stream:
        ours = _round_trips(stream, min(800, session.count(800)))
        stream.send({"type": "stdin_close"})
    with echo_server() as port, contextlib.closing(Socket(port, "/")) as stream:
        theirs = _round_trips(stream, session.count(800))
    ratio = ours["p50Ms"] / theirs["p50Ms"]
    session.add("A line of stdin echoed back", show(ours), f"bare echo {show(theirs)}", ratio, 3)
