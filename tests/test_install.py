"""Each way to install gives a sandbin that works away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sandbin
from tests.support.servers import Server

PROJECT = Path(__file__).parents[1]


def call(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    ignored = shutil.ignore_patterns(".*", "build", "data", "dist", "*.so", "*.egg-info")
    shutil.copytree(PROJECT, clone := folder / "clone", ignore=ignored)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        call("git", *command, cwd=clone)
    call(sys.executable, "-m", "build", "--outdir", folder, cwd=clone)  # the wheel from the sdist
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{clone.as_uri()}",
    }


@pytest.mark.needs("git")
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_runs_a_program(sources, kind, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    call(*pip, "install", sources[kind], cwd=tmp_path)
    assert call("env/bin/sandbin", "run", "-l", "py", "-e", "print(6 * 7)", cwd=tmp_path) == "42\n"
    installed = {
        name.partition("-")[0]
        for name in os.listdir(next(tmp_path.glob("env/lib/*/site-packages")))
        if name.endswith(".dist-info")
    }
    assert installed == {"sandbin", "websockets", "cffi", "pycparser"}  # the last is cffi's own


@pytest.mark.needs("git", "python-newest")
def test_it_installs_and_serves_under_the_newest_python(sources, tmp_path):
    """CI's is conda's, which was built against a libc with no pidfd or memfd calls."""
    call(os.path.realpath(shutil.which("python-newest")), "-m", "venv", "env", cwd=tmp_path)
    call("env/bin/pip", "install", sources["sdist"], cwd=tmp_path)
    command, env = [tmp_path / "env/bin/sandbin"], {"SANDBIN_TOKEN": "t", "PYTHONWARNINGS": "error"}
    with (
        Server(tmp_path, command=command, env=env) as server,
        sandbin.Client(server.url, token="t") as client,
    ):
        assert client.run("python", "print(input())", stdin="42").stdout == "42\n"
        assert client.run("bash", "sleep 9", limits={"wall_clock_ms": 50}).verdict == "timeout"
        with client.stream("bash", "echo a") as run:
            assert run.result().stdout == "a\n"
        assert client.workspaces.create("app").run_command("touch", ["a"]).commit == 1
    assert (server.process.returncode, "Warning" in server.log) == (0, False)
