import asyncio
import gc
import multiprocessing
import pickle
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import sandbin
from tests.support.evidence import eventually
from tests.support.servers import Relay

ECHO = "import sys\nfor line in sys.stdin: print(line.strip().upper())"
PATIENT = {"wall_clock_ms": "1m"}


@pytest.fixture
def client(server):
    with sandbin.Client(server.url) as client:
        yield client


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


def text_of(events, stream="stdout"):
    return "".join(e.text for e in events if isinstance(e, sandbin.Chunk) and e.stream == stream)


def until(run, text, events):
    while text not in text_of(events):
        events.append(next(run))


def running(server):
    return server.get("/metrics/data").json["queue"]["running"]


def test_a_result_is_typed_and_limits_take_units(client):
    result = client.run(
        "py",
        "print(input()); x = b'x' * (64 << 20)",
        stdin="é".encode(),
        limits={"memory_bytes": "32M"},
        save=False,
    )
    assert isinstance(result, sandbin.Result)
    assert (result.verdict, result.stdout, result.saved) == ("memory_limit", "é\n", False)
    python = client.languages()[0]
    assert (python.name, python.extensions, python.limits["pids"]) == ("python", (".py",), 64)


def test_a_conversation(client):
    with client.stream("python", ECHO, close_stdin=False) as run:
        events = []
        run.send("a\n")
        until(run, "A\n", events)
        for part in (b"\xc3", b"\xa9\n"):
            run.send(part)
        run.close_stdin()
        events += run
    assert (type(events[0]), type(events[-1])) == (sandbin.Started, sandbin.Finished)
    assert (text_of(events), events[-1].result.id) == ("A\nÉ\n", run.id)


async def test_the_async_client_does_the_same(server):
    async with sandbin.AsyncClient(server.url) as client:
        results = await asyncio.gather(*(client.run("bash", f"echo {n}") for n in range(100)))
        assert [result.stdout for result in results] == [f"{n}\n" for n in range(100)]
        run = client.stream("python", ECHO, close_stdin=False)
        await run.send("a\n")
        run.close_stdin()
        assert text_of([event async for event in run]) == (await run.result()).stdout == "A\n"
        run = await client.stream("bash", "read", close_stdin=False, limits=PATIENT)
        run.cancel()
        assert (await run.result()).reason == "cancelled"


def test_a_run_that_has_ended_still_gives_every_kind_of_event(client):
    run_id = client.run("bash", "echo out; echo err >&2").id
    events = list(client.attach(run_id))
    assert [type(event).__name__ for event in events] == ["Started", "Chunk", "Chunk", "Finished"]
    assert (text_of(events), text_of(events, "stderr")) == ("out\n", "err\n")


def test_leaving_a_run_cancels_it_unless_it_was_attached_to(client, server):
    with client.stream("bash", "read", close_stdin=False, limits=PATIENT) as run:
        with client.attach(run.id):
            pass
        assert server.get(f"/runs/{run.id}").json["status"] == "running"
    assert server.get(f"/runs/{run.id}").json["result"]["reason"] == "cancelled"
    assert client.cancel(server.hold_slot()).reason == "cancelled"


async def test_cancelling_a_call_cancels_its_run(serve):
    server = serve()
    async with sandbin.AsyncClient(server.url) as client:
        call = asyncio.create_task(client.run("bash", "sleep 60", limits=PATIENT))
        await asyncio.to_thread(eventually, lambda: running(server))
        call.cancel()
        await asyncio.to_thread(eventually, lambda: not running(server))


@pytest.mark.parametrize("lost", ["up", "down"])
def test_input_arrives_once_whichever_way_the_connection_fails(relay, lost):
    with sandbin.Client(relay.url) as client, ThreadPoolExecutor() as threads:
        run, events = client.stream("python", ECHO, close_stdin=False, limits=PATIENT), []
        run.send("a\n")
        until(run, "A\n", events)
        relay.losing = {lost}
        sending = threads.submit(run.send, "b\n")
        time.sleep(0.2)
        assert not sending.done()
        relay.cut()
        sending.result()
        run.close_stdin()
        events += run
    assert text_of(events) == events[-1].result.stdout == "A\nB\n"


def test_no_event_repeats_however_often_the_connection_drops(relay):
    code = "import sys, time\nfor n in range(200): print(n, '😀', file=[sys.stdout, sys.stderr][n % 2]); time.sleep(0.004)"
    chance, events = random.Random(0), []
    with sandbin.Client(relay.url) as client:
        for event in client.stream("python", code, limits=PATIENT):
            events.append(event)
            if chance.random() < 0.05:
                relay.cut()
    result, times = events[-1].result, [e.t_ms for e in events if isinstance(e, sandbin.Stats)]
    assert (text_of(events), text_of(events, "stderr")) == (result.stdout, result.stderr)
    assert (result.verdict, events.count(sandbin.Started())) == ("ok", 1)
    assert times == sorted(set(times))
    assert relay.accepted > 3


def test_a_connection_that_stays_lost_is_an_error_that_names_the_run(relay, server):
    with sandbin.Client(relay.url, max_wait_s=0.3) as client:
        run = client.stream("bash", "read", close_stdin=False, limits=PATIENT)
        next(run)
        relay.refusing = True
        relay.cut()
        for wait in (run.result, lambda: list(run), lambda: run.send("x")):
            with pytest.raises(sandbin.ServerError, match=run.id):
                wait()
    server.call("DELETE", f"/runs/{run.id}")


