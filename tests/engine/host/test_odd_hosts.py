"""Containment where the host is unusual, or the supervisor is not there to act."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sandbin
from tests.engine.starts import STARTS, every_start, serve_every_start, waiting_guest
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.support.servers import COMMAND
from tests.workspace.looks import tree_of


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    with serve_every_start(
        tmp_path_factory.mktemp("odd"), env={"SANDBIN_TOKEN": "t" * 20}
    ) as server:
        yield server


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.needs("root")
@pytest.mark.parametrize("depth", [1, 3])
def test_a_guest_is_never_the_hosts_root(tmp_path, depth):
    nested = ["unshare", "--map-root-user"] * depth
    done = subprocess.run(
        [*nested, *COMMAND, "run", "-l", "bash", "-e", "echo ran"],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert "leave the host's root" in done.stderr
    served = subprocess.run(
        [*nested, *COMMAND, "serve", "--port", "0"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=60,
    )
    assert "would make guests the host's root" in served.stderr


@every_start
def test_the_kernels_settings_are_read_only(starts, start):
    with waiting_guest(starts, start) as pid:
        mounts = [line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()]
    read_only = {mount[1] for mount in mounts if mount[3].startswith("ro")}
    paths = (f"/proc/{name}" for name in ("sys", "sysrq-trigger", "irq", "bus", "fs"))
    assert [path for path in paths if os.path.exists(path) and path not in read_only] == []


@every_start
def test_the_time_limit_holds_while_the_supervisor_is_stopped(starts, start):
    name, (language, fields) = unique_name(), STARTS[start]
    code = take_name(name)["python"] + "import time; time.sleep(600)"
    if start == "compiler":  # whose limits only the operator sets, or a peer's field
        body = {"language": language, "code": code, "compile_timeout": 2}
        connection = starts.connect()
        connection.sendall(_post("/run_code", body))
    else:
        connection, run_id = (
            None,
            starts.submit(code, language, **fields, limits={"wallClockMs": 2000}),
        )
    eventually(lambda: named(name))
    with stopped(starts.process.pid):
        eventually(lambda: not named(name))
    if connection:
        with connection:
            assert b"TimeLimitExceeded" in connection.recv(1 << 16)
    else:
        result = starts.result_of(run_id)
        assert (result["verdict"], result["reason"]) == ("timeout", "wall_clock")


def _post(path, body):
    data = json.dumps(body)
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()


@pytest.mark.parametrize("limited", ["session", "process"])
def test_a_sessions_time_limits_hold_likewise_and_its_work_is_kept(starts, limited):
    name = unique_name()
    with sandbin.Client(starts.url, token="t" * 20) as client:
        workspace = client.workspaces.create(name)
        session = workspace.open_session(
            timeout=3 if limited == "session" else 600, on_expiry="commit"
        )
        script = f"touch kept; {take_name(name)['bash']} sleep 600; :"
        process = session.start_process(
            "bash", ["-c", script], timeout=2 if limited == "process" else 600
        )
        eventually(lambda: named(name))
        with stopped(starts.process.pid):
            eventually(lambda: not named(name))
        if limited == "process":
            assert process.wait().verdict == "timeout"
            session.commit()
        eventually(lambda: "kept" in tree_of(workspace))


@pytest.mark.parametrize(
    ("call", "refusal"),
    [
        ("libc.prctl(22, 2, 0, 0, 0)", errno.EINVAL),  # PR_SET_SECCOMP, which would be EFAULT
        ("libc.prctl(33, 0, 0, 0, 0)", errno.EINVAL),  # PR_MCE_KILL
        ("libc.setsockopt(tcp, 6, 31, b'tls', 3)", errno.ENOPROTOOPT),  # TCP_ULP
        ("libc.setsockopt(tcp, 6, 13, b'reno', 4)", errno.ENOPROTOOPT),  # TCP_CONGESTION
        ("libc.setsockopt(tcp, 1, 26, b'', 0)", errno.ENOPROTOOPT),  # SO_ATTACH_FILTER
        ("libc.setsockopt(tcp, 1, 51, b'', 0)", errno.ENOPROTOOPT),  # SO_ATTACH_REUSEPORT_CBPF
        ("libc.setsockopt(tcp, 0, 64, b'', 0)", errno.ENOPROTOOPT),  # iptables
        (
            "libc.setsockopt(tcp, 0, 1 << 16 | 2, b'', 0)",
            errno.ENOPROTOOPT,
        ),  # like SO_REUSEADDR, if added up
        ("libc.ioctl(tcp, 0x894c, 0)", errno.ENOTTY),  # SIOCGSKNS
        (
            "libc.ioctl(os.open('.', 0), 2, ctypes.create_string_buffer(8))",
            errno.ENOTTY,
        ),  # FIGETBSZ
    ],
)
def test_only_ordinary_options_and_requests_reach_the_kernel(runner, call, refusal):
    code = (
        "import ctypes, os, socket; libc = ctypes.CDLL(None, use_errno=True)\n"
        f"tcp = socket.socket().detach(); print({call}, ctypes.get_errno())"
    )
    assert runner.run("python", code).stdout == f"-1 {refusal}\n"


ORDINARY = """
import asyncio, ctypes, fcntl, os, pty, socket, termios, tty
async def main():
    server = await asyncio.start_server(lambda _, out: out.close(), 'localhost', 0, reuse_port=True)
    _, out = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
    for level, name in (1, 'SO_KEEPALIVE'), (6, 'TCP_KEEPIDLE'), (6, 'TCP_USER_TIMEOUT'), (1, 'SO_SNDBUF'):
        out.get_extra_info('socket').setsockopt(level, getattr(socket, name), 1)
asyncio.run(main())
_, terminal = pty.openpty()
tty.setraw(terminal); termios.tcdrain(terminal); os.get_terminal_size(terminal)
print(ctypes.CDLL(None).prctl(15, b'named'), open('/proc/self/comm').read(), socket.if_nametoindex('lo'))
"""


def test_what_ordinary_programs_ask_is_allowed(runner):
    result = runner.run("python", ORDINARY)
    assert (result.stdout.split(), result.stderr) == (["0", "named", "1"], "")


def test_a_variable_that_is_not_ascii_works_in_an_ascii_locale(tmp_path):
    (tmp_path / "c.toml").write_text('[languages.bash]\nenv.WORD = "é"', encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        "-m",
        "sandbin",
        "run",
        "--config",
        "c.toml",
        "-l",
        "bash",
        "-e",
        "echo $WORD",
    ]
    done = subprocess.run(
        command,
        env=os.environ | ascii_only,
        cwd=tmp_path,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.stdout == "é\n".encode(), done.stderr
