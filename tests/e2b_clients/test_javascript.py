"""E2B's JavaScript SDKs, which are sandbin's TypeScript API."""

import re
import shutil

import pytest

from tests.e2b_clients.installed import (
    NODE_MODULES,
    ROOT,
    SCRIPTS,
    needs_clients,
    needs_own_network,
)

pytestmark = [needs_own_network, needs_clients("js"), pytest.mark.needs("node-newest")]


@pytest.fixture
def node(tmp_path):
    """Returns the command for a program, which is saved where its imports are found."""
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)

    def command(name, code):
        (tmp_path / name).write_text(code)
        return shutil.which("node-newest"), tmp_path / name

    return command


@pytest.fixture
def see(clients, node):
    command = node("sdk.mjs", (SCRIPTS / "sdk.mjs").read_text())
    return lambda part: clients.report(*command, part)


def test_the_manuals_example(clients, node):
    page = (ROOT / "docs" / "typescript.md").read_text()
    [code] = re.findall(r"^```ts\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    expected = re.findall(r"// prints: (.*)", code)
    assert expected
    assert clients.output(*node("example.mts", code)).splitlines() == expected


def test_commands(see):
    assert see("commands") == {
        "whileRunning": "ready 1\n",
        "listed": True,
        "done": [0, "ready 1\ngot é\n", "bye\n"],
        "failure": ["CommandExitError", 3],
        "late": "TimeoutError",
        "killed": [True, False],
    }


def test_a_terminal(see):
    assert see("terminal") == {"sizes": ["24 80", "30 100"], "exitCode": 7}


def test_files(see):
    assert see("files") == {
        "size": 20_000_000,
        "sameInTheGuest": True,
        "sameWhenRead": True,
        "listed": [["/home/user/d/b.txt", "file"], ["/home/user/d/e", "dir"]],
        "text": "é",
        "absent": "FileNotFoundError",
        "watched": ["create new", "write new", "remove new"],
    }


def test_cells(see):
    assert see("cells") == {
        "streamed": ["set\n"],
        "value": "42",
        "error": "ZeroDivisionError",
        "figure": ["PNG", "line", "Squares"],
        "inAnotherContext": "NameError",
        "javascript": "3",
    }


def test_pause_connect_and_kill(see):
    assert see("lifecycle") == {
        "paused": ["paused"],
        "kept": ["a file", "41"],
        "running": [True, False],
        "afterKill": "SandboxNotFoundError",
        "wrongKey": "AuthenticationError",
    }
