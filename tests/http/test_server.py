import json
import select
import socket
import subprocess

import pytest

BODY = b'{"language":"bash","code":"sleep 0.1; echo hi"}'
WAIT = b"POST /runs?wait=true HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def wire(server):
    with server.connect() as connection, connection.makefile("rb") as file:
        yield connection, file


def read_response(file, *, with_body=True):
    status = int(file.readline().split()[1])
    headers = dict(line.decode().strip().split(": ", 1) for line in iter(file.readline, b"\r\n"))
    return (
        status,
        headers,
        json.loads(file.read(int(headers["Content-Length"]))) if with_body else None,
    )


def test_pipelined_requests_are_answered_in_order_on_one_connection(wire):
    connection, file = wire
    connection.sendall(WAIT + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY) + HEALTH * 100)
    assert read_response(file)[2]["result"]["stdout"] == "hi\n"
    assert [read_response(file)[2] for _ in range(100)] == [{"status": "ok"}] * 100
    connection.sendall(HEALTH)
    assert read_response(file)[0] == 200


def test_a_chunked_body_follows_100_continue(wire):
    connection, file = wire
    connection.sendall(WAIT + b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
    assert file.readline() + file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(b"5\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:]))
    assert read_response(file)[2]["result"]["stdout"] == "hi\n"


def test_head_has_the_length_and_no_body(wire):
    connection, file = wire
    connection.sendall(HEALTH.replace(b"GET", b"HEAD") + HEALTH)
    assert read_response(file, with_body=False)[1]["Content-Length"] == "15"
    assert read_response(file)[0] == 200


@pytest.mark.parametrize(
    "request_", [b"GET /healthz HTTP/1.0\r\n\r\n", HEALTH[:-2] + b"Connection: Close\r\n\r\n"]
)
def test_a_connection_closes_when_asked(wire, request_):
    connection, file = wire
    connection.sendall(request_)
    assert read_response(file)[1]["Connection"] == "close"
    assert file.read() == b""


def test_a_client_that_has_stopped_sending_still_gets_its_answers(wire):
    connection, file = wire
    connection.sendall(HEALTH.replace(b"healthz", b"readyz") + HEALTH)
    connection.shutdown(socket.SHUT_WR)
    assert [read_response(file)[0] for _ in range(2)] == [200, 200]
    assert file.read() == b""


@pytest.mark.parametrize(
    ("method", "path", "allow"),
    [
        ("GET", "/runs", "POST"),
        ("PUT", "/runs/x", "DELETE, GET, HEAD"),
        ("POST", "/healthz", "GET, HEAD"),
    ],
)
def test_a_wrong_method_is_told_the_right_ones(server, method, path, allow):
    reply = server.call(method, path)
    assert (reply.status, reply.headers["Allow"], list(reply.json)) == (405, allow, ["message"])


def test_a_body_past_the_limit_is_refused_before_it_is_sent(wire):
    connection, file = wire
    connection.sendall(WAIT + b"Content-Length: 8388609\r\nExpect: 100-continue\r\n\r\n")
    status, _, body = read_response(file)
    assert (status, body["accepted"], body["verdict"]) == (413, False, "bad_request")


def test_a_client_that_sends_too_much_anyway_can_read_the_refusal(server):
    assert server.post("#" * (20 << 20)).status == 413


def test_headers_past_the_limit_are_refused(server):
    assert server.get("/healthz", {"X-Large": "x" * 20_000}).status == 431


def test_a_trickle_does_not_keep_a_request_alive(serve):
    server = serve("--request-timeout-ms", "300")
    with server.connect() as slow, server.connect() as silent, slow.makefile("rb") as file:
        slow.sendall(WAIT + b"X-Slow: ")
        for _ in range(200):
            if select.select([slow], [], [], 0.05)[0]:
                break
            slow.sendall(b"x")
        else:
            pytest.fail("the request was still being read")
        assert read_response(file)[0] == 408
        assert silent.recv(1) == b""


def test_a_run_may_last_longer_than_a_request_may_take_to_arrive(serve):
    assert serve("--request-timeout-ms", "200").run("sleep 0.6", "bash")["verdict"] == "ok"


def test_a_stream_route_without_a_proper_upgrade_is_refused(server):
    assert server.get("/runs/x/stream").status == 426
    reply = server.get("/runs/x/stream", {"Upgrade": "websocket", "Connection": "Upgrade"})
    assert reply.status == 400
    assert "Sec-WebSocket-Key" in reply.json["message"]


@pytest.mark.needs("curl")
def test_curl_with_its_default_content_type_runs_a_program(server):
    command = ["curl", "-sS", "--noproxy", "*", f"{server.url}/runs?wait=true", "-d", BODY]
    assert json.loads(subprocess.check_output(command))["result"]["stdout"] == "hi\n"
