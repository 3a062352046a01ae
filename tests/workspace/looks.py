"""Short ways to run a script in a workspace, and to compare trees."""

import hashlib
import os
import stat
import subprocess


def sh(place, script, **options):
    """In a workspace or a session. It must succeed."""
    run = getattr(place, "run_command", None) or place.exec
    result = run("sh", ["-ec", script], **options)
    assert result.verdict == "ok", result
    return result.stdout


def tree_of(workspace, commit=None):
    return {
        entry.path: (entry.kind, entry.mode, entry.sha256)
        for entry in workspace.entries("", commit, recursive=True)
    }


def tree_on_disk(root):
    tree = {}
    for path in (
        os.path.join(top, name) for top, folders, files in os.walk(root) for name in folders + files
    ):
        mode, name = os.lstat(path).st_mode, os.path.relpath(path, root)
        if stat.S_ISDIR(mode):
            tree[name] = ("folder", stat.S_IMODE(mode), None)
        elif stat.S_ISLNK(mode):
            tree[name] = ("link", 0o777, hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest())
        else:
            with open(path, "rb") as file:
                tree[name] = ("file", stat.S_IMODE(mode), hashlib.sha256(file.read()).hexdigest())
    return tree


def files_holding(folder, needle):
    """In another process: closing a database's file in this one would drop its locks."""
    found = subprocess.run(["grep", "-rlaF", "--", needle, folder], capture_output=True, text=True)
    assert not found.stderr
    return found.stdout.splitlines()
