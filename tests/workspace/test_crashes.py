"""A process that dies, stalls or stops, while others share its stores."""

import functools
import signal
import subprocess
import sys

import pytest

import sandbin
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh, tree_of


@pytest.fixture
def busy_server(serve):
    """Starts a server with one commit made, and a command that has changed a file and waits."""
    clients = []

    def start(*flags, name="guest"):
        server = serve(*flags, env={"SANDBIN_TOKEN": TOKEN})
        clients.append(client := sandbin.Client(server.url, token=TOKEN, max_wait_s=0))
        (workspace := client.workspaces.create("one")).write("file", "whole")
        script = take_name(name)["bash"] + "echo half > file; echo; read line"
        command = workspace.run_command("bash", ["-c", script], detached=True, close_stdin=False)
        next(command.logs())
        return server, client.workspaces, command

    yield start
    for client in clients:
        client.close()


@pytest.mark.one_machine
@pytest.mark.one_process
def test_sigkill_leaves_the_last_commit_and_frees_the_lease_at_once(busy_server, open_workspaces):
    server, _, command = busy_server("--lease-ms", "1h", name=(name := unique_name()))
    workspace = open_workspaces().get("one")
    waiting = workspace.run_command("cat", ["file"], detached=True)
    assert workspace.info().lease["pid"] == server.process.pid
    server.process.kill()
    assert waiting.wait().stdout == "whole"
    lost = workspace.command(command.id).wait()
    assert (lost.verdict, lost.reason, lost.commit) == ("killed", "worker_lost", None)
    eventually(lambda: not named(name))


@pytest.mark.one_machine
@pytest.mark.one_process
def test_a_stalled_process_loses_its_lease_and_cannot_commit(busy_server, open_workspaces):
    server, _, command = busy_server("--lease-ms", "1500")
    workspace = open_workspaces().get("one")
    database = workspace._inner._channel._operations.service.stores.made.database
    renewed = functools.partial(database.rows, "SELECT max(alive_until) FROM holders")
    before = renewed()
    eventually(lambda: renewed() != before)  # so that it is not stopped inside a transaction
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert sh(workspace, "cat file; echo successor > file") == "whole"
    finally:
        server.process.send_signal(signal.SIGCONT)
    command.send("\n")
    result = command.wait()
    assert result.verdict == "commit_failed" and "lease" in result.message
    assert workspace.read("file") == b"successor\n"


@pytest.mark.one_machine
def test_sigterm_commits_commands_and_sessions(busy_server, open_workspaces):
    server, workspaces, command = busy_server("--grace-ms", "100")
    for ending in ("commit", "discard"):
        sh(
            workspaces.create(ending).open_session(
                on_expiry=ending, limits={"memory_bytes": "64M"}
            ),
            "touch file",
        )
    server.process.terminate()
    assert server.process.wait(30) == 0
    after = open_workspaces()
    assert after.get("one").command(command.id).wait().reason == "shutdown"
    assert after.get("one").read("file") == b"half\n"
    assert [list(tree_of(after.get(name))) for name in ("commit", "discard")] == [["file"], []]


def test_a_program_that_exits_without_closing_commits_and_says_nothing(open_workspaces, tmp_path):
    code = """
import asyncio, sandbin
workspaces = sandbin.Workspaces("data")
workspaces.create("session").open_session().exec("touch", ["file"])
next(workspaces.create("command").run_command("sh", ["-c", "touch file; echo; sleep 60"], detached=True).logs())
async def impatient():
    workspace = await sandbin.AsyncWorkspaces("data").create("timed-out")
    await asyncio.wait([task := asyncio.create_task(workspace.run_command("sleep", ["60"]))], timeout=0.3)
    task.cancel()
asyncio.run(impatient())
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    after = open_workspaces()
    assert [list(tree_of(after.get(name))) for name in ("session", "command")] == [["file"]] * 2
    assert after.get("command").commands()[0].result.commit == 1


def test_work_that_starts_while_the_interpreter_exits_still_runs(open_workspaces, tmp_path):
    code = """
import atexit, sandbin
workspace, runner = sandbin.Workspaces("data").create("late"), sandbin.Runner()
workspace.run_command("true")
atexit.register(workspace.run_command, "touch", ["file"])
atexit.register(lambda: print(runner.run("c", "int main() { return 7; }").exit_code))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", b"7\n")
    assert list(tree_of(open_workspaces().get("late"))) == ["file"]
