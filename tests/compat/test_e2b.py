"""E2B's protocol, through its newest Python SDKs."""

import asyncio
import gzip
import hashlib
import io
import random
import socket
import struct
import time
import urllib.error
import urllib.request

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox

import sandbin
from sandbin.api.compat.e2b.bodies import Multipart, gunzip
from tests.compat.e2b_setup import KEY, aim
from tests.support.evidence import eventually, named, unique_name
from tests.support.servers import Server


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """With two processes, a request may have to move while its body is still arriving."""
    flags = "--processes", "2", "--min-processes", "2"
    with Server(tmp_path_factory.mktemp("e2b"), *flags, env={"SANDBIN_TOKEN": KEY}) as server:
        yield server


@pytest.fixture
def create(own, monkeypatch):
    aim(monkeypatch, own)
    made = []

    def create(**options):
        made.append(Sandbox.create(**{"allow_internet_access": False, **options}))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def sandbox(create):
    return create()


def sleeper(sandbox):
    """Starts a process that the host can see, and returns its name."""
    name = unique_name()
    sandbox.commands.run(f"ln -s /bin/sleep {name}; ./{name} 99", background=True)
    eventually(lambda: named(name))
    return name


def test_commands(create):
    sandbox = create(envs={"A": "1"})
    said = []
    done = sandbox.commands.run(
        "echo $A$B $HOME; pwd; echo e >&2", envs={"B": "2"}, on_stderr=said.append
    )
    assert (done.stdout, said) == ("12 /home/user\n/home/user\n", ["e\n"])
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("printf 'a\\xffb'; exit 3")
    assert (failure.value.exit_code, failure.value.stdout) == (3, "a\ufffdb")
    with pytest.raises(e2b.InvalidArgumentException, match="cannot enter /absent"):
        sandbox.commands.run("true", cwd="/absent")
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    assert [it.pid for it in sandbox.commands.list()] == [cat.pid]
    assert sandbox.commands.run(f"cat /proc/{cat.pid}/comm").stdout in ("cat\n", "bash\n")
    cat.send_stdin("one ")
    sandbox.commands.stream_input(cat.pid, iter([b"two ", b"three"]))
    cat.close_stdin()
    assert cat.wait().stdout == "one two three"
    assert not sandbox.commands.kill(cat.pid)


