"""How long `sandbin run` takes from launch to exit, beside what it cannot do without."""

import sys

from bench.support.peers import run_once
from bench.support.session import Session, each, python_jobs
from sandbin._command import COMMAND


def command(session: Session) -> None:
    jobs, quiet = python_jobs(), ["/bin/sh", "-c", 'exec "$@" 2> /dev/null', "sh"]
    ours = [*quiet, *COMMAND, "run", "--python", session.program("python"), "-l", "python", "-e"]
    least = [*quiet, sys.executable, "-c", "import argparse, asyncio, sys; exec(sys.argv[1])"]
    launched, floor = session.in_turns(
        (each(jobs, lambda job: run_once([*ours, job.code], job)), 30),
        (each(jobs, lambda job: run_once([*least, job.code], job)), 30),
    )
    session.compare("`sandbin run`, launch to exit", launched, floor, 1.25, "importing asyncio")
