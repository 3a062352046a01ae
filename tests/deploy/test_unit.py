"""`make proofs` also starts the unit, under a real systemd."""

import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "deploy" / "sandbin.service"


@pytest.mark.needs("systemd-analyze")
@pytest.mark.parametrize(("extra", "clean"), [("", True), ("[Service]\nDelegat=yes\n", False)])
def test_systemd_has_no_complaint(tmp_path, extra, clean):
    installed = str(Path(sys.executable).with_name("sandbin"))
    (copy := tmp_path / UNIT.name).write_text(
        UNIT.read_text().replace("/usr/local/bin/sandbin", installed) + extra
    )
    done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert ((done.returncode, done.stdout + done.stderr) == (0, "")) == clean, done.stderr
