import asyncio
import errno
import os
import signal
import subprocess
import sys

import pytest

import sandbin
from tests.support.evidence import eventually, named, status, take_name, unique_name
from tests.support.servers import FEW_LANGUAGES, Relay, read_until
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh, tree_of


def test_a_command_gets_its_arguments_folder_variables_and_input(either):
    either.write("sub/file", "")
    script = 'pwd; ls; echo "$1" $GREETING; od -An -tx1'
    result = either.run_command(
        "sh", ["-c", script, "sh", "$HOME; *"], "sub", {"GREETING": "hé"}, stdin=b"\xff"
    )
    assert result.stdout == "/work/sub\nfile\n$HOME; * hé\n ff\n"
    assert (result.commit, sh(either, "pwd")) == (1, "/work\n")


@pytest.mark.parametrize(
    ("ending", "options", "verdict"),
    [
        ("exit 3", {}, "error"),
        ("kill -9 $$", {}, "error"),
        ("sleep 60", {"timeout": 1}, "timeout"),
        ("yes", {"limits": {"output_bytes": 1000}}, "output_limit"),
        ("python3 -c 'b\"x\" * (300 << 20)'", {"limits": {"memory_bytes": "64M"}}, "memory_limit"),
    ],
)
def test_every_ending_commits(workspace, ending, options, verdict):
    result = workspace.run_command("sh", ["-c", f"echo kept > file; {ending}"], **options)
    assert (result.verdict, result.commit) == (verdict, 1)
    assert workspace.read("file") == b"kept\n"


def test_what_cannot_start_says_why(workspace):
    workspace.write("plain", "text")
    for command, cwd, code, words in (
        ("nothing-such", None, 127, "nothing-such"),
        ("./plain", None, 126, "Permission denied"),
        ("ls", "nowhere", 126, "nowhere"),
    ):
        result = workspace.run_command(command, cwd=cwd)
        assert result.exit_code == code and words in result.stderr, result


def test_the_scratch_is_bounded(workspace):
    result = workspace.run_command(
        "sh", ["-c", "cat /dev/zero > big"], limits={"tmpfs_bytes": "8M"}
    )
    assert "No space left" in result.stderr and "tmpfsBytes" in result.message


def test_limits_are_sized_for_builds(workspace):
    code = "import threading, time; data = b'x' * (400 << 20); [threading.Thread(target=time.sleep, args=[0.2]).start() for _ in range(200)]"
    assert workspace.run_command("python3", ["-c", code]).verdict == "ok"


@pytest.mark.needs("c", "make", "git")
def test_a_real_build_works_across_commands(workspace):
    workspace.write("hello.c", '#include <stdio.h>\nint main(void) { puts("built"); }')
    sh(
        workspace,
        "git init -q; git add .; git -c user.name=n -c user.email=e commit -qm one; make hello",
    )
    assert (
        sh(workspace, "make -q hello; ./hello; git status --short; git fsck") == "built\n?? hello\n"
    )


def test_a_daemon_is_gone_before_the_commit_and_is_not_root_on_the_host(workspace):
    name = unique_name()
    script = (
        f"(setsid bash -c '{take_name(name)['bash']} while :; do echo x >> log; done' &); read line"
    )
    command = workspace.run_command("bash", ["-c", script], detached=True, close_stdin=False)
    seen = status(eventually(lambda: named(name))[0])
    assert (seen["CapEff"], seen["NoNewPrivs"], seen["Seccomp"]) == ("0" * 16, "1", "2")
    assert "0" not in seen["Uid"].split()
    command.send("\n")
    assert command.wait().verdict == "ok"
    assert not named(name)


