"""The single file beside the installed command, from launch to the first result."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.support.session import Session, Side, each, python_jobs
from sandbin.client.load import LoadJob, Sample

_BINARY = Path(__file__).parents[2] / "dist" / "sandbin"


def _launches(program: Path, *, unpacked: bool = True) -> Side:
    def launch(job: LoadJob) -> Sample:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({} if unpacked else {"XDG_CACHE_HOME": empty})
            command = [str(program), "run", "-l", job.language, "-e", job.code]
            began = time.perf_counter()
            done = subprocess.run(
                command, input="", env=environment, capture_output=True, text=True
            )
            ms = (time.perf_counter() - began) * 1000
        job.check("error" if done.returncode else "ok", done.stdout)
        return Sample(ms, cold=True)

    return each(python_jobs(), launch)


def binary(session: Session) -> None:
    megabytes = _BINARY.stat().st_size / 1e6
    session.add("The single file's size, MB", "", "", megabytes, 25)
    first, later, installed = session.in_turns(
        (_launches(_BINARY, unpacked=False), 30),
        (_launches(_BINARY), 30),
        (_launches(Path(sys.executable).with_name("sandbin")), 30),
    )
    session.compare("Its first launch, to a result", first, installed, 2, "installed")
    session.compare("Its later launches", later, installed, 2, "installed")
