"""What a hostile client or web page can make the server do or hold."""

import contextlib
import hmac
import json
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sandbin._settings import Settings
from sandbin.api.middleware.browsers import BrowserGuard
from sandbin.http.messages import HttpError, Request
from sandbin.service.access import HashedSecret
from tests.support.evidence import eventually, status

ELSEWHERE = "https://elsewhere.example"


def opens_stream(server, origin):
    try:
        with connect(f"ws://127.0.0.1:{server.port}/runs/x/stream", origin=origin, proxy=None):
            return True
    except InvalidStatus as refusal:
        assert refusal.response.status_code == 403
        return False


@pytest.mark.parametrize("origin", [ELSEWHERE, "null", "http://127.0.0.1:1", ""])
def test_another_origin_can_neither_start_runs_nor_open_streams(server, origin):
    accepted = server.get("/metrics/data").json["accepted"]
    reply = server.post("", headers={"Origin": origin, "Content-Type": "text/plain"})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert server.call("POST", "/keys", headers={"Origin": origin}).status == 403
    assert not opens_stream(server, origin)
    assert server.get("/metrics/data").json["accepted"] == accepted


def test_the_servers_own_origin_is_allowed(server):
    assert server.run("", headers={"Origin": server.url})["verdict"] == "ok"
    assert opens_stream(server, server.url)


def test_a_listed_origin_gets_cors_headers_on_answers_and_refusals(serve):
    server = serve("--allowed-origins", "HTTPS://Elsewhere.example/")
    origin = {"Origin": ELSEWHERE}
    preflight = server.call(
        "OPTIONS", "/runs", headers=origin | {"Access-Control-Request-Method": "POST"}
    )
    assert "X-Sandbin-Key" in preflight.headers["Access-Control-Allow-Headers"]
    replies = [
        preflight,
        server.post("", query="?wait=true", headers=origin),
        server.post(5, headers=origin),
    ]
    assert [(r.status, r.headers["Access-Control-Allow-Origin"]) for r in replies] == [
        (200, ELSEWHERE),
        (200, ELSEWHERE),
        (400, ELSEWHERE),
    ]
    assert opens_stream(server, ELSEWHERE)
    assert not opens_stream(server, ELSEWHERE + ".evil.example")


@pytest.mark.parametrize("spelling", ["127.1", "LocalHost"])
def test_loopback_is_known_by_its_address(spelling):
    request = Request("GET", "/", "", "1.1", {"host": "evil.example"})
    with pytest.raises(HttpError, match="allowed_hosts"):
        BrowserGuard(Settings(host=spelling)).check(request)


def test_a_server_on_loopback_refuses_foreign_hosts(serve):
    server = serve("--allowed-hosts", "Play.example")
    allowed = ["localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:80", "play.example:443"]
    refused = [
        "evil.example",
        "127.0.0.1.evil.example",
        "localhost.evil.example:80",
        "192.0.2.1",
        "",
    ]
    statuses = {host: server.get("/healthz", {"Host": host}).status for host in allowed + refused}
    assert statuses == dict.fromkeys(allowed, 200) | dict.fromkeys(refused, 403)


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (["--max-connections-per-address", "3"], b"429"),
        (
            [
                "--max-connections",
                "3",
                "--max-connections-per-address",
                "1",
                "--trusted-proxies",
                "127.0.0.1",
            ],
            b"503",
        ),
    ],
)
def test_connections_are_bounded_and_their_places_come_back(serve, flags, refusal):
    server = serve(*flags)
    with server.connect(), server.connect(), server.connect() as third:
        third.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert third.recv(12) == b"HTTP/1.1 200"
        with server.connect() as extra:
            assert extra.recv(12) == b"HTTP/1.1 " + refusal

    def served():
        with contextlib.suppress(ConnectionError):
            return server.get("/healthz").status == 200

    eventually(served)


def upgrade(path):
    return (
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
        "Connection: Upgrade\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        "Sec-WebSocket-Version: 13\r\n\r\n"
    ).encode()


def peak_mib(server):
    return int(status(server.process.pid)["VmHWM"].split()[0]) >> 10


def test_half_sent_requests_are_held_only_up_to_a_bound(serve):
    server = serve("--max-buffered-bytes", "16M")
    before = peak_mib(server)
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            connection = stack.enter_context(server.connect())
            head = b"POST /runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n"
            with contextlib.suppress(ConnectionError):
                connection.sendall(head + b" " * 7_000_000)
        assert server.run("print(1)")["stdout"] == "1\n"
    assert peak_mib(server) - before < 100  # unbounded, it would be 267


