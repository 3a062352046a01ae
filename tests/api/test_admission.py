"""The queue, keys and quotas, through a real server."""

import base64
import re
import socket
import time

import pytest

from tests.support.servers import output_of


def key(name):
    return {"X-Sandbin-Key": name}


def refusal(reply):
    assert reply.json["accepted"] is False
    assert "runId" not in reply.json
    return reply.status, reply.json["verdict"]


def test_a_waiting_run_moves_up_keeps_its_stdin_and_is_charged_no_time(serve):
    server = serve("--max-concurrency", "1")
    running, ahead = server.hold_slot(), server.hold_slot()
    reply = server.post("cat", "bash", stdin="a", limits={"wallClockMs": 700})
    run_id = reply.json["runId"]
    assert reply.json["position"] == 1
    assert server.get(f"/runs/{run_id}").json == {"status": "queued", "position": 1}
    with server.watch(run_id) as watcher:
        assert watcher.next() == {"type": "queued", "position": 1}
        watcher.send("stdin", text="b")
        watcher.send("stdin_close")
        assert server.call("DELETE", f"/runs/{ahead}").json["result"]["verdict"] == "killed"
        assert watcher.next() == {"type": "queued", "position": 0}
        time.sleep(0.8)
        server.call("DELETE", f"/runs/{running}")
        assert watcher.next() == {"type": "started"}
        result = watcher.rest()[-1]["result"]
    assert (result["verdict"], output_of(watcher.seen)) == ("ok", "ab")
    assert result["queuedMs"] > 700 > result["durationMs"]


def test_a_full_queue_and_a_busy_key_are_refused_and_counted(serve):
    server = serve("--max-concurrency", "1", "--max-queue-length", "2", "--max-per-key", "2")
    first, _ = server.hold_slot(headers=key("a")), server.hold_slot(headers=key("a"))
    assert refusal(server.post("", headers=key("a"))) == (429, "key_limit")
    server.hold_slot(headers=key("b"))
    assert refusal(server.post("", headers=key("c"))) == (429, "queue_full")
    assert server.post("", "cobol").status == 400
    server.call("DELETE", f"/runs/{first}")
    assert server.post("", headers=key("c")).status == 202

    metrics = server.get("/metrics/data").json
    metrics.pop("workers", None)
    assert metrics.pop("uptimeMs") > 0
    assert set(metrics.pop("averages")) == {"durationMs", "cpuMs", "peakBytes"}
    assert metrics == {
        "submitted": 7,
        "accepted": 4,
        "rejected": {"key_limit": 1, "queue_full": 1, "bad_request": 1},
        "finished": {"total": 1, "byVerdict": {"killed": 1}, "byLanguage": {"bash": 1}},
        "keysIssued": 0,
        "queue": {
            "running": 1,
            "waiting": 2,
            "keys": 3,
            "maxConcurrency": 1,
            "maxQueueLength": 2,
            "maxPerKey": 2,
        },
    }


def test_waiting_keys_take_turns(serve):
    server = serve("--max-concurrency", "1")
    running = server.hold_slot()
    names = ["a1", "a2", "a3", "b1", "b2"]
    ids = {name: server.submit("date +%s%N", "bash", headers=key(name[0])) for name in names}
    server.call("DELETE", f"/runs/{running}")
    names.sort(key=lambda name: int(server.result_of(ids[name])["stdout"]))
    assert names == ["a1", "b1", "a2", "b2", "a3"]


def test_the_anonymous_quota_is_twenty_whatever_the_caller_claims(serve):
    server = serve()
    assert server.post("", "cobol").status == 400  # uses none of it
    for n in range(20):
        server.run("", "bash", headers={**key(f"sb_{n}"), "X-Forwarded-For": f"192.0.2.{n}"})
    reply = server.post("")
    assert refusal(reply) == (429, "rate_limited")
    assert 0 < reply.json["retryAfterMs"] <= int(reply.headers["Retry-After"]) * 1000 <= 3_600_000


