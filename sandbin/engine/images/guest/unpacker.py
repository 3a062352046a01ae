"""Does all that reads an image's own bytes. Runs in a sandbox, and executes nothing of the image.

It reads a job from /work/job.json, and prints its answer as JSON.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from .tree import Refusal, Tree

_IMAGE, _SOURCE = "/image", "/source"


def unpack(job: dict[str, Any]) -> dict[str, Any]:
    from .extraction import Extraction

    tree = Tree(_IMAGE)
    with open(0, "rb", 1 << 20) as source:
        answer = Extraction(tree).apply(source, job["mostBytes"])  # type: ignore[arg-type]
    tree.finish()
    return answer


def copy(job: dict[str, Any]) -> dict[str, Any]:
    from .copying import Copy

    target = Copy(_IMAGE, Tree(_SOURCE), job)
    target.run()
    return {"digest": target.digest.hexdigest()}


def describe(job: dict[str, Any]) -> dict[str, Any]:
    tree = Tree(_IMAGE)
    work = tree.resolve("/work")
    has_work = os.path.isdir(work) and bool(os.listdir(work))
    try:
        owner = tree.find_ids(job["user"] or "0:0")
    except Refusal:  # a command can still name another user
        owner = 0, 0
    return {"owner": owner, "hasWork": has_work}


def find_program(job: dict[str, Any]) -> dict[str, Any]:
    """Finds the first of the paths that is a program, and the file that it leads to."""
    tree = Tree(_IMAGE)
    for path in job["paths"]:
        if os.path.isfile(real := tree.resolve(path)) and os.stat(real).st_mode & 0o111:
            return {"path": path, "real": real[len(_IMAGE) :]}
    return {}


def main() -> None:
    os.umask(0)
    with open("/work/job.json") as file:
        job = json.load(file)
    works = {work.__name__: work for work in (unpack, copy, describe, find_program)}
    try:
        answer = works[job["work"]](job)
    except Refusal as refusal:
        answer = {"refusal": str(refusal)}
    except Exception as error:  # each decompressor, and tarfile, has errors of its own
        cause = ascii(getattr(error, "strerror", None) or str(error) or type(error).__name__)[1:300]
        what = "it is not a whole tar archive: " if job["work"] == "unpack" else ""
        answer = {"refusal": what + cause[:-1]}
    json.dump(answer, sys.stdout)
