"""A live session's files, watches, forks and pauses, with no server and through one."""

import itertools
import os
import time
from pathlib import Path

import pytest

import sandbin
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.workspace.looks import sh


@pytest.fixture
def session(either):
    return either.open_session()


def test_files_are_read_and_written_while_processes_run(either, session):
    session.write(odd := "in/caf\xe9 \udcff\n-x", "one")
    session.write("/tmp/script", "#!/bin/sh\ncat in/*; echo two > made; ln -s made link", 0o755)
    assert session.exec("/tmp/script").stdout == "one"
    assert [session.read(path) for path in ("made", "/work/link", odd)] == [b"two\n"] * 2 + [b"one"]
    session.write("link", "3")
    assert (session.read("made"), either.entries()) == (b"3", [])

    found = [(it.path, it.kind, it.target) for it in session.entries(recursive=True)]
    assert found == [
        ("/work/in", "folder", None),
        (f"/work/{odd}", "file", None),
        ("/work/link", "link", "made"),
        ("/work/made", "file", None),
    ]
    info = session.stat("/tmp/script")
    assert (info.mode, info.uid, info.size) == (0o755, 1000, 52)
    assert abs(info.modified_at / 1000 - time.time()) < 300
    assert "/work" in [it.path for it in session.entries("/")]

    assert [session.mkdir("a/b/") for _ in range(2)] == [True, False]
    session.move("in", "new/folder")
    session.move("/tmp/script", "a/script")
    session.remove("new")
    session.remove("link")
    session.commit()
    assert [it.path for it in either.entries(recursive=True)] == ["a", "a/b", "a/script", "made"]


def test_a_read_stops_at_the_length_that_is_asked_for(session):
    session.write("file", "abcdef")
    assert [session.read("file", length=it) for it in (0, 4, 99)] == [b"", b"abcd", b"abcdef"]
    with pytest.raises(sandbin.BadRequest, match="length"):
        session.read("file", length=-1)


def test_a_large_file_goes_in_and_out(session, tmp_path):
    (tmp_path / "large").write_bytes(content := os.urandom(12 << 20))
    session.upload(tmp_path / "large", "in/")
    session.download("in/large", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content
    with pytest.raises(sandbin.NotFound):
        session.download("absent", tmp_path / "back")
    assert sorted(os.listdir(tmp_path)) == ["back", "large"]


def test_each_mistake_is_named(session):
    sh(session, "mkfifo pipe; mkdir folder; touch file")
    for attempt, kind, said in [
        (lambda: session.read("absent"), sandbin.NotFound, "'/work/absent': No such file"),
        (lambda: session.read("folder"), sandbin.BadRequest, "Is a directory"),
        (lambda: session.read("pipe"), sandbin.BadRequest, "no regular file"),
        (lambda: session.read("/dev/zero"), sandbin.BadRequest, "no regular file"),
        (lambda: session.read("a\0"), sandbin.BadRequest, "must be a path"),
        (lambda: session.read("file", user="root"), sandbin.BadRequest, "image"),
        (lambda: session.write("pipe", ""), sandbin.BadRequest, "no regular file"),
        (lambda: session.write("/usr/a", ""), sandbin.BadRequest, "Read-only"),
        (lambda: session.entries("file"), sandbin.BadRequest, "Not a directory"),
        (lambda: session.mkdir("file"), sandbin.Conflict, "exists"),
        (lambda: session.move("absent", "a/b"), sandbin.NotFound, "No such file"),
        (lambda: session.remove("."), sandbin.BadRequest, "cannot be removed"),
        (lambda: session.remove("/tmp/../work"), sandbin.BadRequest, "cannot be removed"),
        (lambda: session.watch("absent"), sandbin.NotFound, "No such file"),
    ]:
        with pytest.raises(kind, match=said):
            attempt()
    assert sh(session, "ls") == "file\nfolder\npipe\n"


def test_a_link_leads_only_where_a_command_could_go(session, tmp_path):
    (secret := tmp_path / "secret").write_text("the host's")
    sh(session, f"ln -s {secret} file; ln -s {tmp_path} folder; ln -s /proc/1/root/tmp init")
    for attempt in (
        lambda: session.read("file"),
        lambda: session.write("file", "spoiled"),
        lambda: session.write("folder/new", "spoiled"),
        lambda: session.entries("init"),
        lambda: session.read("/proc/1/environ"),
        lambda: session.read("/proc/self/mem"),
    ):
        with pytest.raises(sandbin.SandbinError):
            attempt()
    session.remove("folder")
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("secret", "the host's")]