def test_a_listed_proxy_names_the_caller_and_a_64_is_one_address(serve):
    server = serve("--trusted-proxies", "127.0.0.1", "--anonymous-per-hour", "1")
    chains = [
        ("192.0.2.1", 202),
        ("198.51.100.9, 192.0.2.1", 429),
        ("::ffff:192.0.2.1", 429),
        ("192.0.2.2:443, 127.0.0.1", 202),
        ("2001:db8::1", 202),
        ("[2001:db8::2]:443", 429),
        ("2001:db8:0:1::1", 202),
    ]
    for chain, status in chains:
        assert server.post("", "bash", headers={"X-Forwarded-For": chain}).status == status, chain


def test_an_issued_key_has_its_own_quota_and_survives_a_restart_as_a_hash(serve):
    server = serve("--anonymous-per-hour", "1")
    reply = server.call("POST", "/keys")
    issued = reply.json["key"]
    assert (reply.status, issued[:3], reply.json["requestsPerHour"]) == (201, "sb_", 200)
    for _ in range(3):
        server.run("", "bash", headers=key(issued))
    for _ in range(2):
        standing = server.get(f"/keys/{issued}").json
        assert 0 < standing.pop("resetAt") - time.time() * 1000 <= 3_600_001
        assert standing == {"key": issued, "requestsPerHour": 200, "used": 3, "remaining": 197}
    assert server.get("/keys/sb_unknown").status == 404
    assert [server.call("POST", "/keys").status for _ in range(5)] == [201] * 4 + [429]
    server.stop()
    assert issued[3:] not in server.log + "".join(
        f.read_text() for f in server.data.rglob("*.json*")
    )

    again = serve("--key-per-hour", "1")
    again.run("", "bash", headers=key(issued))
    assert refusal(again.post("", headers=key(issued))) == (429, "rate_limited")


def test_a_closed_server_takes_the_operators_token_and_the_keys_that_it_issues(serve):
    flags = ["--require-key", "--no-issue-keys", "--max-per-key", "1", "--key-per-hour", "1"]
    server = serve(*flags, env={"SANDBIN_TOKEN": "s3cret"})
    operator = {"Authorization": "bearer s3cret"}
    for headers in ({}, key("made-up"), {"Authorization": "Bearer wrong"}):
        assert refusal(server.post("", headers=headers)) == (401, "unauthorized")
    assert server.call("POST", "/keys").status == 403
    issued = server.call("POST", "/keys", headers=operator).json["key"]
    assert server.run("", headers=key(issued))["verdict"] == "ok"
    assert len({server.hold_slot(headers=operator) for _ in range(3)}) == 3


@pytest.mark.parametrize("password", ["pä:ss"])
def test_metrics_ask_for_the_password(serve, password):
    server = serve(env={"SANDBIN_METRICS_USER": "ops", "SANDBIN_METRICS_PASS": password})

    def basic(login):
        return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}

    for headers in ({}, basic("ops:wrong"), {"Authorization": "Basic \xff!"}):
        reply = server.get("/metrics/data", headers)
        assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert server.get("/metrics/data", basic(f"ops:{password}")).status == 200
    assert server.get("/healthz").status == server.get("/readyz").status == 200


@pytest.mark.one_machine
@pytest.mark.one_process
def test_a_flood_at_a_full_queue_is_refused_unread(serve):
    server = serve("--max-concurrency", "1", "--max-queue-length", "0")
    running = server.hold_slot()
    request = b"POST /runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n{"
    with server.connect() as connection, connection.makefile("rb") as answers:
        connection.sendall(request * 300)
        connection.shutdown(socket.SHUT_WR)
        statuses = re.findall(rb"HTTP/1.1 (\d+)", answers.read())
    assert (len(statuses), statuses[0], set(statuses)) == (300, b"400", {b"400", b"429"})
    server.call("DELETE", f"/runs/{running}")
    assert server.call("POST", "/runs", b"{").status == 400
