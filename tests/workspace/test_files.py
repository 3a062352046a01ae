import gzip
import io
import os
import random
import subprocess
import tarfile

import pytest

import sandbin
from tests.support.evidence import unique_name
from tests.workspace.looks import sh, tree_of, tree_on_disk

ODD_NAMES = [
    "a b",
    "new\nline",
    "-rf",
    "é́☃",
    "%41+?#&=",
    "'\"\\",
    ".wh.gone",
    "x" * 255,
    os.fsdecode(b"\xff\xfe"),
]


@pytest.fixture
def odd_folder(tmp_path):
    (folder := tmp_path / "odd").mkdir()
    for name in ODD_NAMES:
        (folder / name).write_bytes(os.fsencode(name) + bytes(range(256)))
    (folder / "empty" / "inner").mkdir(parents=True)
    (folder / "empty").chmod(0o750)
    (folder / "tool").write_text("#!/bin/sh\necho ran")
    (folder / "tool").chmod(0o555)
    (folder / "large").write_bytes(random.Random(1).randbytes(2_500_000))
    os.link(folder / "tool", folder / "twin")
    for name, target in {"near": "tool", "far": "/etc/passwd", "broken": "../none"}.items():
        (folder / name).symlink_to(target)
    return folder


def test_a_folder_survives_upload_command_rename_and_download(either, odd_folder, tmp_path):
    either.upload(odd_folder, "in")
    assert sh(either, "in/near; cp -a in copied; mv in moved") == "ran\n"
    for name in ("copied", "moved"):
        either.download(name, tmp_path / name)
        assert tree_on_disk(tmp_path / name) == tree_on_disk(odd_folder)
    assert [entry.path for entry in either.entries()] == ["copied", "moved"]


def test_any_name_can_be_written_read_and_removed(either):
    for name in ODD_NAMES:
        either.write(f"folder/{name}", os.fsencode(name))
        assert either.read(f"/folder/./{name}") == os.fsencode(name)
    assert {entry.path for entry in either.entries("folder")} == {f"folder/{n}" for n in ODD_NAMES}
    for name in ODD_NAMES:
        either.remove(f"folder/{name}")
    assert list(tree_of(either)) == ["folder"]


def test_one_file_goes_in_and_out_with_its_mode(either, odd_folder, tmp_path):
    either.upload(odd_folder / "tool", "bin/")
    either.write("bin/tool", "changed")
    either.download("bin/tool", tmp_path / "named")
    either.download("bin/tool", tmp_path)
    for path in (tmp_path / "named", tmp_path / "tool"):
        assert (path.read_text(), path.stat().st_mode & 0o777) == ("changed", 0o555)


