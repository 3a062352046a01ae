"""What a workspace stores for its commands, where they write, and what `diff` leaves out."""

import contextlib
import errno

import pytest

import sandbin
from tests.support.evidence import unique_name
from tests.workspace.internet import Internet
from tests.workspace.looks import sh


def test_defaults_are_stored_forked_and_overridden(workspaces):
    defaults = {"env": {"A": "a", "B": "b"}, "limits": {"open_files": 77}, "timeout": "300ms"}
    workspace = workspaces.create(unique_name(), **defaults).fork(unique_name())
    script = "echo $A $B $(ulimit -n)"
    assert sh(workspace, script, env={"B": "own"}, timeout=60) == "a own 77\n"
    assert sh(workspace, script, limits={"open_files": 88}, timeout=60) == "a b 88\n"
    assert workspace.run_command("sleep", ["60"]).verdict == "timeout"
    with workspace.open_session() as session:
        assert sh(session, f"sleep 0.4; {script}") == "a b 77\n"
    workspace.update(env={}, limits={}, timeout=60)
    assert sh(workspace, f"sleep 0.4; {script}") == "1024\n"
    with pytest.raises(sandbin.BadRequest, match=r"open_fils|openFils"):
        workspace.update(limits={"open_fils": 1})


@pytest.mark.needs("pip3")
def test_a_kept_home_keeps_what_pip_installs(open_workspaces, tmp_path):
    with contextlib.closing(Internet(tmp_path)) as internet:
        workspace = open_workspaces(**internet.settings).create("w", keep_home=True, policy="pypi")
        sh(workspace, "pip install tiny; echo kept > ~/note")
    fork = workspace.fork("fork")
    assert sh(fork, "cat ~/note; python3 -c 'import tiny; print(tiny.WORD)'") == "kept\nfrom pypi\n"
    assert (fork.entries(), list(workspace.diff(0))) == ([], [])
    workspace.restore(0)
    assert sh(workspace, "ls -A ~") == ""


@pytest.mark.needs("root")
def test_writes_go_to_disk_within_the_quota(embedded):
    workspace = embedded.create(unique_name(), limits={"memory_bytes": "32M"}, quota_bytes="1M")
    sh(workspace, "head -c 100M /dev/zero | tee /tmp/large > large; rm large")
    assert "No space" in workspace.run_command("fallocate", ["-l", "3G", "large"]).stderr


def test_diff_takes_paths_and_honours_gitignore(either):
    files = ("a.py", "a.log", "keep.log", "src/b.py", "src/b.tmp", "src/build/c", "build/d")
    for path in (*files, "venv/lib/e.py"):
        either.write(path, "")
    either.write(".gitignore", "\ufeff# notes\r\n*.log\r\n!keep.log\r\n/build/\r\n.gitignore")
    either.write("src/.gitignore", "*.tmp\n")
    either.write("venv/.gitignore", "*\n")

    def changed(**options):
        return [it.path for it in either.diff(0, **options) if it.after.kind == "file"]

    assert changed(gitignore=True) == ["a.py", "keep.log", "src/b.py", "src/build/c"]
    assert changed(paths=["a.py", "/work/src/build", "sr"]) == ["a.py", "src/build/c"]
    assert changed(paths=["src"], gitignore=True) == ["src/b.py", "src/build/c"]


def test_idle_sessions_cost_what_they_use(open_workspaces):
    workspaces = open_workspaces(workspace_memory_bytes="512M")
    limits = {"memory_bytes": "256M"}
    sessions = [workspaces.create(f"w{n}").open_session(limits=limits) for n in range(12)]
    assert sh(workspaces.create("other"), "echo served") == "served\n"
    assert [sh(session, "echo alive") for session in sessions] == ["alive\n"] * 12


def test_sessions_that_outgrow_their_share_lose_the_largest_process(open_workspaces):
    workspaces = open_workspaces(workspace_memory_bytes="256M")  # of which sessions get 192
    small, first, second = (workspaces.create(name).open_session() for name in "abc")
    hold = "held = b'x' * (%d << 20); print(flush=True); input()"
    largest = first.start_process("python3", ["-c", hold % 130], close_stdin=False)
    next(largest.logs())
    assert sh(second, f'python3 -c "{hold % 80}"', stdin="\n") == "\n"
    assert largest.wait().verdict == "killed"
    assert [sh(session, "echo alive") for session in (small, first)] == ["alive\n"] * 2


@pytest.mark.needs("root")
def test_a_write_that_the_hosts_disk_lost_fails_every_later_commit(workspace, monkeypatch):
    def fail(_):
        monkeypatch.undo()  # as the kernel reports it only once
        raise OSError(errno.EIO, "Input/output error")

    sh(session := workspace.open_session(), "echo lost > file")
    monkeypatch.setattr("sandbin.engine.overlay.sync_disk", fail)
    for _ in range(2):
        with pytest.raises(sandbin.StoreError, match="Input/output error"):
            session.commit()
    assert workspace.info().head == 0
