"""A server of several engine processes is one server. `--processes` runs the contract against it."""

import contextlib
import functools
import http.client
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sandbin
from sandbin._command import ENGINE_PROCESS
from sandbin.client.load import printing, saturate
from sandbin.client.remote import Remote
from tests.http.test_tls import FILES, certify
from tests.support.evidence import descendants, engine_cgroups, eventually, named, unique_name

THREE = ["--processes", "3", "--min-processes", "3", "--anonymous-per-hour", "0"]


def engine_processes(pid):
    found = []
    for child in descendants(pid):
        with contextlib.suppress(OSError):
            if ENGINE_PROCESS.encode() in Path(f"/proc/{child}/cmdline").read_bytes():
                found.append(child)
    return found


def process_of(pid, name):
    """Returns the engine process above the guest that has taken this name."""
    (guest,) = eventually(lambda: named(name))
    return next(it for it in engine_processes(pid) if guest in descendants(it))


def waiting_code(name):
    return f"echo -n {name} > /proc/self/comm; read; echo got $REPLY"


def test_connections_are_spread_and_each_reaches_every_run(serve):
    server = serve(*THREE)
    ids = [server.hold_slot() for _ in range(4)]
    assert len({run_id[-2:] for run_id in ids}) > 1
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for run_id in ids * 2:
            connection.request("GET", f"/runs/{run_id}")
            assert json.load(connection.getresponse()) == {"status": "running"}
    for run_id in ids:
        with server.watch(run_id) as watcher:
            watcher.send("stdin", text=run_id)
            watcher.send("stdin_close")
            assert watcher.rest()[-1]["result"]["stdout"] == run_id


def test_pipelined_requests_keep_their_order_as_the_connection_moves(serve):
    server = serve(*THREE)
    ids = [server.run(f"echo {n}; yes | head -c 200000", "bash")["id"] for n in range(6)]
    with server.connect() as connection, connection.makefile("rb") as answers:
        heads = (f"GET /runs/{run_id} HTTP/1.1\r\nHost: localhost\r\n\r\n" for run_id in ids * 5)
        connection.sendall("".join(heads).encode())
        for run_id in ids * 5:
            assert answers.readline().startswith(b"HTTP/1.1 200")
            size = int(http.client.parse_headers(answers)["Content-Length"])
            assert json.loads(answers.read(size))["result"]["id"] == run_id


def test_over_tls_too(serve, tmp_path):
    context, large = certify(tmp_path), "é" * 400_000
    server = serve(*THREE, *FILES, env={"SANDBIN_TOKEN": "t"})
    for n in range(4):
        with sandbin.Client(server.url, token="t", ssl_context=context) as client:
            run = client.stream("sh", "cat", close_stdin=False)
            run.send(large)
            run.close_stdin()
            assert run.result().stdout == large
            workspace = client.workspaces.create(f"w{n}")
            workspace.write("a", large)
            assert workspace.run_command("cat", ["a"]).stdout == large
            assert client.run("sh", "echo 1").stdout == "1\n"


def test_the_queue_the_quota_and_the_connections_are_counted_once(serve):
    limits = ["--max-concurrency", "2", "--max-queue-length", "2", "--anonymous-per-hour", "5"]
    server = serve(*THREE, *limits, "--max-connections", "6")
    ids = [server.hold_slot() for _ in range(4)]
    assert server.post("").json["verdict"] == "queue_full"
    assert [server.get(f"/runs/{it}").json.get("position") for it in ids] == [None, None, 0, 1]
    for run_id in ids:
        server.call("DELETE", f"/runs/{run_id}")
    assert [server.post("", query="?wait=true").status for _ in range(3)] == [200, 429, 429]
    metrics = server.get("/metrics/data").json
    assert (metrics["accepted"], metrics["finished"]["total"]) == (5, 5)
    assert metrics["rejected"] == {"queue_full": 1, "rate_limited": 2}
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(server.connect())
        assert server.get("/healthz").status == 503
    eventually(lambda: server.get("/healthz").status == 200)


def test_the_memory_budget_is_shared(serve):
    server = serve(*THREE, "--memory-budget-bytes", "200M", "--pool-size", "0")
    ids = [server.submit("sleep 0.3; date +%s.%N", "bash") for _ in range(4)]
    ends = sorted(float(server.result_of(run_id)["stdout"]) for run_id in ids)
    assert len({run_id[-2:] for run_id in ids}) > 1
    assert ends[-1] - ends[0] > 0.85