def test_a_detached_command_streams_replays_and_commits_at_its_end(either):
    script = "echo first; read line; echo $line | tee file >&2"
    command = either.run_command("sh", ["-c", script], detached=True, close_stdin=False)
    logs = command.logs()
    assert read_until(logs, "\n") == "first\n"
    assert (either.entries(), command.record().result) == ([], None)
    with pytest.raises(sandbin.Conflict, match=command.id):
        either.write("other", "")
    command.send("second\n")
    rest = list(logs)
    assert {chunk.stream for chunk in rest} == {"stderr"}
    assert "".join(chunk.text for chunk in rest) == "second\n"
    assert command.wait().commit == 1
    assert "".join(chunk.text for chunk in either.command(command.id).logs()) == "first\nsecond\n"


def test_escaped_output_is_exact_and_holds_nothing_back(either):
    script = r"printf '\377é: '; read line; printf '\303'"
    command = either.run_command(
        "sh", ["-c", script], detached=True, close_stdin=False, output_encoding="escaped"
    )
    assert read_until(command.logs(), " ") == "\udcffé: "
    command.send("\n")
    assert command.wait().stdout_bytes == b"\xff\xc3\xa9: \xc3"


def test_cancelling_works_while_it_waits_and_while_it_runs(either):
    running = either.run_command("sh", ["-c", "touch begun; echo; sleep 60"], detached=True)
    next(running.logs())
    waiting = either.run_command("touch", ["never"], detached=True)
    assert (waiting.cancel().verdict, running.cancel().verdict) == ("killed", "killed")
    assert list(tree_of(either)) == ["begun"]


def test_a_record_outlives_its_process(open_workspaces):
    with open_workspaces() as workspaces:
        workspace = workspaces.create("one", policy="npm")
        first = workspace.run_command("echo", ["said"], env={"PASSWORD": "hunter2"})
        workspace.run_command("false", policy=["*.example.com"])
    workspace = open_workspaces().get("one")
    new, old = workspace.commands()
    assert (new.policy, new.result.exit_code) == (["*.example.com"], 1)
    assert (old.command, old.args, old.policy, old.env_names) == (
        "echo",
        ["said"],
        ["npm"],
        ["PASSWORD"],
    )
    assert workspace.command(first.id).wait() == first
    assert "".join(chunk.text for chunk in workspace.command(first.id).logs()) == "said\n"


def test_commands_have_a_concurrency_of_their_own(serve):
    server = serve(
        "--workspace-concurrency", "1", "--max-concurrency", "1", env={"SANDBIN_TOKEN": TOKEN}
    )
    with sandbin.Client(server.url, token=TOKEN) as client:
        first = client.workspaces.create("a").run_command(
            "sh", ["-c", "echo; sleep 60"], detached=True
        )
        next(first.logs())
        second = client.workspaces.create("b").run_command("true", detached=True)
        assert client.run("bash", "sleep 0.2").verdict == "ok"
        assert second.record().result is None
        first.cancel()
        assert second.wait().queued_ms > 200


def test_following_a_command_outlasts_a_lost_connection(guarded):
    with Relay(guarded.port) as relay, sandbin.Client(relay.url, token=TOKEN) as client:
        workspace = client.workspaces.create(unique_name())
        command = workspace.run_command(
            "sh", ["-c", "for n in 1 2 3; do echo $n; sleep 0.1; done"], detached=True
        )
        said = ""
        for chunk in command.logs():
            said += chunk.text
            relay.cut()
        assert said == "1\n2\n3\n"


def test_ctrl_c_cancels_the_command(guarded, remote):
    workspace = remote.create(unique_name())
    code = f"import sandbin; sandbin.Client({guarded.url!r}).workspaces.get({workspace.name!r}).run_command('sleep', ['60'])"
    env = {**os.environ, "SANDBIN_TOKEN": TOKEN}
    with subprocess.Popen([sys.executable, "-c", code], env=env, stderr=subprocess.DEVNULL) as user:
        eventually(workspace.commands)
        user.send_signal(signal.SIGINT)
    assert workspace.command(workspace.commands()[0].id).wait().reason == "cancelled"