def test_errors_are_typed(serve):
    server = serve("--anonymous-per-hour", "1", env={"SANDBIN_TOKEN": "right"})
    with sandbin.Client(server.url) as client:
        for call, kind, said in [
            (lambda: client.run("cobol", ""), sandbin.BadRequest, "cobol"),
            (
                lambda: client.stream("sh", "", limits={"pids": 999}),
                sandbin.BadRequest,
                "up to 256",
            ),
            (lambda: client.run("sh", "", limits={"ram": 1}), sandbin.BadRequest, "not a limit"),
            (lambda: client.run("sh", "\ud800"), sandbin.BadRequest, "lone surrogate"),
            (lambda: client.run("sh", "#" * (9 << 20)), sandbin.BadRequest, "too large"),
            (lambda: client.attach("../healthz?"), sandbin.NotFound, "unknown run id"),
            (lambda: client.cancel("nope"), sandbin.NotFound, "unknown run id"),
            (lambda: client.quota("nope"), sandbin.NotFound, "unknown key"),
        ]:
            with pytest.raises(kind, match=said):
                call()
        client.run("sh", "")
        with pytest.raises(sandbin.Refused) as raised:
            client.run("sh", "")
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (copy.verdict, copy.retry_after_ms // 60_000) == ("rate_limited", 59)
        assert client.quota().remaining == 0
        with sandbin.Client(server.url, key=client.create_key()) as keyed:
            assert (keyed.run("sh", "").verdict, keyed.quota().remaining) == ("ok", 199)
    with pytest.raises(sandbin.SandbinError, match="closed"):
        client.languages()
    with (
        sandbin.Client(server.url, token="wrong") as client,
        pytest.raises(sandbin.Refused, match="unauthorized"),
    ):
        client.run("sh", "")


def test_a_server_that_is_not_there_is_a_server_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with sandbin.Client(f"127.0.0.1:{unused.getsockname()[1]}") as client:
            for call in (
                client.languages,
                lambda: client.stream("sh", ""),
                lambda: client.attach("x"),
            ):
                with pytest.raises(sandbin.ServerError, match="cannot"):
                    call()


def test_a_busy_server_is_waited_for(serve):
    server = serve("--max-concurrency", "1", "--max-queue-length", "0")
    held = server.hold_slot()
    with sandbin.Client(server.url) as client, ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.run, "bash", "echo in")
        eventually(lambda: server.get("/metrics/data").json["rejected"].get("queue_full", 0) > 1)
        client.cancel(held)
        assert waiting.result().stdout == "in\n"


def test_retry_after_is_honoured():
    """A gateway's own limit, since the server's windows are an hour long."""
    asked = []

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(time.monotonic())
            self.send_response(429 if len(asked) == 1 else 201)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(b"slow down" if len(asked) == 1 else b'{"key": "sb_1"}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.01]).start()
        try:
            with sandbin.Client(f"127.0.0.1:{gateway.server_port}") as client:
                assert client.create_key() == "sb_1"
        finally:
            gateway.shutdown()
    assert len(asked) == 2
    assert asked[1] - asked[0] >= 1


def test_threads_and_forks_share_a_client_and_its_connections(relay):
    with sandbin.Client(relay.url) as client:
        with ThreadPoolExecutor(4) as threads:
            outputs = threads.map(lambda n: client.run("sh", f"echo {n}").stdout, range(40))
            assert list(outputs) == [f"{n}\n" for n in range(40)]
        assert relay.accepted <= 4
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(client.run("sh", "exit 7").exit_code)
        )
        child.start()
        child.join()
        assert (child.exitcode, client.run("sh", "").verdict) == (7, "ok")


def test_a_dropped_client_leaves_no_thread(server):
    before = set(threading.enumerate())
    assert sandbin.Client(server.url).stream("sh", "echo 1").result().stdout == "1\n"
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_it_needs_no_native_helper_and_exits_cleanly_unclosed(server):
    code = f"""
import sys; sys.modules['sandbin._native'] = sys.modules['cffi'] = None
import sandbin
client = sandbin.Client({server.url!r})
run = client.stream('sh', 'sleep 1')
print(client.run('sh', 'echo 1').stdout)"""
    done = subprocess.run([sys.executable, "-Xdev", "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n\n", "")


def test_leaving_a_run_during_an_outage_still_cancels_it(relay, server):
    with sandbin.Client(relay.url) as client:
        with client.stream("bash", "read", close_stdin=False, limits=PATIENT) as run:
            next(run)
            relay.refusing = True
            relay.cut()
            threading.Timer(0.3, setattr, [relay, "refusing", False]).start()
        assert server.result_of(run.id)["reason"] == "cancelled"


async def test_a_run_whose_caller_gave_up_before_its_id_came_is_cancelled(serve):
    server = serve()
    async with sandbin.AsyncClient(server.url) as client:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await client.stream("bash", "sleep 60", limits=PATIENT)
    assert server.get("/metrics/data").json["finished"]["byVerdict"] == {"killed": 1}


async def test_closing_ends_calls_and_refuses_new_ones(serve):
    server = serve()
    client = sandbin.AsyncClient(server.url)
    call = asyncio.create_task(client.run("bash", "sleep 60", limits=PATIENT))
    await asyncio.to_thread(eventually, lambda: running(server))
    await client.close()
    for ended in (call, client.languages()):
        with pytest.raises(sandbin.SandbinError, match="closed"):
            await ended


@pytest.mark.parametrize(
    "wrong",
    [{"max_wait_s": None}, {"ssl_context": "ca.pem"}, {"key": b"k"}, {"url": "ftp://h"}],
    ids=str,
)
def test_wrong_arguments_are_named_at_once(wrong):
    with pytest.raises(sandbin.SettingError, match=r"it must be"):
        sandbin.Client(**wrong)