def test_a_command_ends_at_its_timeout(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 99", timeout=1)
    eventually(lambda: not sandbox.commands.list())


def test_a_slow_reader_loses_no_output(sandbox):
    command = sandbox.commands.run("seq 4000000; touch done", background=True, timeout=0)
    assert not sandbox.commands.run("sleep 1; ls").stdout  # it waits for its reader
    assert command.wait().stdout == "".join(f"{n}\n" for n in range(1, 4_000_001))


def test_a_terminal(sandbox):
    terminal, shown = sandbox.pty.create(e2b.PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def test_files(sandbox):
    odd = 'a "b" é\\%41.txt'
    written = sandbox.files.write_files(
        [{"path": odd, "data": "1"}, {"path": "~/d/e", "data": b""}]
    )
    assert [it.path for it in written] == [f"/home/user/{odd}", "/home/user/d/e"]
    assert sandbox.files.read(odd) == "1"
    sandbox.files.write("d/e", "new", metadata={"by": "a=b"}, gzip=True)
    sandbox.commands.run("ln -s d/e link")
    info = sandbox.files.rename("d/e", "d/f")
    assert (info.size, info.owner, info.metadata) == (3, "user", {"by": "a=b"})
    assert sandbox.files.write("d/f", "").metadata is sandbox.files.get_info("d/f").metadata is None
    kinds = {it.name: it.type.value for it in sandbox.files.list("", depth=2)}
    assert kinds == {odd: "file", "d": "dir", "f": "file", "link": "symlink"}
    assert (sandbox.files.make_dir("x/y"), sandbox.files.make_dir("x")) == (True, False)
    sandbox.files.remove("d")
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.read("d/f")
    with pytest.raises(e2b.InvalidArgumentException, match="cannot be removed"):
        sandbox.files.remove("~")
    watch, events = sandbox.files.watch_dir("x", recursive=True), set()
    sandbox.files.write("x/y/z", "1")

    def has_seen():
        events.update((it.name, it.type.value) for it in watch.get_new_events())
        return events == {("y/z", "create"), ("y/z", "write")}

    eventually(has_seen)


@pytest.mark.parametrize("how", ["form", "stream", "gzip"])
def test_a_file_past_the_body_limit_is_streamed(sandbox, how):
    content = random.Random(1).randbytes(1 << 20) * 24
    sandbox.files.write(
        "big", content if how == "form" else io.BytesIO(content), gzip=how == "gzip"
    )
    assert sandbox.commands.run("md5sum < big").stdout[:32] == hashlib.md5(content).hexdigest()
    assert b"".join(sandbox.files.read("big", format="stream")) == content


async def test_forms_and_gzip_are_read_however_they_are_cut():
    async def cut(data, size):
        for start in range(0, len(data), size):
            yield data[start : start + size]

    files = {"a": b"\r\n--x\r\n-", "b": b"", "c": b"\r\n\r\n" * 9}
    part = b'--xy\r\nContent-Disposition: form-data; name="file"; filename="%b"\r\n\r\n%b\r\n'
    body = b"".join(part % (name.encode(), it) for name, it in files.items()) + b"--xy--\r\n"
    for size in range(1, 40):
        form, found = Multipart("a; boundary=xy", gunzip(cut(gzip.compress(body), size))), {}
        while name := await form.next_file():
            found[name] = b"".join([piece async for piece in form.content()])
        assert found == files
    with pytest.raises(sandbin.BadRequest, match="cut short"):
        _ = [piece async for piece in gunzip(cut(gzip.compress(body)[:-1], 9))]


def test_a_signed_address_gives_only_its_own_file(sandbox, own):
    sandbox.files.write("a", "A")
    with urllib.request.urlopen(
        url := sandbox.download_url("a", use_signature_expiration=99)
    ) as got:
        assert (got.read(), got.headers["Content-Disposition"]) == (b"A", "attachment")
    late = sandbox.download_url("a", use_signature_expiration=-9)
    for method, bad in (("GET", url.replace("path=a", "path=b")), ("GET", late), ("POST", url)):
        assert own.call(method, bad.removeprefix(own.url), b"").status == 401
    assert own.call("POST", sandbox.upload_url("a").removeprefix(own.url), b"B").status == 200
    assert sandbox.files.read("a") == "B"


def test_only_its_own_tenant_and_tokens_reach_a_sandbox(create, own, monkeypatch):
    theirs = create(metadata={"whose": "theirs"})
    with sandbin.Client(own.url, token=KEY) as client:
        token = client.workspaces.issue_token(tenant := unique_name().lower())
        assert own.get("/v2/sandboxes", {"X-API-KEY": "e2b_00"}).status == 401
        naming = {"E2b-Sandbox-Id": theirs.sandbox_id, "Content-Type": "application/json"}
        traffic = theirs.traffic_access_token
        for tokens in ({}, {"X-Access-Token": traffic}, {"E2B-Traffic-Access-Token": traffic}):
            for path in ("/execute", "/files?path=a", "/process.Process/List"):
                assert own.call("POST", path, {"code": "1"}, naming | tokens).status == 401
        with monkeypatch.context() as patch:
            aim(patch, own, token.replace("sbt_", "e2b_"))
            assert not Sandbox.list().next_items()
            assert not Sandbox.kill(theirs.sandbox_id)
            mine = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
            name = sleeper(mine)
            client.workspaces.revoke(tenant)
            assert not named(name)
            with pytest.raises(e2b.SandboxException, match="was not found"):
                mine.commands.run("true")
    assert theirs.is_running()


def test_a_sandbox_is_killed_at_its_timeout(sandbox, own):
    name, waiting = sleeper(sandbox), sandbox.commands.run("sleep 99", background=True)
    [sample] = sandbox.get_metrics()
    assert 0 < sample.mem_used < sample.mem_total
    sandbox.set_timeout(0)
    with pytest.raises(e2b.SandboxException, match="was killed"):
        waiting.wait()
    eventually(lambda: not named(name))
    assert not sandbox.is_running()
    path = f"/workspaces/e2b-{sandbox.sandbox_id}"
    eventually(lambda: own.get(path, {"Authorization": f"Bearer {KEY}"}).status == 404)


def test_a_pause_keeps_variables_unless_it_is_of_files_only(sandbox):
    sandbox.run_code("x = 1; open('f', 'w').write('kept')")
    name = sleeper(sandbox)
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    paused = Sandbox.list(e2b.SandboxQuery(state=[e2b.SandboxState.PAUSED])).next_items()
    assert [it.sandbox_id for it in paused] == [sandbox.sandbox_id]
    assert Sandbox.connect(sandbox.sandbox_id).run_code("x").text == "1"
    sandbox.pause(mode="filesystem")
    assert not named(name)
    assert sandbox.connect().run_code("x").error.name == "NameError"
    assert sandbox.files.read("f") == "kept"


def test_forks_snapshots_and_pages(create):
    source = create(metadata=(label := {"a b": unique_name()}), envs={"A": "1"})
    source.files.write("f", "old")
    snapshot = source.create_snapshot(name := unique_name())
    source.files.write("f", "new")
    [fork] = source.fork()
    with fork:
        restored = create(template=name, metadata=label)
        said = [it.commands.run("cat f; echo $A").stdout for it in (fork, restored)]
        assert said == ["new1\n", "old1\n"]
        pages = Sandbox.list(e2b.SandboxQuery(metadata=label), limit=2)
        listed = [[it.sandbox_id for it in pages.next_items()] for _ in range(2)]
        assert listed == [[restored.sandbox_id, fork.sandbox_id], [source.sandbox_id]]
    assert [it.names for it in source.list_snapshots().next_items()] == [[name]]
    with pytest.raises(e2b.TemplateException, match="name is ''"):
        Sandbox.delete_snapshot(":default")
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]


def test_sandboxes_outlast_the_server_as_paused_ones(serve, monkeypatch):
    aim(monkeypatch, first := serve(env={"SANDBIN_TOKEN": KEY}))
    (sandbox := Sandbox.create(allow_internet_access=False)).files.write("f", "kept")
    with sandbin.Client(first.url, token=KEY) as client:
        # A record as version 1 has it, of a sandbox whose time ran out meanwhile.
        old = {"version": 1, "secret": "s", "template": "base", "labels": {}, "network": {}}
        old |= {"startedAt": 1, "endAt": 2, "onTimeout": "kill"}
        client.workspaces.create(f"e2b-{OLD_ID}", metadata={"e2b": old})
        client.workspaces.create(f"e2b-{'a' * 32}", metadata={"e2b": old | {"secret": "t"}})
    first.process.terminate()
    first.process.wait(60)
    aim(monkeypatch, second := serve(env={"SANDBIN_TOKEN": KEY}))
    assert second.get("/health", {"E2b-Sandbox-Id": OLD_ID}).status == 401
    states = {it.sandbox_id: it.state.value for it in Sandbox.list().next_items()}
    assert states == {sandbox.sandbox_id: "paused", OLD_ID: "paused"}
    assert Sandbox.connect(sandbox.sandbox_id).files.read("f") == "kept"


OLD_ID = "gdyl7pd5orzr7pg57xqu3nbpmmojylwo"
SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        said = f"{size} {self.path} {self.headers['Host']} {self.headers['E2b-Traffic-Access-Token']}"
        self.send_response(200); self.end_headers(); self.wfile.write(said.encode())
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()"""


def test_ports(create, own):
    network = {"allow_public_traffic": False, "mask_request_host": "app:${PORT}"}
    sandbox = create(network=network, lifecycle={"on_timeout": "pause", "auto_resume": True})
    host = sandbox.get_host(8000)
    assert host == f"8000-{sandbox.sandbox_id}.localhost:{own.port}"
    allowed = {"Host": host, "E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    assert own.get("/healthz", {"Host": host}).status == 403
    assert own.get("/healthz", allowed).status == 502
    sandbox.files.write("server.py", SERVER)
    sandbox.commands.run("python3 server.py", background=True)
    eventually(lambda: own.call("POST", "/", b"", allowed).status == 200)
    sandbox.pause()
    assert (
        own.call("POST", "/runs", bytes(9 << 20), allowed).text == f"{9 << 20} /runs app:8000 None"
    )
    assert sandbox.is_running()


def reset_after(server, sent):
    with socket.create_connection(("127.0.0.1", server.port)) as visitor:
        visitor.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        visitor.sendall(sent.encode())
        time.sleep(0.005)


def test_visitors_who_hang_up_leave_nothing_behind(create, own):
    sandbox = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    host = sandbox.get_host(8000)
    sandbox.pause(keep_memory=False)
    reset_after(own, f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")
    eventually(lambda: sandbox.get_info().state.value == "running")
    sandbox.files.write("server.py", SERVER.replace("HTTPServer", "ThreadingHTTPServer"))
    sandbox.commands.run("python3 server.py 2> /dev/null", background=True)
    eventually(lambda: own.call("POST", "/", b"", {"Host": host}).status == 200)
    for _ in range(140):
        reset_after(own, f"POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 9\r\n\r\nab")
    eventually(lambda: own.call("POST", "/", b"", {"Host": host}).status == 200)


async def test_many_calls_about_files_wait_their_turn(own, monkeypatch):
    aim(monkeypatch, own)
    async with await AsyncSandbox.create(allow_internet_access=False) as sandbox:
        names = [f"f{number}" for number in range(100)]
        await asyncio.gather(*(sandbox.files.write(name, name) for name in names))
        assert await asyncio.gather(*map(sandbox.files.read, names)) == names


def test_network_rules_are_a_policy_or_are_refused(create, own):
    sandbox = create(network={"allow_out": ["a.example", "10.0.0.1/32"]})

    def policy():
        path = f"/workspaces/e2b-{sandbox.sandbox_id}/session"
        return own.get(path, {"Authorization": f"Bearer {KEY}"}).json["policy"]

    assert sorted(policy()) == ["10.0.0.1", "a.example"]
    sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
    assert policy() == "deny-all"
    sandbox.update_network({})
    assert policy() == "allow-all"
    for network, said in (
        ({"deny_out": ["a.example"]}, "denyOut has 'a.example'"),
        ({"deny_out": ["0.0.0.0/0"], "allow_out": ["10.0.0.0/8"]}, "range"),
        ({"allow_out": ["a.example"]}, "nothing is denied"),
        ({"dns_servers": ["10.0.0.1"]}, "dnsServers"),
    ):
        with pytest.raises(e2b.SandboxException, match=said):
            create(network=network, allow_internet_access=True)


@pytest.mark.needs("node")
def test_cells(sandbox):
    run = sandbox.run_code("import os; x = os.getenv('A'); print('a', 1); x", envs={"A": "b'"})
    assert (run.logs.stdout, run.text, run.execution_count) == (["a 1\n"], "b'", 1)
    assert sandbox.run_code("os.getenv('A'), os.getcwd()").text == "(None, '/home/user')"
    assert sandbox.run_code("1 / 0").error.value == "division by zero"
    assert "as they were" in sandbox.run_code("x = 2; os._exit(1)").error.value
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("x = 3\nwhile True: pass", timeout=1)
    assert sandbox.run_code("x").text == "b'"
    context = sandbox.create_code_context(cwd="new", language="javascript")
    code = "import path, { basename as b } from 'path'\nb(process.cwd()) + path.sep + process.env.A"
    assert sandbox.run_code(code, context=context, envs={"A": "1"}).text == "new/1"
    assert sandbox.run_code("echo $A", language="bash", envs={"A": "$ 1"}).logs.stdout == ["$ 1\n"]
    sandbox.remove_code_context(context)
    assert [it.id for it in sandbox.list_code_contexts()] == ["python", "javascript", "bash"]


CHARTS = """
import matplotlib.pyplot as plt, pandas as pd
_, (a, b, c, d) = plt.subplots(4)
a.plot([1, 2], [3, float("nan")], label="l"); a.set_xlabel("t (s)")
b.barh(["p", "q"], [5, 6]); c.pie([1, 3], labels=["r", "s"]); d.boxplot([[1, 2, 3, 4, 50]])
plt.show(); pd.DataFrame({"n": [1, 2]})"""


def test_figures_and_tables_come_as_data_too(sandbox):
    if sandbox.run_code("import matplotlib, pandas").error:
        pytest.skip("the system's Python lacks pandas or matplotlib")
    figure, table = sandbox.run_code(CHARTS).results
    line, bars, pie, boxes = figure.chart.elements
    assert figure.png and (line.x_unit, line.elements[0].points) == ("s", [(1, 3), (2, None)])
    assert [(it.label, it.value) for it in bars.elements] == [("p", 5), ("q", 6)]
    assert [(it.label, it.angle) for it in pie.elements] == [("r", 90), ("s", 270)]
    assert [(it.min, it.median, it.max, it.outliers) for it in boxes.elements] == [(1, 3, 4, [50])]
    assert (table.data, table.html[:4]) == ({"n": [1, 2]}, "<div")


async def test_the_async_sdk_streams(own, monkeypatch):
    aim(monkeypatch, own)
    async with await AsyncSandbox.create(allow_internet_access=False) as sandbox:
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("~", events.put_nowait)
        assert (await sandbox.run_code("open('f', 'w'); 1")).text == "1"
        assert (await events.get()).name == "f"
        await watch.stop()
