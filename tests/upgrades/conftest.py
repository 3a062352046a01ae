"""Each release, built from this repository's own history."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.conftest import world  # noqa: F401
from tests.support.servers import ONLY_A_FEW

RELEASES = ["bd599ab"]
PROJECT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def only_settings_that_releases_know(monkeypatch):
    for name in ("SANDBIN_PROCESSES", "SANDBIN_MIN_PROCESSES"):
        monkeypatch.delenv(name)
    monkeypatch.delitem(ONLY_A_FEW, "SANDBIN_MORE_LANGUAGES")


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The variables under which `python -m sandbin` is that release."""
    folder = tmp_path_factory.mktemp(request.param)
    archive = subprocess.run(["git", "archive", request.param], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the commit {request.param} is not in this copy's history")
    (folder / "source").mkdir()
    subprocess.run(["tar", "-x", "-C", folder / "source"], input=archive.stdout, check=True)
    install = ["install", "--quiet", "--no-deps", "--target", folder / "site", folder / "source"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    variables = {"PYTHONPATH": str(folder / "site"), "PYTHONSAFEPATH": "1"}
    where = "import sandbin; print(sandbin.__file__)"
    found = subprocess.check_output([sys.executable, "-c", where], env=variables, text=True)
    assert found.startswith(variables["PYTHONPATH"])
    return variables
