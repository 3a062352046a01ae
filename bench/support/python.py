"""Gives sandbin and its peers the same clean Python.

A system's Python runs the `.pth` files of its packages at every start. That slows only a peer,
since sandbin pays it once, and so would flatter sandbin.
"""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import Catalog


@contextlib.contextmanager
def clean_python() -> Iterator[None]:
    """Makes a venv without pip, and names it in SANDBIN_PYTHON for all that is started here."""
    system = Catalog(EngineSettings(), lazy=True).find("python").toolchain.program
    ask = [system, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
    with tempfile.TemporaryDirectory(prefix="sandbin-bench-") as folder:
        os.chmod(folder, 0o755)
        subprocess.run([system, "-m", "venv", "--without-pip", folder], check=True)
        # A folder that a `.pth` file names can be imported from, but its own are not run.
        (packages,) = Path(folder).glob("lib/*/site-packages")
        (packages / "system.pth").write_bytes(subprocess.check_output(ask))
        os.environ["SANDBIN_PYTHON"] = f"{folder}/bin/python"
        yield