def test_a_download_never_writes_through_a_link_that_a_guest_chose(workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    sh(workspace, f"ln -s {outside} folder; ln -s {outside}/kept file")
    workspace.download("", tmp_path / "to")
    sh(workspace, "rm folder file; mkdir folder; echo evil | tee folder/kept file")
    workspace.download("", tmp_path / "to")
    assert (outside / "kept").read_text() == "mine"
    assert tree_on_disk(tmp_path / "to") == tree_of(workspace)


def test_history_diff_and_restore(either):
    either.write("note", "one\ntwo\n")
    sh(either, "echo three >> note; printf '\\0' > binary; mkdir empty")
    assert [(change.path, change.change) for change in either.diff()] == [
        ("binary", "added"),
        ("empty", "added"),
        ("note", "modified"),
    ]
    binary, _, note = either.diff(1, 2)
    assert binary.patch is None
    assert note.patch == "--- a/note\n+++ b/note\n@@ -1,2 +1,3 @@\n one\n two\n+three\n"
    assert either.diff(2, 1)[0].change == "deleted"
    assert either.restore(1) == 3
    assert sh(either, "ls; cat note") == "note\none\ntwo\n"
    assert either.diff(1, 3) == []
    assert [commit.number for commit in either.history(limit=2, before=3)] == [2, 1]


def test_settings_are_kept_changed_and_inherited(workspaces):
    workspace = workspaces.create(unique_name(), metadata={"a": 1}, policy=["NPM"], ports=[3000])
    workspace.update(ports=[8000, 3000], quota_bytes="1M")
    info = workspace.fork(unique_name(), metadata={}).info()
    assert (info.metadata, info.policy, info.ports, info.quota_bytes) == (
        {},
        ["npm"],
        [3000, 8000],
        1 << 20,
    )
    assert workspace.info() in workspaces.list()
    with pytest.raises(sandbin.Conflict) as refusal:
        workspaces.create(workspace.name)
    assert refusal.value.reason == "exists"


def test_a_long_line_of_forks_keeps_every_file(workspace):
    for generation in range(40):
        workspace.write(str(generation), "x")
        workspace, parent = workspace.fork(unique_name()), workspace
        if generation % 2:
            parent.delete()
    assert sh(workspace, "cat * | wc -c") == "40\n"


def test_the_quota_refuses_and_the_last_commit_stays(either):
    either.update(quota_bytes=1000)
    either.write("kept", "x" * 600)
    with pytest.raises(sandbin.Conflict, match="quota is 1000") as refusal:
        either.write("more", "y" * 600)
    assert refusal.value.reason == "quota"
    for script in ("cp kept more", "truncate -s 3G hole", "seq 2000 | xargs touch"):
        result = either.run_command("sh", ["-c", f"echo said; {script}"])
        assert (result.verdict, result.commit, result.stdout) == ("commit_failed", None, "said\n")
        assert "quota" in result.message
    assert sh(either, "ls; mv kept moved") == "kept\n"


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda w: w.read("none"), sandbin.NotFound, "none"),
        (lambda w: w.read("file", 9), sandbin.NotFound, "no commit 9"),
        (lambda w: w.read("folder"), sandbin.BadRequest, "is a folder"),
        (lambda w: w.read("../other"), sandbin.BadRequest, r"\.\."),
        (lambda w: w.read("a\0b"), sandbin.BadRequest, "NUL"),
        (lambda w: w.read("\ud800"), sandbin.BadRequest, "path"),
        (lambda w: w.read("out"), sandbin.BadRequest, "out of the workspace"),
        (lambda w: w.write("loop", ""), sandbin.BadRequest, "too many links"),
        (lambda w: w.write("file/below", ""), sandbin.BadRequest, "is a file"),
        (lambda w: w.write("x" * 256, ""), sandbin.BadRequest, "255 bytes"),
        (lambda w: w.write("new", "", mode=0o4755), sandbin.BadRequest, "mode"),
        (lambda w: w.write("new/", ""), sandbin.BadRequest, "slash"),
        (lambda w: w.update(policy=["é." * 20_000]), sandbin.BadRequest, "characters"),
        (lambda w: w.remove("/"), sandbin.BadRequest, "root"),
        (lambda w: w.upload("/no/such/place"), sandbin.BadRequest, "cannot read"),
        (lambda w: w.fork("../up"), sandbin.BadRequest, "letters"),
        (lambda w: w.update(ports=[80]), sandbin.BadRequest, "1024"),
        (lambda w: w.update(metadata={"a": {1j}}), sandbin.BadRequest, "JSON"),
        (lambda w: w.update(polcy="allow-all"), TypeError, "did you mean policy"),
        (lambda w: w.run_command("ls", "-l"), sandbin.BadRequest, "args"),
        (lambda w: w.run_command("ls", timeout=0), sandbin.BadRequest, "timeout"),
        (lambda w: w.run_command("ls", policy="pipy"), sandbin.BadRequest, "pypi"),
        (lambda w: w.command("unknown"), sandbin.NotFound, "no command"),
        (lambda w: w.attach_session(), sandbin.NotFound, "no session"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(either, act, error, words):
    sh(either, "touch file; mkdir folder; ln -s /etc/passwd out; ln -s loop loop")
    with pytest.raises(error, match=words):
        act(either)
    assert either.info().head == 1


def _tar(*members):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    return archive.getvalue()


@pytest.mark.parametrize(
    "archive",
    [
        _tar(("../up", tarfile.REGTYPE, "")),
        _tar(("link", tarfile.SYMTYPE, "/etc"), ("link/passwd", tarfile.REGTYPE, "")),
        _tar(("hard", tarfile.LNKTYPE, "/etc/passwd")),
        _tar(("device", tarfile.CHRTYPE, "")),
        _tar(("a", tarfile.REGTYPE, ""), ("b", tarfile.REGTYPE, ""))[:700],
        gzip.compress(_tar(("a" * 100_000, tarfile.REGTYPE, ""))),
        b"PK\3\4" + bytes(2000),
    ],
    ids=["up", "through a link", "hard link", "device", "cut short", "huge header", "zip"],
)
def test_a_bad_archive_is_refused_whole(workspace, archive):
    with pytest.raises(sandbin.BadRequest):
        workspace._loop_thread.wait(lambda: workspace._inner._upload(io.BytesIO(archive)))
    assert workspace.entries() == []


@pytest.mark.needs("tar")
def test_what_tar_itself_makes_is_taken(workspace, odd_folder):
    made = subprocess.run(["tar", "cz", "."], cwd=odd_folder, capture_output=True).stdout
    workspace._loop_thread.wait(lambda: workspace._inner._upload(io.BytesIO(made)))
    assert tree_of(workspace) == tree_on_disk(odd_folder)
