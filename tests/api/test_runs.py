import json
import time
import uuid

import pytest

import sandbin
from tests.support.evidence import eventually, named, take_name, unique_name

RESULT_FIELDS = {
    "id",
    "verdict",
    "exitCode",
    "signal",
    "stdout",
    "stderr",
    "truncated",
    "durationMs",
    "queuedMs",
    "cpuMs",
    "peakBytes",
    "oomKills",
    "pidsMaxHits",
    "reason",
    "message",
    "start",
    "limitedBy",
    "saved",
}


def test_a_run_is_accepted_at_once(server):
    reply = server.post("input()")
    run_id = reply.json["runId"]
    assert (reply.status, reply.json) == (202, {"accepted": True, "runId": run_id, "position": 0})
    assert uuid.UUID(run_id).version == 4
    assert server.get(f"/runs/{run_id}").json == {"status": "running"}
    cancelled = server.call("DELETE", f"/runs/{run_id}").json
    assert (cancelled["status"], cancelled["result"]["reason"]) == ("finished", "cancelled")
    assert (
        server.get(f"/runs/{run_id}").json
        == server.call("DELETE", f"/runs/{run_id}").json
        == cancelled
    )


def test_waiting_gives_the_result_and_closes_stdin(server):
    reply = server.post("print(open(0).read())", "Py", stdin="é", query="?wait=true")
    result = reply.json["result"]
    assert (reply.status, reply.json["accepted"], reply.json["runId"]) == (200, True, result["id"])
    assert (set(result), result["stdout"]) == (RESULT_FIELDS, "é\n")


@pytest.mark.needs("c")
def test_a_compiled_language_reports_its_compile(server):
    compiled = server.run("int main(void) {}", "c")["compile"]
    assert set(compiled) == {"stdout", "stderr", "exitCode", "durationMs", "cached"}


def test_null_fields_a_bom_and_whole_floats_are_taken(server):
    nulls = dict.fromkeys(["stdin", "closeStdin", "start", "save", "buffered"])
    body = {"language": "sh", "code": "", "limits": {"pids": None, "wallClockMs": 1e3}, **nulls}
    reply = server.call("POST", "/runs?wait=1", b"\xef\xbb\xbf" + json.dumps(body).encode())
    assert (reply.json["result"]["verdict"], reply.json["result"]["saved"]) == ("ok", True)


def test_a_caller_who_hangs_up_cancels_the_run(server):
    name = unique_name()
    code = take_name(name)["bash"] + "sleep 60"
    body = json.dumps({"language": "bash", "code": code, "limits": {"wallClockMs": 60_000}})
    with server.connect() as connection:
        head = f"POST /runs?wait=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: named(name))
    eventually(lambda: not named(name))


