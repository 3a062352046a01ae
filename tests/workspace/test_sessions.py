import contextlib
import http.client
import signal
import time
from urllib.parse import urlsplit

import pytest
from websockets.sync.client import connect

import sandbin
from sandbin.workspace.versions.leases import Leases
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.support.servers import free_ports, read_until
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh, tree_of

# Answers HTTP with what it was asked, and a WebSocket's first message in capitals.
APP = r"""
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %b\r\n\r\n" % accept)
            size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
            text = bytes(byte ^ mask[n % 4] for n, byte in enumerate(self.rfile.read(size)))
            self.wfile.write(bytes([0x81, size]) + text.upper() + b"\x88\x00")
            self.close_connection = True
            return
        body = f"{self.command} {self.path} {self.headers['Cookie']} ".encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    do_POST = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Handler)
print("listening")
server.serve_forever()
"""


def fetch(url, body=None, **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", parts.port)) as connection:
        target = url.partition(parts.netloc)[2] or "/"
        connection.request(
            "POST" if body else "GET", target, body, {"Host": parts.netloc, **headers}
        )
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def test_a_session_keeps_its_processes_and_files_until_it_commits(either):
    name = unique_name()
    with either.open_session() as session:
        process = session.start_process(
            "bash", ["-c", take_name(name)["bash"] + "echo up; sleep 60; :"]
        )
        assert read_until(process.logs(), "\n") == "up\n"
        sh(session, "echo one > file; echo scratch > /tmp/file")
        assert sh(session, "cat file /tmp/file") == "one\nscratch\n"
        assert session.exec("sh", ["-c", "exit 3"]).exit_code == 3
        assert named(name) and session.info().processes == [process.id]
        assert either.entries() == []
    assert not named(name)
    assert process.wait().verdict == "killed"
    assert either.read("file") == b"one\n"
    assert (either.history()[0].kind, either.history()[0].source) == ("session", session.id)
    with pytest.raises(sandbin.NotFound, match="ended"):
        session.exec("true")


def test_a_discard_drops_all_since_the_last_checkpoint(either):
    session = either.open_session()
    sh(session, "touch kept")
    assert session.commit(keep_open=True) == 1
    sh(session, "touch dropped")
    session.discard()
    assert sh(either, "ls") == "kept\n"


def test_the_lease_refuses_every_other_change_with_its_details(either):
    session = either.open_session(timeout=600)
    for act in (
        lambda: either.run_command("true"),
        either.open_session,
        either.delete,
        lambda: either.write("a", ""),
        lambda: either.restore(0),
    ):
        with pytest.raises(sandbin.Conflict, match=f"session {session.id}.* until ") as refusal:
            act()
        assert refusal.value.reason == "busy"
        assert refusal.value.lease["expiresAt"] == session.info().expires_at
    assert either.info().lease == refusal.value.lease


def test_another_client_attaches_and_replays_logs(guarded, remote):
    workspace = remote.create(unique_name())
    session = workspace.open_session()
    process = session.start_process("sh", ["-c", "echo early; cat"], close_stdin=False)
    with sandbin.Client(guarded.url, token=TOKEN) as client:
        theirs = client.workspaces.get(workspace.name)
        with theirs.attach_session() as attached:
            same = theirs.command(attached.info().processes[0])
            same.send("late\n")
            same.close_stdin()
            assert "".join(chunk.text for chunk in same.logs()) == "early\nlate\n"
    assert process.wait().verdict == "ok"
    session.discard()  # which the other's `with` left open


@pytest.mark.parametrize(("on_expiry", "left"), [("commit", ["file"]), ("discard", [])])
def test_expiry_ends_it_as_its_opener_asked(workspace, on_expiry, left):
    session = workspace.open_session(60, on_expiry=on_expiry)
    sh(session, "touch file")
    session.extend(0.05)
    eventually(lambda: workspace.info().lease is None)
    assert list(tree_of(workspace)) == left


def test_extending_outlasts_the_first_timeout(workspace):
    session = workspace.open_session(1)
    assert session.extend("1m").expires_at == workspace.info().lease["expiresAt"]
    time.sleep(1.1)
    assert sh(session, "echo alive") == "alive\n"


def test_a_refused_commit_leaves_the_session_open(workspace):
    workspace.update(quota_bytes=1000)
    session = workspace.open_session()
    sh(session, "echo work > small; head -c 5000 /dev/zero > large")
    with pytest.raises(sandbin.Conflict, match="quota"):
        session.commit()
    sh(session, "rm large")
    assert session.commit() == 1


def test_a_commit_fails_if_the_session_does_not_hold_still(workspace, monkeypatch):
    session = workspace.open_session()
    sh(session, "echo work > f")
    with monkeypatch.context() as patch:
        patch.setattr("sandbin.engine.overlay._FREEZE_S", 0.05)
        patch.setattr("sandbin.engine.sandbox.cgroup.Cgroup.freeze", lambda *_: None)
        with pytest.raises(sandbin.Conflict, match="did not hold still"):
            session.commit()
    assert workspace.info().head == 0
    assert session.commit() == 1


def test_one_process_ends_without_its_neighbours(workspace):
    name, session = unique_name(), workspace.open_session(limits={"memory_bytes": "100M"})
    neighbour = session.start_process(
        "sh", ["-c", "trap 'exit 7' USR1; echo; while :; do sleep 0.02; done"]
    )
    next(neighbour.logs())
    script = f"({take_name(name)['bash']} sleep 60; :) & sleep 60"
    assert session.exec("bash", ["-c", script], timeout=0.3).verdict == "timeout"
    eventually(lambda: not named(name))
    assert session.exec("python3", ["-c", "b'x' * (300 << 20)"]).verdict == "memory_limit"
    neighbour.signal(signal.SIGUSR1)
    assert neighbour.wait().exit_code == 7


def test_a_guest_that_kills_all_it_can_leaves_the_session_usable(workspace):
    with workspace.open_session(limits={"pids": 20}) as session:
        victim = session.start_process("sh", ["-c", "echo; exec sleep 60"])
        next(victim.logs())
        session.exec("sh", ["-c", "touch before; kill -9 1; kill -STOP 1; kill -9 -1"])
        assert victim.wait().signal == "SIGKILL"
        flood = session.exec("sh", ["-c", "for n in $(seq 50); do sleep 1 & done; wait"])
        assert "fork" in flood.stderr
        eventually(lambda: session.exec("ls").stdout == "before\n")


def test_a_talkative_process_keeps_its_latest_output_and_lives(workspace):
    result = workspace.open_session().exec("seq", ["300000"], limits={"output_bytes": "64K"})
    assert (result.verdict, result.truncated) == ("ok", True)
    assert result.stdout.endswith("299999\n300000\n") and len(result.stdout) < 300_000


def test_a_terminal_has_a_size_job_control_and_ctrl_c(either):
    shell = either.open_session().start_process("bash", ["--norc"], terminal=(100, 30))
    logs = shell.logs()
    shell.send("tty; stty size\n")
    assert "/dev/pts/0" in read_until(logs, "30 100")
    shell.resize(50, 20)
    shell.send("stty size; sh -c 'echo a$((1 + 1)); exec sleep 60'\n")
    assert "20 50" in read_until(logs, "a2")
    shell.send("\x03")
    shell.send("exit $?\n")
    assert shell.wait().exit_code == 130


def test_a_declared_port_is_reached_only_through_its_address(either, guarded):
    either.update(ports=[3000])
    session = either.open_session()
    url = session.url(3000)
    assert fetch(f"{url}/")[0] == 502
    next(session.start_process("python3", ["-c", APP]).logs())
    status, said, headers = fetch(f"{url}/page?q=%2F", b"x" * 200_000, Cookie="own=1")
    assert (status, said) == (200, "POST /page?q=%2F own=1 " + "x" * 200_000)
    with connect(f"ws{url[4:]}/socket", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv() == "HELLO"

    origin, _, secret = url.rpartition("/")
    assert len(secret) == 32 and origin != guarded.url
    assert fetch(f"{origin}/")[0] == fetch(f"{origin}/{'0' * 32}/")[0] == 404
    cookie = headers["Set-Cookie"].partition(";")[0]
    assert fetch(f"{origin}/root.js", Cookie=cookie)[:2] == (200, "GET /root.js None ")
    assert fetch(f"{origin}/root.js", Cookie=cookie, Origin=guarded.url)[0] == 404
    assert guarded.get("/quota", {"Origin": origin}).status == 403
    with pytest.raises(sandbin.BadRequest, match="3001"):
        session.url(3001)
    session.discard()
    with pytest.raises(ConnectionRefusedError):
        fetch(url)


def test_with_a_wildcard_name_each_port_has_its_own_host(open_workspaces):
    [port] = free_ports(1)
    workspaces = open_workspaces(preview_url=f"http://*.preview.test:{port}", preview_port=port)
    workspace = workspaces.create("one", ports=[3000])
    session = workspace.open_session()
    next(session.start_process("python3", ["-c", APP]).logs())
    assert fetch((url := session.url(3000)) + "/root.js")[:2] == (200, "GET /root.js None ")
    assert fetch(f"http://{'0' * 32}.preview.test:{port}/")[0] == 404
    workspace.update(ports=[])
    assert fetch(url)[0] == 404


def test_what_sessions_leave_no_memory_for_is_refused_at_once(open_workspaces):
    workspaces = open_workspaces(workspace_memory_bytes="100M")
    limits = {"memory_bytes": "100M", "tmpfs_bytes": "95M"}
    session, other = workspaces.create("a").open_session(limits=limits), workspaces.create("b")
    assert "live sessions hold 100" in other.run_command("true").message
    sh(session, "head -c 92M /dev/zero > /dev/shm/large")
    with pytest.raises(sandbin.Conflict, match="workspace_memory_bytes"):
        other.open_session()
    sh(session, "rm /dev/shm/large")
    session.start_process("sleep", ["60"], limits={"output_bytes": "6M"})
    with pytest.raises(sandbin.Conflict, match="of output together"):
        session.start_process("sleep", ["60"], limits={"output_bytes": "6M"})
    session.discard()
    assert other.run_command("true").verdict == "ok"


def test_an_extension_that_waits_past_the_expiry_loses_nothing(workspace, monkeypatch):
    monkeypatch.setattr("sandbin.workspace.execution.session._GRACE_MS", 0)
    amend = Leases.amend
    session = workspace.open_session(timeout=3, on_expiry="discard")
    process = session.start_process("sh", ["-c", "read line; echo $line"], close_stdin=False)
    expires_s = session.info().expires_at / 1000

    def slowly(*arguments):
        eventually(lambda: time.time() > expires_s + 0.5)
        return amend(*arguments)

    monkeypatch.setattr(Leases, "amend", slowly)
    session.extend(60)
    process.send("alive\n")
    assert process.wait().stdout == "alive\n"
