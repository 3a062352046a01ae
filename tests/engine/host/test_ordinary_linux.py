"""What programs take for granted on Linux, and the stdin that judges give them."""

import os
import subprocess
from pathlib import Path

import pytest

import sandbin
from sandbin.engine.host import processors
from tests.engine.starts import STARTS, launch, serve_every_start
from tests.support.evidence import eventually

QUEUE = """
#include <mqueue.h>
#include <stdio.h>
int main(void) {
    char text[8192] = "";
    mqd_t queue = mq_open("/q", O_CREAT | O_EXCL | O_RDWR, 0600, NULL);
    printf("%d ", mq_send(queue, "pear", 4, 0));
    mq_receive(queue, text, sizeof text, NULL);
    puts(text);
}"""
PROGRAMS = {
    "interfaces": ("python", "import socket; print(socket.if_nameindex())", "[(1, 'lo')]\n"),
    "a terminal": (
        "python",
        "import os; a, b = os.openpty(); os.write(b, b'knock'); print(os.read(a, 9), os.isatty(b))",
        "b'knock' True\n",
    ),
    "a controlling terminal": (
        "python",
        "import os, pty\npid, fd = pty.fork()\nif pid: print(os.read(fd, 9))\nelse: os.write(os.open('/dev/tty', 1), b'hi')",
        "b'hi'\n",
    ),
    "/var/tmp": ("bash", "echo a > /var/tmp/f; ls /tmp /var/tmp", "/tmp:\n\n/var/tmp:\nf\n"),
    "sync": ("bash", ": > f; sync -f f && sync && echo flushed", "flushed\n"),
    "lscpu": ("bash", "lscpu | grep -c ^Architecture", "1\n"),
    "python by its usual names": ("bash", "python -c 'print(1)'; python3 -c 'print(2)'", "1\n2\n"),
    "a message queue": pytest.param("c", QUEUE, "0 pear\n", marks=pytest.mark.needs("c")),
    "node's interfaces": pytest.param(
        "node",
        "console.log(Object.keys(require('os').networkInterfaces()))",
        "[ 'lo' ]\n",
        marks=pytest.mark.needs("node"),
    ),
}


@pytest.mark.parametrize(("language", "code", "stdout"), PROGRAMS.values(), ids=list(PROGRAMS))
def test_a_run_has(runner, language, code, stdout):
    for _ in range(2):  # the first leaves nothing for the second
        result = runner.run(language, code)
        assert (result.stdout, result.stderr) == (stdout, "")


def test_a_run_takes_few_of_the_hosts_terminals(runner):
    code = (
        "import os\nfor n in range(99):\n    try: os.openpty()\n    except OSError: break\nprint(n)"
    )
    assert runner.run("python", code).stdout == "8\n"


def test_a_pool_on_a_large_host_keeps_within_the_limits(monkeypatch):
    monkeypatch.setattr(processors, "host_processors", lambda: list(range(64)))
    code = "import multiprocessing as m, os\nwith m.Pool() as p: print(os.cpu_count(), sum(p.map(abs, range(9))))"
    with sandbin.Runner(limits={"wall_clock_ms": "1m"}) as runner:
        assert runner.run("python", code).stdout == "4 36\n"
        assert runner.run("python", code, limits={"cpu_percent": 1200}).stdout == "12 36\n"
        assert runner.run("python", code, limits={"cpu_percent": 6400}).stdout == "16 36\n"
        assert (
            runner.run("bash", "getconf _NPROCESSORS_ONLN; echo $PYTHON_CPU_COUNT").stdout
            == "4\n4\n"
        )


def test_bash_finds_the_configured_python(tmp_path):
    tmp_path.chmod(0o755)
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "a b"], check=True
    )
    os.remove(tmp_path / "a b/bin/python")
    with sandbin.Runner(python=tmp_path / "a b/bin/python3") as runner:
        result = runner.run(
            "bash", "for p in python python3; do $p -c 'import sys; print(sys.prefix)'; done"
        )
    assert result.stdout == f"{tmp_path}/a b\n" * 2


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_every_start(tmp_path_factory.mktemp("stdin")) as server:
        yield server


@pytest.mark.parametrize("start", ["forked", "parked", "executed"])
def test_whole_stdin_is_a_file_that_the_guest_cannot_change(server, start):
    code = """import contextlib, os, time
with contextlib.suppress(OSError): os.fchmod(0, 0o666)
for spoil in (lambda f: os.write(f, b'spoiled'), lambda f: os.ftruncate(f, 1 << 30), lambda f: os.ftruncate(f, 0)):
    with contextlib.suppress(OSError): spoil(0)
    with contextlib.suppress(OSError): spoil(os.open('/dev/stdin', os.O_RDWR))
open('tried', 'w'); time.sleep(60)"""
    run_id, pid = launch(server, start, code, stdin="kept", closeStdin=True)
    eventually(Path(f"/proc/{pid}/root/work/tried").exists)
    stdin = Path(f"/proc/{pid}/fd/0")
    assert (stdin.is_file(), stdin.read_text()) == (True, "kept")
    server.call("DELETE", f"/runs/{run_id}")


@pytest.mark.parametrize("start", ["forked", "parked", "executed"])
def test_stdin_that_stays_open_is_a_pipe(server, start):
    language, fields = STARTS[start]
    run_id = server.submit(
        "import sys; print(sys.stdin.seekable(), input(), input())", language, stdin="a\n", **fields
    )
    with server.watch(run_id) as watcher:
        watcher.send("stdin", text="b\n")
        assert watcher.rest()[-1]["result"]["stdout"] == "False a b\n"


def test_whole_stdin_starts_warm_and_is_not_the_guests_memory(runner):
    code = "import os; print(os.fstat(0).st_size, sum(map(len, iter(lambda: os.read(0, 1 << 16), b''))))"
    options = {"stdin": "x" * (48 << 20), "limits": {"memory_bytes": "32M"}}
    results = []
    eventually(
        lambda: (
            results.append(runner.run("python", code, **options)) or results[-1].start == "forked"
        )
    )
    assert {result.stdout for result in results} == {f"{48 << 20} {48 << 20}\n"}


def test_an_operators_own_hook_gets_whole_stdin_through_its_pipe():
    hook = 'printf . >&3; head -c1 <&3 >/dev/null; exec 3>&-; exec bash "$0"'
    own = {"like": "bash", "warm": "park", "run": ["{program}", "-c", hook, "{source}"]}
    with sandbin.Runner(languages={"own": own}) as runner:
        assert runner.run("own", "cat; ls /proc/self/fd", stdin="a\n").stdout == "a\n0\n1\n2\n3\n"