def with_limits(limits):
    return b'{"language":"bash","code":"","limits":%b}' % limits


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "not JSON"),
        (b"{nope", "not JSON"),
        (b'"\xff"', "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be a JSON object"),
        (b'{"code":""}', "language is missing; use python, bash"),
        (b'{"language":"cobol","code":""}', "language is 'cobol'; use python, bash"),
        (b'{"language":"bash\\u0000","code":""}', "language is 'bash\\x00'"),
        (b'{"language":"bash","code":"\0"}', "not JSON"),
        (b'{"language":"go","code":""}', "turned off"),
        (b'{"language":7,"code":""}', "language is 7; it must be a string"),
        (b'{"language":"bash"}', "code is missing"),
        (b'{"language":"bash","code":["x"]}', "code is a list; it must be a string"),
        (b'{"language":"bash","code":"\\ud800"}', "code has a lone surrogate"),
        (b'{"language":"bash","code":"","stdin":0}', "stdin is 0"),
        (b'{"language":"bash","code":"","closeStdin":"yes"}', "closeStdin is 'yes'"),
        (b'{"language":"bash","code":"","start":"hot"}', "start is 'hot'"),
        (with_limits(b"5"), "limits is 5; it must be an object"),
        (with_limits(b'{"ram":1}'), "'ram', which is not a limit; they are memoryBytes"),
        (with_limits(b'{"\\ud800":1}'), "not a limit"),
        (
            with_limits(b'{"memoryBytes":1073741824}'),
            "limits.memoryBytes is 1073741824; this server allows up to 536870912",
        ),
        (with_limits(b'{"pids":0}'), "limits.pids is 0; it must be from 1 to 256"),
        (with_limits(b'{"pids":true}'), "limits.pids is true"),
        (with_limits(b'{"pids":"8"}'), "limits.pids is '8'"),
        (with_limits(b'{"pids":1.5}'), "whole number"),
        (with_limits(b'{"pids":NaN}'), "whole number"),
        (with_limits(b'{"cpuMs":1e999}'), "whole number"),
        (with_limits(b'{"cpuMs":%b}' % (b"9" * 400)), "allows up to"),
        (with_limits(b'{"cpuMs":%b}' % (b"9" * 5000)), "too long"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_input_gets_the_contracts_refusal(server, body, said):
    reply = server.call("POST", "/runs", body)
    assert (reply.status, list(reply.json)) == (400, ["accepted", "verdict", "message"])
    assert (reply.json["accepted"], reply.json["verdict"]) == (False, "bad_request")
    assert said in reply.json["message"]


@pytest.mark.parametrize(
    "run_id", [str(uuid.UUID(int=1)), "..%2Fkeys.jsonl", "%00", "x" * 5000], ids=len
)
def test_an_unknown_id_is_404(server, run_id):
    for method, path in (("GET", "/runs/{}"), ("DELETE", "/runs/{}"), ("GET", "/r/{}/data")):
        reply = server.call(method, path.format(run_id))
        assert (reply.status, list(reply.json)) == (404, ["message"])


def test_the_operator_sets_defaults_and_ceilings(serve):
    server = serve("--limits", "wall_clock_ms=200", "--ceilings", "pids=1000,wall_clock_ms=1s")
    assert "200 ms" in server.run("sleep 9", "bash", limits={"pids": 1000})["message"]
    assert "up to 1000" in server.post("", limits={"wallClockMs": 1001}).json["message"]
    listed = server.get("/languages").json
    assert listed["ceilings"]["pids"] == 1000
    python = listed["languages"][0]
    assert (python["name"], python["version"][:2], python["limits"]["wallClockMs"]) == (
        "python",
        "3.",
        200,
    )


@pytest.mark.one_machine
def test_a_permalink_is_on_disk_when_the_result_arrives(server):
    code = "import time; print(input()); time.sleep(0.12)"
    result = server.run(code, "PYTHON", stdin="hi", headers={"X-Sandbin-Key": "my-own-key"})
    text = (server.data / "runs" / f"{result['id']}.json").read_text()
    saved = server.get(f"/r/{result['id']}/data").json
    assert saved == json.loads(text)
    assert set(saved) == {
        "version",
        "id",
        "language",
        "code",
        "stdin",
        "closeStdin",
        "createdAt",
        "chunks",
        "stats",
        "result",
    }
    assert (saved["language"], saved["code"], saved["stdin"], saved["result"]) == (
        "python",
        code,
        "hi",
        result,
    )
    assert abs(saved["createdAt"] - time.time() * 1000) < 600_000
    assert "".join(chunk["text"] for chunk in saved["chunks"]) == "hi\n"
    assert set(saved["stats"][0]) == {"t", "memBytes", "cpuMs"}
    assert "my-own-key" not in text
    assert "127.0.0.1" not in text


def test_an_unsaved_run_has_no_permalink_but_a_late_watcher_gets_its_result(server):
    result = server.run("print(1)", save=False)
    assert result["saved"] is False
    assert server.get(f"/r/{result['id']}/data").status == 404
    assert server.result_of(result["id"]) == result


def test_a_finished_run_outlives_the_server(serve):
    first = serve()
    result = first.run("print('é')")
    first.stop()
    second = serve()
    assert second.result_of(result["id"]) == result
    assert second.get(f"/runs/{result['id']}").json == {"status": "finished", "result": result}


@pytest.mark.one_machine
def test_a_permalink_that_cannot_be_written_is_said_so(serve):
    server = serve()
    (server.data / "runs").write_text("a file where the folder should be")
    result = server.run("print(1)")
    assert (result["stdout"], result["saved"]) == ("1\n", False)
    assert "could not be saved" in result["message"]


@pytest.mark.one_machine
def test_the_server_keeps_the_permalink_folder_to_its_cap(serve):
    server = serve("--permalink-bytes", "40K", "--anonymous-per-hour", "0")
    ids = [server.run("", "bash")["id"] for _ in range(30)]
    eventually(lambda: len(list((server.data / "runs").iterdir())) <= 10)
    assert [server.get(f"/r/{run_id}/data").status for run_id in (ids[0], ids[-1])] == [404, 200]


@pytest.mark.one_machine
def test_a_large_result_is_whole_everywhere_and_pushes_out_no_small_one(server):
    small = server.run("print(1)", save=False)
    text = '\0é"\\],"result":{"stderr":"'
    code = f"import sys; print({text!r} * 100_000, end='\\0' * 6_000_000); sys.exit({text!r})"
    large = server.run(code, limits={"outputBytes": 16 << 20})
    assert (large["stdout"], large["stderr"]) == (text * 100_000 + "\0" * 6_000_000, text + "\n")
    assert server.get(f"/r/{large['id']}/data").json["result"] == large
    assert server.get(f"/runs/{large['id']}").json["result"] == large
    assert server.result_of(small["id"]) == small

    file = server.data / "runs" / f"{large['id']}.json"
    file.write_bytes(file.read_bytes()[:-10])
    assert server.get(f"/r/{large['id']}/data").status == 404


def test_a_repeated_post_gets_the_first_run_and_its_caller_may_hang_up(serve):
    server, name = serve("--anonymous-per-hour", "2"), unique_name()
    code = take_name(name)["bash"] + "read line; echo $line $RANDOM"
    once = {"Idempotency-Key": "a"}
    first, again = (server.post(code, "bash", headers=once) for _ in range(2))
    assert (again.status, again.json["runId"]) == (202, first.json["runId"])
    body = json.dumps({"language": "bash", "code": code})
    with server.connect() as connection:
        head = f"POST /runs?wait=true HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: a\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: named(name))
    with server.watch(first.json["runId"]) as watcher:
        watcher.send("stdin", text="alive\n")
        result = watcher.rest()[-1]["result"]
    assert result["stdout"].startswith("alive ")
    assert server.run(code, "bash", headers={"Idempotency-Key": '"a"'}) == result
    assert server.post("echo other", "bash", headers=once).status == 422
    assert server.run(code, "bash", headers=once | {"X-Sandbin-Key": "other"})["id"] != result["id"]
    assert server.post("", "bash", headers={"Idempotency-Key": "b"}).status == 429
    assert server.post(code, "bash", headers=once).status == 202
    assert server.post("", headers={"Idempotency-Key": "x" * 256}).status == 400


def test_unknown_fields_are_accepted_and_named(server):
    fields = {"expected": "1", "timeout": 1, "stdn": "", "absent": None}
    warnings = [
        "The field 'expected' was ignored; it belongs in an item of cases.",
        "The field 'timeout' was ignored; use limits.wallClockMs.",
        "The field 'stdn' was ignored; did you mean stdin?",
    ]
    accepted, ended = (server.post("", query=query, **fields).json for query in ("", "?wait=true"))
    assert accepted["warnings"] == ended["warnings"] == ended["result"]["warnings"] == warnings
    with sandbin.Client(server.url) as client, client.attach(accepted["runId"]) as run:
        assert run.result().warnings == tuple(warnings)
    assert "warnings" not in server.post("", query="?wait=true", save=False, retry=False).text
    assert len(server.run("", **dict.fromkeys(map(str, range(5000)), 1))["warnings"]) == 11
