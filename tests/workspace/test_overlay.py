"""What a command does to its files is what gets committed, whatever the overlay makes of it."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.evidence import unique_name
from tests.workspace.looks import sh, tree_of, tree_on_disk

SHUFFLE = """
import os, random, shutil, sys
chance = random.Random(sys.argv[1])
os.umask(0o22)
def some_path():
    return "/".join(chance.choices("abc", k=chance.randint(1, 3)))
def write(path, mode):
    with open(path, mode) as file:
        file.write(str(chance.random()))
def move(old, new):
    try:
        os.rename(old, new)
    except OSError as error:
        if error.errno != 18 or (os.path.lexists(new) and (not os.path.isdir(new) or os.listdir(new))):
            raise
        shutil.copytree(old, new, symlinks=True, dirs_exist_ok=True)  # as mv does
        shutil.rmtree(old)
actions = [
    *[lambda: os.makedirs(some_path()), lambda: move(some_path(), some_path())] * 4,
    lambda: write(some_path(), "w"), lambda: write(some_path(), "a"),
    lambda: write(some_path() + "/file", "w"), lambda: write(some_path() + "/other", "w"),
    lambda: os.symlink("/none/such", some_path()), lambda: os.unlink(some_path()),
    lambda: shutil.rmtree(some_path()), lambda: os.chmod(some_path(), chance.choice([0o700, 0o751])),
]
for _ in range(25):
    try:
        chance.choice(actions)()
    except OSError:
        pass
"""
LIST = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs cat"


@pytest.mark.parametrize("in_session", [False, True], ids=["commands", "checkpoints"])
def test_random_changes_commit_as_a_real_folder_has_them(workspace, tmp_path, in_session):
    for seed in range(30):
        arguments = ["-Sc", SHUFFLE, f"{in_session}{seed}"]
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
        if in_session and seed % 3 == 0:
            session = workspace.open_session()
        assert (session.exec if in_session else workspace.run_command)(
            "python3", arguments
        ).verdict == "ok"
        if in_session:
            session.commit(keep_open=seed % 3 != 2)
        assert tree_of(workspace) == tree_on_disk(tmp_path), seed
    real = subprocess.run(
        LIST, shell=True, cwd=tmp_path, capture_output=True, text=True, env={"LANG": "C.UTF-8"}
    )
    assert len(real.stdout.splitlines()) > 10
    assert sh(workspace, LIST) == sh(workspace.fork(unique_name()), LIST) == real.stdout


@pytest.mark.needs("root")
def test_a_committed_folder_can_be_renamed_by_the_system_call(workspace):
    workspace.write("old/inner/file", "text")
    sh(workspace, """python3 -c 'import os; os.rename("old", "new")'""")
    assert list(tree_of(workspace)) == ["new", "new/inner", "new/inner/file"]


def test_files_that_their_owner_locked_are_committed_and_come_back(workspace):
    sh(workspace, "mkdir -p a/b; echo in > a/b/file; chmod 0 a/b/file a/b a .")
    assert workspace.read("a/b/file") == b"in\n"
    workspace.write("a/b/second", "")
    assert sh(workspace, "stat -c %a a; chmod -R u+rwx a; ls a/b") == "0\nfile\nsecond\n"


def test_times_are_kept_so_that_make_has_nothing_to_redo(workspace):
    made = sh(workspace, "touch -d @1000000000.123456789 old; touch new; stat -c %y old new")
    assert sh(workspace, "stat -c %y old new") == made


def test_what_cannot_be_kept_is_listed_and_never_opened(workspace):
    code = "import os, socket; os.mkfifo('pipe'); socket.socket(socket.AF_UNIX).bind('socket')\nfor _ in range(200): os.mkdir('d'); os.chdir('d')"
    result = workspace.run_command("python3", ["-c", code])
    assert result.verdict == "ok"
    assert sorted(path[:6] for path in result.skipped) == ["d/d/d/", "pipe", "socket"]
    assert len(tree_of(workspace)) == 128


def test_a_link_to_the_hosts_files_is_kept_as_a_link(workspace, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    sh(workspace, f"ln -s {tmp_path} folder; ln -s {tmp_path}/secret file")
    assert {entry.kind for entry in workspace.entries(recursive=True)} == {"link"}
    sh(workspace, "rm folder file; mkdir folder; echo guest | tee file folder/secret")
    sh(workspace, "true")  # which brings the checkout up to date
    assert (tmp_path / "secret").read_text() == "the host's"


def test_no_file_of_a_checkout_is_setuid(workspace, data_dir):
    sh(workspace, f"cp /bin/true {(name := unique_name())}; chmod 6755 {name} || true")
    sh(workspace, "true")
    [copy] = data_dir.glob(f"checkouts-v1/*/files/{name}")
    assert copy.stat().st_mode & 0o7000 == 0


def test_a_forged_overlay_mark_reaches_nothing(embedded, workspace):
    embedded.create(unique_name()).write("private/file", "another's")
    workspace.write("own/file", "mine")
    code = """
import contextlib, os
os.mkdir("forged")
for kind in ("user", "trusted"):
    for path, name, value in (("forged", "redirect", b"/../../private"), ("own", "opaque", b"y")):
        with contextlib.suppress(OSError):
            os.setxattr(path, f"{kind}.overlay.{name}", value)
"""
    assert workspace.run_command("python3", ["-c", code]).verdict == "ok"
    assert list(tree_of(workspace)) == ["forged", "own", "own/file"]


def test_a_guest_finds_no_other_workspace_and_no_store(embedded, workspace, data_dir):
    (other := embedded.create(unique_name())).write(name := unique_name(), "")
    sh(other, "true")
    assert list(data_dir.glob(f"checkouts-v1/*/files/{name}"))
    code = f"""
import glob, json, os
places = ["/checkouts", {str(data_dir)!r}, "/work/..", "/proc/1/root/checkouts", "/proc/1/cwd/.."]
places += glob.glob("/proc/*/fd/*")
print(json.dumps([f for p in places for d in ("", "*/", "*/*/", "*/*/*/") for f in glob.glob(f"{{p}}/{{d}}{name}")]))
"""
    with workspace.open_session() as session:
        assert json.loads(session.exec("python3", ["-c", code]).stdout) == []
    assert json.loads(workspace.run_command("python3", ["-c", code]).stdout) == []


def test_a_lost_or_stale_checkout_is_made_again(open_workspaces, tmp_path):
    workspace = open_workspaces().create("one")
    workspace.write("file", "right")
    sh(workspace, "true")
    [folder] = tmp_path.glob("data/checkouts-v1/*")
    (folder / "files/file").write_text("")  # as after a power cut
    (folder / "state").write_text(
        json.dumps(json.loads((folder / "state").read_text()) | {"boot": "before"})
    )
    assert sh(workspace, "cat file") == "right"


def test_checkouts_stay_within_their_size(open_workspaces, tmp_path):
    workspaces = open_workspaces(checkout_bytes="1M")
    for name in "abcde":
        (workspace := workspaces.create(name)).write("file", os.urandom(400_000))
        sh(workspace, "true")
    assert len(list(tmp_path.glob("data/checkouts-v1/*"))) == 2
    assert sh(workspaces.get("a"), "wc -c < file") == "400000\n"
