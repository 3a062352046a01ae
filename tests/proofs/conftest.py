import os
import tempfile
from pathlib import Path

import pytest

from tests.proofs.stage import PYTHON, stage


@pytest.fixture(scope="module")
def staged():
    if not os.path.exists(PYTHON):
        pytest.skip(f"{PYTHON} is not installed")
    with tempfile.TemporaryDirectory(prefix="sandbin-staged-") as folder:
        stage(Path(folder))
        yield Path(folder)
