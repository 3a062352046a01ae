"""The clients that `make e2b-clients` installs, and the marks of the tests that need them."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).with_name("scripts")
FOLDER = ROOT / "build" / "e2b-clients"
OLD_PYTHON = FOLDER / "old" / "bin" / "python"
NEW_PYTHON = FOLDER / "new" / "bin" / "python"
NODE_MODULES = FOLDER / "js" / "node_modules"
INDEX = "packages.test"  # guests reach port 8000 of the clients' loopback by this name

needs_own_network = pytest.mark.needs("root", "unshare", "nsenter", "ip")


def needs_clients(name):
    reason = f"build/e2b-clients/{name} is not installed: run `make e2b-clients`"
    return pytest.mark.skipif(not (FOLDER / name / ".installed").exists(), reason=reason)
