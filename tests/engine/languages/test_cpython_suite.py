"""Part of CPython's own tests, forked in a sandbox and outside it. Every difference has a reason."""

import json
import os
import subprocess
import tempfile

import pytest

from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import Catalog

PYTHON = Catalog(EngineSettings()).find("python").toolchain.program
MODULES = """atexit epoll exceptions fcntl fileio fork1 gc mmap os pathlib posix pwd random
resource select shutil site sys tempfile thread threading time traceback warnings weakref""".split()  # noqa: SIM905

DRIVER = """
import json, sys, unittest
from test import support
support.use_resources = []  # no network, and nothing large
support.verbose = 0
outcomes = {{}}
class Result(unittest.TestResult):
    def startTest(self, test): outcomes[test.id()] = 'passed'
    def addSkip(self, test, why): outcomes[test.id()] = 'skipped: ' + why
    def addError(self, test, error): outcomes[test.id()] = 'failed: ' + repr(error[1])[:300]
    addFailure = addError
    def addSubTest(self, test, _, error): error and self.addError(test, error)
if __name__ == '__main__':
    unittest.defaultTestLoader.loadTestsFromName('test.test_{}').run(Result())
    print('\\n' + json.dumps(outcomes))
"""

ACCOUNTED_FOR = {
    "os.ChownFileTests.test_chown_without_permission": "no other uid is mapped: EINVAL, not EPERM",
    **dict.fromkeys(
        (f"os.FileTests.test_splice{case}" for case in ("", "_offset_in", "_offset_out")),
        "the filter refuses splice",
    ),
    "resource.ResourceTest.test_fsize_ismax": "a run has a limit on file size",
}


def outside(code):
    """As an ordinary user, which a guest is."""
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        with open(f"{folder}/main.py", "w") as file:
            file.write(code)
        environment = {"PATH": "/usr/bin:/bin", "HOME": folder, "LANG": "C.UTF-8", "TZ": "UTC"}
        return subprocess.run(
            ["env", "--default-signal", PYTHON, "main.py"],
            input="",
            cwd=folder,
            env=environment | {"PYTHONUNBUFFERED": "1"},
            capture_output=True,
            text=True,
            errors="replace",
            start_new_session=True,
            **user,
        ).stdout


@pytest.mark.parametrize("module", MODULES)
def test_cpythons_tests_end_alike_inside_and_outside(runner, module, tmp_path):
    if subprocess.run(
        [PYTHON, "-c", "import test.test_os"], cwd=tmp_path, capture_output=True
    ).returncode:
        pytest.skip("CPython's test suite (libpython3-testsuite) is not installed")
    code = DRIVER.format(module)
    limits = {"wall_clock_ms": "4m", "memory_bytes": "1G", "pids": 256, "cpu_percent": 200}
    limits |= {"open_files": 1024, "tmpfs_bytes": "256M", "file_size_bytes": "8G"}
    result = runner.run("python", code, limits=limits)
    assert result.verdict == "ok", result.stderr
    ours, theirs = (json.loads(text.splitlines()[-1]) for text in (result.stdout, outside(code)))
    assert "passed" in ours.values()
    unexplained = {
        name: (ours.get(name), theirs.get(name))
        for name in ours.keys() | theirs.keys()
        if ours.get(name, "")[:6] != theirs.get(name, "")[:6]
        and name.removeprefix("test.test_") not in ACCOUNTED_FOR
    }
    assert not unexplained, "\n".join(f"{name}: {pair}" for name, pair in unexplained.items())
