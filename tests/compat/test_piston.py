"""Through piston-client from npm, and by hand for what that client cannot send."""

import contextlib
import json
import subprocess

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sandbin.api.compat.piston.versions import satisfies
from tests.support.evidence import eventually

SCRIPT = """
import piston from 'piston-client';
const client = piston({ server: process.argv[2] });
console.log(JSON.stringify([
  await client.runtimes(),
  await client.execute('python', 'import sys; print(sys.argv[1:], repr(sys.stdin.read()))', { stdin: 'in' }),
  await client.execute({ language: 'javascript', args: [], files: [
    { name: 'app.js', content: 'console.log(require("./b"), require("path").basename(__filename)); process.exit(3)' },
    { name: 'b.js', content: Buffer.from('module.exports = 7').toString('hex'), encoding: 'hex' }] }),
  await client.execute('c++', 'int main(int n, char **) { return n; }', { compileTimeout: 30000 }),
  await client.execute('c', 'nope'),
  await client.execute('bash', 'echo out; sleep 0.1; echo err >&2; sleep 9', { runTimeout: 900 }),
  await client.execute('cobol', '', { version: '1' }),
]));
"""


@pytest.mark.needs("npm", "node", "cpp")
def test_its_client(full_server, tmp_path):
    install = [
        "npm",
        "install",
        "--silent",
        "--ignore-scripts",
        "--no-audit",
        "--prefix",
        ".",
        "piston-client@1.0.2",
    ]
    subprocess.run(install, cwd=tmp_path, check=True)
    (tmp_path / "try.mjs").write_text(SCRIPT)
    said = subprocess.check_output(["node", "try.mjs", full_server.url], cwd=tmp_path)
    runtimes, python, node, cpp, broken, slow, unknown = json.loads(said)
    assert {"python", "javascript", "c++"} <= {runtime["language"] for runtime in runtimes}
    assert (python["language"], python["version"], "compile" in python) == (
        "python",
        runtimes[0]["version"],
        False,
    )
    assert (python["run"]["output"], python["run"]["code"], python["run"]["status"]) == (
        "['1', '2', '3'] 'in\\n'\n",
        0,
        None,
    )
    assert (node["run"]["stdout"], node["run"]["code"], node["run"]["status"]) == (
        "7 app.js\n",
        3,
        "RE",
    )
    assert (cpp["compile"]["code"], cpp["run"]["code"]) == (0, 4)
    assert (broken["run"], broken["run"]["code"], "error" in broken["run"]["stderr"]) == (
        broken["compile"],
        1,
        True,
    )
    assert [slow["run"][key] for key in ("output", "code", "signal", "status")] == [
        "out\nerr\n",
        None,
        "SIGKILL",
        "TO",
    ]
    assert unknown == {"message": "cobol-1 runtime is unknown"}


def job(code, language="bash", **fields):
    return {"language": language, "version": "*", "files": [{"content": code}], **fields}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"version": None}, "version is required as a string"),
        ({"version": "1.0.0"}, "bash-1.0.0 runtime is unknown; use version"),
        ({"files": []}, "at least one utf8"),
        ({"files": [{}]}, "files[0].content is required"),
        ({"files": [{"name": "../a", "content": ""}]}, "files[0].name"),
        ({"run_timeout": 1e9}, "run_timeout is"),
        ({"run_memory_limit": "1"}, "run_memory_limit is '1'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(full_server, fields, said):
    reply = full_server.call("POST", "/api/v2/execute", job("") | fields)
    assert (reply.status, said in reply.json["message"]) == (400, True)


def test_version_ranges():
    fitting = [
        "*",
        "x",
        "3",
        "3.x",
        "3.11",
        "3.11.2",
        "v3.11.2",
        "^3.10.0",
        "~3.11.1",
        ">=3.8 <4",
        "2 || 3",
        "3.1 - 3.11",
    ]
    others = ["3.1", "3.11.3", "^3.12", "~3.10.0", ">3", "<3.11", "latest", "", "3.11.2.1"]
    assert [text for text in fitting + others if satisfies("3.11.2", text)] == fitting


def test_it_shares_the_quota_takes_keys_and_may_ignore_versions(serve):
    server = serve("--anonymous-per-hour", "1", "--piston-any-version")
    key = {"Authorization": server.call("POST", "/keys").json["key"]}
    statuses = [
        server.call("POST", "/api/v2/execute", job("", version="0.1"), h).status
        for h in ({}, {}, key)
    ]
    assert (statuses, server.post("").status) == ([200, 429, 200], 429)


def test_hanging_up_cancels_the_run(serve):
    server, body = serve(), json.dumps(job("sleep 60", run_timeout=60_000))
    with server.connect() as connection:
        connection.sendall(
            f"POST /api/v2/execute HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        eventually(lambda: server.get("/metrics/data").json["queue"]["running"])
    eventually(lambda: server.get("/metrics/data").json["finished"]["byVerdict"] == {"killed": 1})


def converse(server, *opening, replies=()):
    """Sends a reply after each piece of output. Returns the messages and the close code."""
    seen, replies = [], list(replies)
    with connect(f"ws://127.0.0.1:{server.port}/api/v2/connect", proxy=None) as socket:
        with contextlib.suppress(ConnectionClosed):
            for message in opening:
                socket.send(json.dumps(message))
            while True:
                seen.append(json.loads(socket.recv(60)))
                if seen[-1]["type"] == "data" and replies:
                    socket.send(json.dumps(replies.pop(0)))
        return seen, socket.protocol.close_rcvd.code


@pytest.mark.needs("c")
def test_an_interactive_job_with_input_and_a_signal(serve):
    code = "#include <stdio.h>\n#include <unistd.h>\nint main(void) { putchar('?'); putchar(getchar()); pause(); }"
    replies = [
        {"type": "data", "stream": "stdin", "data": "x"},
        {"type": "signal", "signal": "SIGUSR1"},
    ]
    seen, close_code = converse(serve(), job(code, "c", type="init"), replies=replies)
    assert [tuple(message.values()) for message in seen[1:]] == [
        ("stage", "compile"),
        ("exit", "compile", 0, None),
        ("stage", "run"),
        ("data", "stdout", "?"),
        ("data", "stdout", "x"),
        ("exit", "run", None, "SIGUSR1"),
    ]
    assert (seen[0]["type"], seen[0]["language"], close_code) == ("runtime", "c", 4999)


INIT = job("read", type="init")


@pytest.mark.parametrize(
    ("messages", "close_code"),
    [
        ([INIT, INIT], 4000),
        ([], 4001),
        ([INIT | {"language": "cobol"}], 4002),
        ([{"type": "signal"}], 4003),
        ([INIT, {"type": "data", "stream": "stdout"}], 4004),
        ([INIT, {"type": "signal", "signal": "SIGNOPE"}], 4005),
    ],
)
def test_its_close_codes(full_server, messages, close_code):
    assert converse(full_server, *messages)[1] == close_code
    eventually(lambda: not full_server.get("/metrics/data").json["queue"]["running"])
