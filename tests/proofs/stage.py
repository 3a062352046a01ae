"""A copy of the project and its test tools that any user, and the system's Python, can run."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.cgroups import USER, as_ordinary_user, inside, own_cgroups

PROJECT = Path(__file__).parents[2]
# The tests' own Python may live in a home folder that no other user can read.
PYTHON = f"/usr/bin/python3.{sys.version_info.minor}"
_PACKAGES = """cffi websockets pytest pytest-asyncio pytest-timeout pluggy iniconfig packaging pygments
typing_extensions trustme cryptography idna""".split()  # noqa: SIM905
_OTHER_RUNTIMES = ("python-oldest", "python-oldest-template", "python-newest", "node-newest")
WORKSPACES = [f"tests/workspace/test_{name}.py" for name in ("overlay", "sessions", "hosts")]
IMAGES = [f"tests/images/test_{name}.py" for name in ("containment", "workspaces", "runs")]


def stage(folder):
    without_bytecode = shutil.ignore_patterns("__pycache__")
    for name in ("sandbin", "tests", "csrc", "deploy"):
        shutil.copytree(PROJECT / name, folder / name, ignore=without_bytecode)
    shutil.copy(PROJECT / "pyproject.toml", folder)
    for package in _PACKAGES:
        for file in importlib.metadata.files(package):
            if ".." not in file.parts and file.suffix != ".pyc":
                (folder / "lib" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), folder / "lib" / file)
    # Compiled here, where it is quick and the folder can be written.
    files = ["tests/engine", "tests/cli/test_serve.py", *WORKSPACES]
    for command in (["compileall", "-q", "sandbin", "lib/websockets"], ["pytest", "--co", *files]):
        subprocess.run(
            [PYTHON, "-m", *command], cwd=folder, env=variables(folder), capture_output=True
        )
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)


def variables(folder):
    passed_on = {"CI": os.environ["CI"]} if "CI" in os.environ else {}
    return {"PATH": "/usr/bin:/bin", "PYTHONPATH": f"{folder}:{folder}/lib", **passed_on}


def pytest_command(*arguments):
    options = ["-q", "-p", "no:cacheprovider", "--color=no", "--tb=short"]
    options += [f"--without={name}" for name in _OTHER_RUNTIMES]
    return [PYTHON, "-m", "pytest", *options, *arguments]


def run_tests(folder, *arguments, as_user=False, env=None):
    """In cgroups of their own, so that they meet no other test's sandboxes."""
    owner = USER if as_user else os.geteuid()
    with own_cgroups(owner) as cgroups, tempfile.TemporaryDirectory() as home:
        os.chown(home, owner, -1)
        command = pytest_command(f"--basetemp={home}/tests", *arguments)
        return subprocess.run(
            inside(cgroups, as_ordinary_user(command) if as_user else command),
            cwd=folder,
            env=variables(folder) | {"HOME": home} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
