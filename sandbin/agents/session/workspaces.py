"""A session's two hidden workspaces, and the change sets that one of them keeps.

The agent has the desk, and can spoil all of it. The vault has a clone whose `.git` no agent ever
touches, and only there does sandbin run git.
"""

from sandbin.model.wire import Json
from sandbin.workspace.registry.workspaces import OF_AN_AGENT
from sandbin.workspace.versions.entries import to_text

REPOSITORY, PATCH, FILES = b"repo", b"patch", b"files"
_STATUSES = {b"A": "added", b"D": "deleted"}


def agent_workspace(session: str) -> str:
    return OF_AN_AGENT + session


def trusted_clone(session: str) -> str:
    return f"{OF_AN_AGENT}{session}.git"


def read_files(listing: bytes) -> list[Json]:
    """Of `git diff-tree -z --raw --numstat`, which gives two fields for each file and then one."""
    fields = listing.split(b"\0")[:-1]
    count = len(fields) // 3
    files = []
    for n, figures in enumerate(fields[2 * count :]):
        old, new, _, _, status = fields[2 * n][1:].split()
        added, deleted, path = figures.split(b"\t", 2)
        files.append(
            {
                "path": to_text(path),
                "status": _STATUSES.get(status, "modified"),
                "oldMode": old.decode() if int(old) else None,
                "mode": new.decode() if int(new) else None,
                "binary": (is_binary := added == b"-"),
                "additions": 0 if is_binary else int(added),
                "deletions": 0 if is_binary else int(deleted),
            }
        )
    return files
