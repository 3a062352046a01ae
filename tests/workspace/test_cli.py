import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios

import pytest

import sandbin
from tests.support.evidence import eventually, unique_name
from tests.support.servers import COMMAND


def cli(env, *words, stdin=b"", status=0):
    done = subprocess.run(
        [*COMMAND, "workspace", *words], env=env, input=stdin, capture_output=True
    )
    assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr
    return done


def test_create_write_run_and_look(door, tmp_path):
    env, name = door[0], unique_name()
    cli(
        env, "create", name, "--policy", "npm,*.example.com", "--ports", "3000", "--metadata", "a=1"
    )
    cli(env, "write", name, "tool", "--mode", "755", stdin=b'#!/bin/sh\ntee "$1"; exit 3\n')
    done = cli(
        env, "run", name, "--timeout", "1m", "--", "./tool", "e\x1b[2J", stdin=b"\xff\0", status=3
    )
    assert done.stdout == b"\xff\0" and b"[commit 2]" in done.stderr
    assert cli(env, "ls", name).stdout.split()[2::3] == [rb"e\x1b[2J", b"tool"]
    assert cli(env, "cat", name, "e\x1b[2J").stdout == b"\xff\0"
    assert b"+#!/bin/sh\n" in cli(env, "diff", name, "0", "1").stdout
    [record] = json.loads(cli(env, "commands", name, "--json").stdout)
    assert (record["policy"], record["result"]["exitCode"]) == (["npm", "*.example.com"], 3)
    assert b"there is no workspace" in cli(env, "run", "none", "--", "true", status=1).stderr


def test_a_workspace_without_a_name_is_given_one(door):
    env, workspaces = door
    (first := workspaces.create()).write("f", "text")
    second = cli(env, "create", "--metadata", "a=1").stdout.decode().strip()
    assert workspaces.get(first.name).read("f") == b"text"
    assert (workspaces.get(second).info().metadata, second != first.name) == ({"a": "1"}, True)
    with pytest.raises(sandbin.BadRequest, match="name"):
        workspaces.create("")


@pytest.mark.parametrize("door", ["remote"], indirect=True)
def test_the_other_actions(door, tmp_path):
    (env, workspaces), name, fork = door, unique_name(), unique_name()
    (tmp_path / "file").write_text("text")
    cli(env, "create", name, "--", "touch", "from-setup")
    cli(env, "upload", name, tmp_path, "in")
    cli(env, "fork", name, fork)
    cli(env, "rm", fork, "in")
    cli(env, "restore", fork, "2")
    assert cli(env, "history", fork).stdout.split()[3] == b"restore"
    cli(env, "session", "open", fork, "--timeout", "60")
    process = cli(env, "exec", fork, "--detach", "--", "cp", "-v", "in/file", "copy").stdout.strip()
    assert b"'copy'" in cli(env, "logs", fork, process).stdout
    cli(env, "session", "commit", fork)
    cli(env, "download", fork, "/", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["copy", "from-setup", "in"]
    assert b"42" in cli(env, "attach", fork, stdin=b"echo $((6 * 7))\n").stdout
    token = cli(env, "tenant", "issue", name).stdout.strip()
    assert cli(env | {"SANDBIN_TOKEN": token}, "list").stdout == b""
    cli(env, "delete", name)
    assert name not in [info.name for info in workspaces.list()]


def test_attach_is_a_real_terminal_that_resizes_and_commits(door):
    (env, workspaces), (near, far) = door, pty.openpty()
    workspace, screen = workspaces.create(unique_name(), quota_bytes=100), bytearray()

    def resize(columns, rows):
        fcntl.ioctl(near, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(near, 65536))
        return text in screen

    resize(100, 30)
    os.set_blocking(near, False)
    before = termios.tcgetattr(far)
    command = ["setsid", "--ctty", *COMMAND, "workspace", "attach", workspace.name]
    with subprocess.Popen(command, env=env, stdin=far, stdout=far, stderr=far) as attached:
        try:
            eventually(lambda: shows(b"$ "))
            os.write(
                near,
                b"stty size | tee size; sh -c 'trap \"stty size\" WINCH; echo a$((1 + 1)); while :; do sleep 0.05; done'\r",
            )
            eventually(lambda: shows(b"a2"))
            resize(70, 20)
            eventually(lambda: shows(b"20 70"))
            os.write(near, b"\x03")
            eventually(lambda: shows(b"^C") and screen.endswith(b"$ "))
            os.write(near, b"seq 99 > large; exit 5\r")
            eventually(lambda: shows(b"make room") and screen.endswith(b"$ "))
            os.write(near, b"rm large; exit\r")
            assert attached.wait(30) == 5
        finally:
            attached.kill()
    assert termios.tcgetattr(far) == before
    assert workspace.read("size") == b"30 100\n"
    os.close(near)
    os.close(far)