@pytest.mark.parametrize("path", ["/r/{}/data", "/runs/{}/stream"])
def test_answers_that_are_never_read_are_held_only_up_to_a_bound(serve, path):
    server = serve("--max-buffered-bytes", "32M")
    run_id = server.run("print('x' * 15_000_000)", limits={"outputBytes": 16 << 20})["id"]
    before = peak_mib(server)
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            (connection := stack.enter_context(server.connect())).sendall(
                upgrade(path.format(run_id))
            )
            assert len(stack.enter_context(connection.makefile("rb")).read(1000)) == 1000
        assert len(server.result_of(run_id)["stdout"]) == 15_000_001
    assert peak_mib(server) - before < 200  # unbounded, it would be 400 or more


def test_a_frame_past_the_limit_closes_its_socket_and_spares_the_run(serve):
    server = serve("--max-body-bytes", "1000")
    with server.watch(run_id := server.hold_slot()) as watcher:
        watcher.send("stdin", text="x" * 2000)
        with pytest.raises(ConnectionClosed):
            watcher.rest()
    assert watcher.socket.close_code == 1009
    assert server.get(f"/runs/{run_id}").json == {"status": "running"}


@pytest.mark.parametrize("value", [b"[],", b'"",', b'"\\\\",[],'])
def test_a_body_of_countless_values_is_refused_unparsed(server, value):
    reply = server.call("POST", "/runs", b'{"x":[' + value * 900_000 + b"0]}")
    assert (reply.status, "too many JSON values" in reply.json["message"]) == (400, True)


def test_source_full_of_brackets_and_quotes_is_only_text(server):
    data = json.dumps([["\\", '"']] * 100_000)
    assert server.run(f"print(len({data!r}))")["stdout"] == f"{len(data)}\n"


@pytest.mark.parametrize("path", ["/r/{}/data", "/runs/{}", "/runs/{}/stream"])
@pytest.mark.parametrize("linger", [(1, 0), (0, 0)], ids=["reset", "closed"])
def test_reads_that_are_abandoned_do_not_pile_up(serve, path, linger):
    server = serve("--max-buffered-bytes", "32M")
    run_id = server.run("print('x' * 8_000_000)", limits={"outputBytes": 16 << 20})["id"]
    before = peak_mib(server)
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            connection = stack.enter_context(server.connect())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", *linger))
            connection.sendall(upgrade(path.format(run_id)))
        server.get("/healthz")
    assert server.get(f"/runs/{run_id}").json["status"] == "finished"
    assert peak_mib(server) - before < 150  # unbounded, it would be 1400


CHUNKED = b"POST /runs HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize("flood", ["frames", "chunks", "requests"])
def test_costly_input_from_many_clients_moves_no_deadline(serve, flood):
    server = serve()
    data = {
        "frames": upgrade(f"/runs/{server.hold_slot()}/stream") + b"\x8a\x80mask" * 43_000,
        "chunks": CHUNKED + b"1\r\nx\r\n" * 43_000,
        "requests": b"GET /metrics/prometheus HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" * 500,
    }[flood]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        connections = [stack.enter_context(server.connect()) for _ in range(120)]
        with server.watch(
            server.submit("echo up; read", "bash", limits={"wallClockMs": 500})
        ) as watcher:
            watcher.until_output("up")
            list(threads.map(lambda connection: connection.sendall(data), connections))
            result = watcher.rest()[-1]["result"]
            stack.close()
    assert (result["verdict"], result["durationMs"] < 2500) == ("timeout", True)


@pytest.mark.one_process
def test_a_watcher_that_reads_nothing_is_dropped(serve):
    impatient = (
        "from sandbin.http import websocket; websocket._STALL_S = 0.3; import sandbin.__main__"
    )
    server = serve(command=[sys.executable, "-c", impatient])
    run_id = server.submit(
        "print('x' * 12_000_000); input()", limits={"outputBytes": 16 << 20, "wallClockMs": 60_000}
    )
    with server.connect() as deaf:
        deaf.sendall(upgrade(f"/runs/{run_id}/stream"))
        assert deaf.recv(12) == b"HTTP/1.1 101"
        servers_end = f":{server.port:04X} 0100007F:{deaf.getsockname()[1]:04X} 01 "
        eventually(lambda: servers_end not in Path("/proc/net/tcp").read_text())


def test_a_secret_is_compared_in_constant_time_whatever_its_length(monkeypatch):
    compared, real = [], hmac.compare_digest
    monkeypatch.setattr(
        hmac, "compare_digest", lambda a, b: compared.append((len(a), len(b))) or real(a, b)
    )
    assert [HashedSecret("right").matches(given) for given in ("", "wrong" * 99, "right")] == [
        False,
        False,
        True,
    ]
    assert compared == [(64, 64)] * 3