def test_a_process_that_dies_loses_only_its_own_runs_and_each_gets_a_result(serve):
    before, server = engine_cgroups(), serve(*THREE, "--max-concurrency", "6")
    names = [unique_name() for _ in range(8)]
    limits = {"wallClockMs": 60_000}
    ids = [server.submit(waiting_code(name), "bash", limits=limits) for name in names]
    victim = process_of(server.process.pid, names[1])
    guests, place = descendants(victim), ids[1][-2:]
    os.kill(victim, signal.SIGKILL)
    for run_id in ids:
        if run_id[-2:] != place:
            with server.watch(run_id) as watcher:
                watcher.send("stdin", text="it\n")
                assert watcher.rest()[-1]["result"]["stdout"] == "got it\n"
        else:
            assert server.result_of(run_id)["reason"] == "worker_lost"
            assert server.get(f"/runs/{run_id}").json["result"]["verdict"] == "killed"
    metrics = server.get("/metrics/data").json
    assert (metrics["finished"]["total"], metrics["queue"]["running"]) == (8, 0)
    assert not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in guests)
    assert not [it for parent in engine_cgroups() - before for it in parent.glob(f"run-{victim}-*")]
    eventually(lambda: server.run("")["id"][-2:] == place)


def test_a_caller_who_asks_again_and_a_judge0_poller_get_the_result_of_a_lost_run(serve):
    server, name = serve(*THREE), unique_name()
    code = f"echo -n {name} > /proc/self/comm; sleep 4; :"
    ask = functools.partial(server.run, code, "bash", headers={"Idempotency-Key": "1"})
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(ask)
        os.kill(process_of(server.process.pid, name), signal.SIGKILL)
        assert isinstance(waiting.exception(), ConnectionError)
    lost = ask()
    assert (lost["reason"], ask(), ask()) == ("worker_lost", lost, lost)
    eventually(lambda: not named(name))
    token = server.call("POST", "/submissions", {"language_id": 46, "source_code": code}).json
    os.kill(process_of(server.process.pid, name), signal.SIGKILL)
    path = f"/submissions/{token['token']}"
    assert eventually(lambda: server.get(path).json.get("status"))["id"] == 13


def test_a_lost_run_is_remembered_when_the_replacement_dies_too(serve):
    server = serve("--processes", "2")
    run_id = server.hold_slot()
    for deaths in (1, 2):
        (only,) = engine_processes(server.process.pid)
        os.kill(only, signal.SIGKILL)
        eventually(lambda deaths=deaths: server.log.count("takes its place") == deaths)
        assert server.result_of(run_id)["reason"] == "worker_lost"


def test_one_judge0_request_reads_the_submissions_of_every_process(serve):
    server, body = serve(*THREE), {"language_id": 46, "source_code": "cat"}
    post = functools.partial(server.call, "POST", "/submissions?wait=true")
    tokens = [post(body | {"stdin": str(n)}).json["token"] for n in range(6)]
    assert len({token[-2:] for token in tokens}) > 1
    found = server.get(f"/submissions/batch?fields=stdout&tokens={','.join(tokens)}").json
    assert found["submissions"] == [{"stdout": str(n)} for n in range(6)]


def test_nothing_outlives_a_killed_coordinator(serve):
    server, name = serve(*THREE), unique_name()
    server.submit(waiting_code(name), "bash")
    eventually(lambda: named(name))
    family = descendants(server.process.pid)
    server.process.kill()
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in family))
    serve()  # which removes the cgroups that are left


def test_a_stop_lets_every_processs_runs_finish_and_leaves_no_cgroup(serve):
    before, server = engine_cgroups(), serve(*THREE)
    ids = [server.submit("sleep 1; echo done", "bash") for _ in range(3)]
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(server.watch(run_id)) for run_id in ids]
        for pid in (*engine_processes(server.process.pid), server.process.pid):
            os.kill(pid, signal.SIGTERM)  # as systemd may
        assert {watcher.rest()[-1]["result"]["stdout"] for watcher in watchers} == {"done\n"}
    assert (server.process.wait(30), engine_cgroups() - before) == (0, set())


QUICK_TO_SCALE = """
import sys
from sandbin.cli.main import main
from sandbin.processes import group
group._AIM, group._QUIET_S = 0.02, 0.5
sys.exit(main())
"""


def test_processes_come_with_demand_take_over_open_connections_and_leave(serve):
    flags = ["--processes", "3", "--private", "--permalink-lifetime-ms", "1s"]
    server = serve(*flags, command=[sys.executable, "-c", QUICK_TO_SCALE])
    assert len(engine_processes(server.process.pid)) == 1
    stopping = threading.Event()

    def callers_until_stopped():
        with contextlib.suppress(InterruptedError):
            saturate(Remote(server.url), printing("bash", "echo %d"), 8, 120, check_stop)

    def check_stop(_):
        if stopping.is_set():
            raise InterruptedError

    (load := threading.Thread(target=callers_until_stopped)).start()
    try:
        eventually(lambda: len({it.stem[-2:] for it in server.data.glob("runs/*")}) == 3, 100)
    finally:
        stopping.set()
        load.join()
    eventually(lambda: len(engine_processes(server.process.pid)) == 1)
    assert server.get("/runs/00000000-0000-4000-8000-000000000002").status == 404
    assert "ended" not in server.log


def test_a_wrong_setting_is_reported_once(serve):
    with pytest.raises(
        AssertionError, match=r"^sandbin: python is /absent, and there is no such program\n"
    ):
        serve(*THREE, "--python", "/absent")
