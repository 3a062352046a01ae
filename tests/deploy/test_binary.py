"""The single file, alone in a folder, with a cleared environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import Server

PROJECT = Path(__file__).parents[2]
pytestmark = pytest.mark.needs("root", "unshare", "strip")

# No Python of the host's but the guests', no compiler, no checkout, and nothing left behind.
BARE_HOST = f"""
cd "$0"; mount -t tmpfs none /var/tmp
for folder in {PROJECT} {sys.base_prefix} /usr/include /usr/lib/gcc /usr/lib/python3/dist-packages; do
    case $folder in /usr) ;; *) [ ! -d $folder ] || mount -t tmpfs none $folder ;; esac
done
exec env -i "$@"
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("binary") / "sandbin"
    subprocess.run([sys.executable, PROJECT / "deploy/binary/build.py", path], check=True)
    return path


@pytest.fixture
def bare(built, tmp_path):
    shutil.copy(built, tmp_path)
    return ["unshare", "--mount", "sh", "-ec", BARE_HOST, tmp_path]


def run(*command):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_it_runs_a_program_and_is_small(bare, built):
    done = run(*bare, "./sandbin", "run", "-l", "python", "-e", "print('é' * 2)")
    assert (done.returncode, done.stdout) == (0, "éé\n"), done.stderr
    assert built.stat().st_size <= 25_000_000


def test_it_serves_pages_and_streams_as_one_process(bare, tmp_path):
    command = [*bare, "SANDBIN_LANGUAGES=go.enabled=no,c.enabled=no", "./sandbin"]
    with Server(tmp_path, command=command) as server:
        assert "Playground" in server.get("/").text
        assert server.get("/static/components/editor.js").status == 200
        assert server.run("print(1)")["start"] == "forked"
        assert server.get("/languages").json["languages"][0]["version"].startswith("3.")
        assert run(*command, "run", "-s", server.url, "-l", "sh", "-e", "echo 2").stdout == "2\n"
        assert b"sandbin\0serve" in Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
    assert server.process.returncode == 0


def test_it_can_start_itself(bare):
    done = run(
        *bare,
        "SANDBIN_LANGUAGES=c.enabled=no",
        "./sandbin",
        "bench",
        "-l",
        "bash",
        "--duration",
        "100",
    )
    assert "throughput" in done.stdout, done.stderr


def test_it_mends_its_unpacked_files_and_trusts_no_one_elses(bare, tmp_path):
    command = [*bare, f"XDG_CACHE_HOME={tmp_path}/cache", "./sandbin", "--version"]
    version = run(*command).stdout
    (folder,) = tmp_path.glob("cache/sandbin/unpacked-*")
    shutil.rmtree(folder / "_internal" / "sandbin")
    (folder / "sandbin").write_text("")
    assert run(*command).stdout == version != ""

    size = (folder / "sandbin").stat().st_size
    (folder / "sandbin").write_text("#!/bin/sh\necho planted\n".ljust(size))
    os.chown(folder, 1234, 1234)
    assert run(*command).stdout == version


def test_a_cut_download_says_so(built, tmp_path):
    (cut := tmp_path / "cut").write_bytes(built.read_bytes()[:-1000])
    cut.chmod(0o755)
    assert "cut short" in run(cut, "--version").stderr
