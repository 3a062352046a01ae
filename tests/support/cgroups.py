"""Runs a command as another user, or in cgroups of its own."""

import contextlib
import os
import subprocess
import sys

from sandbin.engine.host.delegation import take_cgroups
from tests.support.evidence import eventually, unique_name

USER = 61234


def as_ordinary_user(command):
    return ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", *command]


def inside(cgroups, command):
    enter = "".join(f"echo $$ > '{folder}/cgroup.procs'; " for folder in cgroups)
    return ["sh", "-ec", enter + 'exec "$@"', "sh", *command]


@contextlib.contextmanager
def own_cgroups(owner):
    """One in each hierarchy, below the tests' own, delegated to `owner`."""
    name = unique_name()
    trees = take_cgroups(os.environ.get("SANDBIN_CGROUP"), owns_process=False)
    folders = [tree.folder / name for tree in trees]
    for folder in folders:
        folder.mkdir()
        for path in (folder, *folder.iterdir()):
            os.chown(path, owner, -1)
    try:
        yield folders
    finally:
        for folder in folders:
            eventually(lambda folder=folder: not (folder / "cgroup.procs").read_text())
            folder.rmdir()  # which fails if sandbin left a cgroup in it


if __name__ == "__main__":
    with own_cgroups(os.geteuid()) as cgroups:
        status = subprocess.call(inside(cgroups, sys.argv[1:]))
    sys.exit(status)