def test_a_write_that_does_not_fit_leaves_the_old_content(either):
    session = either.open_session(limits={"tmpfs_bytes": "1M"})
    session.write("file", "old")
    with pytest.raises(sandbin.Conflict, match="No space"):
        session.write("file", bytes(2 << 20))
    assert session.read("file") == b"old"


def test_a_watch_sees_each_change(session):
    def events_until(watch, last):
        events = itertools.takewhile(lambda event: event.path != last, watch)
        return [f"{event.kind} {event.path.removeprefix('/work/')}" for event in events]

    session.mkdir("old")
    with session.watch(recursive=True) as deep, session.watch() as flat:
        assert deep.read() == []
        sh(session, "echo > old/a; chmod 600 old/a; mv old/a b; rm b; mkdir end")
        wanted = ["create old/a", "write old/a", "chmod old/a", "rename old/a"]
        assert events_until(deep, "/work/end") == [*wanted, "create b", "remove b"]
        assert events_until(flat, "/work/end") == ["create b", "remove b"]
        sh(session, "mkdir -p new/in; : > new/in/c")
        events_until(deep, "/work/new/in/c")
    with pytest.raises(sandbin.NotFound):
        deep.read()


def test_a_watch_that_falls_behind_says_so_and_ends_with_its_session(session):
    watch = session.watch()
    sh(session, "seq 5000 | xargs mkdir")

    def from_the_start():
        watch._inner._next = 0
        return watch.read(1)

    eventually(lambda: from_the_start()[0].kind == "overflow")
    session.discard()
    assert list(watch) == []


def test_a_fork_has_the_files_of_this_moment_and_commits_nothing(either, session):
    sh(session, "echo 1 > kept; echo 1 > undone")
    session.commit(keep_open=True)
    sh(session, "echo 2 >> kept; rm undone; mkdir new")
    fork = session.fork(unique_name(), env={"A": "a"})
    sh(session, "echo 3 >> kept")
    assert sh(fork, "ls; cat kept; echo $A") == "kept\nnew\n1\n2\na\n"
    with pytest.raises(sandbin.Conflict, match="already"):
        session.fork(fork.name)
    session.discard()
    assert sh(either, "ls; cat kept") == "kept\nundone\n1\n"


def test_a_paused_session_holds_still_until_it_resumes(either, session):
    name = unique_name()
    session.start_process("bash", ["-c", take_name(name)["bash"] + "while :; do :; done"])
    [pid] = eventually(lambda: named(name))

    def ran_ns():
        return Path(f"/proc/{pid}/schedstat").read_text().split()[0]

    session.write("file", "text")
    assert session.pause().paused
    before = ran_ns()
    for attempt in (lambda: session.exec("true"), lambda: session.read("file")):
        with pytest.raises(sandbin.Conflict, match="paused"):
            attempt()
    assert session.fork(unique_name()).read("file") == b"text"
    assert session.extend(60).paused and ran_ns() == before
    assert not session.resume().paused
    eventually(lambda: ran_ns() != before)
    session.pause()
    session.commit()
    assert either.read("file") == b"text" and not named(name)


def test_a_background_process_outlives_its_command_and_its_output(session):
    script = "(until [ -e go ]; do sleep 0.01; done; seq 99999; seq 99999 >&2; touch done) &"
    sh(session, script)
    sh(session, "touch go; until [ -e done ]; do sleep 0.01; done", timeout=60)


def test_callbacks_get_output_as_it_comes_and_may_call_back(either):
    out, err = [], []
    either.run_command(
        "sh", ["-c", "echo a; echo b >&2"], on_stdout=out.append, on_stderr=err.append
    )
    assert (out, err) == (["a\n"], ["b\n"])
    session = either.open_session()
    script = "echo ready; until [ -e answer ]; do sleep 0.01; done"
    assert sh(session, script, on_stdout=lambda text: session.write("answer", text)) == "ready\n"
    with pytest.raises(ZeroDivisionError):
        session.exec("sh", ["-c", "echo; sleep 60"], on_stdout=lambda _: 1 / 0)
    assert session.info().processes == []


def test_arguments_go_up_to_the_kernels_limit(either):
    words = ["x" * 100_000] * 15 + ["y"] * 20_000
    assert either.run_command("sh", ["-c", "echo $#", "sh", *words]).stdout == "20015\n"
    assert "too long" in either.run_command("true", ["x" * (128 << 10)]).stderr
    with pytest.raises(sandbin.BadRequest, match="args has"):
        either.run_command("true", ["x" * 100_000] * 21)