@pytest.mark.parametrize("through_server", [False, True])
async def test_the_async_classes_do_the_same(guarded, tmp_path, through_server):
    if through_server:
        workspaces = (owner := sandbin.AsyncClient(guarded.url, token=TOKEN)).workspaces
    else:
        workspaces = owner = sandbin.AsyncWorkspaces(tmp_path, languages=FEW_LANGUAGES)
    async with owner:
        workspace = await workspaces.create(unique_name())
        await asyncio.gather(*(workspace.run_command("touch", [name]) for name in "abc"))
        async with await workspace.open_session() as session:
            process = await session.start_process(
                "sh", ["-c", "ls | tee /tmp/list; mv /tmp/list ."]
            )
            assert "".join([chunk.text async for chunk in process.logs()]) == "a\nb\nc\n"
        assert await workspace.read("list") == b"a\nb\nc\n"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(workspace.run_command("sleep", ["60"]), 0.2)
        assert (
            await (await workspace.command((await workspace.commands())[0].id)).wait()
        ).verdict == "killed"


@pytest.mark.parametrize("name", ["Workspaces", "Workspace", "Session", "Command"])
def test_each_async_method_has_a_blocking_twin(name):
    blocking, waiting = getattr(sandbin, name), getattr(sandbin, f"Async{name}")
    assert {n for n in dir(waiting) if n[0] != "_"} == {n for n in dir(blocking) if n[0] != "_"} - {
        "id",
        "name",
    }


def test_a_command_that_waited_gets_the_policy_of_its_turn(workspace):
    workspace.update(policy="allow-all")
    first = workspace.run_command("sh", ["-c", "echo; cat"], detached=True, close_stdin=False)
    next(first.logs())
    second = workspace.run_command("true", detached=True)
    workspace.update(policy="npm, pypi")
    first.close_stdin()
    second.wait()
    assert [record.policy for record in workspace.commands()] == [["npm", "pypi"], "allow-all"]


def test_a_long_script_fits_and_its_own_paths_lead_to_its_files(workspace):
    path = sh(workspace, f"echo {'x' * 100_000} > file; realpath file").strip()
    assert len(workspace.read(path)) == 100_001


def test_a_signal_reaches_every_process(workspace):
    script = "trap 'exit 7' INT; sh -c 'echo; exec sleep 60'"
    next((command := workspace.run_command("sh", ["-c", script], detached=True)).logs())
    command.signal("int")
    assert command.wait().exit_code == 7


def test_a_guest_can_list_its_interfaces_but_not_change_them(workspace):
    code = """
import socket, struct
print(socket.if_nameindex())
with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as route:
    route.send(struct.pack("IHHII BxHiII", 32, 19, 5, 1, 0, 0, 0, 1, 0, 1))  # take lo down
    print(struct.unpack_from("i", route.recv(99), 16)[0])
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)  # netfilter
"""
    result = workspace.run_command("python3", ["-c", code])
    assert result.stdout == f"[(1, 'lo')]\n{-errno.EPERM}\n"
    assert "not supported" in result.stderr


def test_whole_stdin_is_a_file_for_a_command_and_in_a_session(either):
    size = ["-c", "test -f /dev/stdin && stat -Lc %s /dev/stdin"]
    assert either.run_command("sh", size, stdin="abc").stdout == "3\n"
    with either.open_session() as session:
        assert session.exec("sh", size, stdin="abcd").stdout == "4\n"


@pytest.mark.needs("git")
def test_git_sees_a_clean_tree_as_clean_and_a_changed_one_as_changed(workspace):
    commit = "git -c user.name=t -c user.email=t@example.com commit -qm a"
    sh(workspace, f"git init -q .; echo a > a; touch -d '1 hour ago' a; git add a; {commit}")
    check = "git diff-index --name-only HEAD"
    fork = workspace.fork(unique_name())
    assert (sh(workspace, check), sh(fork, check)) == ("", "")
    workspace.write("a", "b\n")
    sh(fork, "echo c > a")
    assert (sh(workspace, check), sh(fork, check)) == ("a\n", "a\n")
