"""Names a session's two hidden workspaces, and reads the change sets stored in one of them.

The agent works in the agent workspace and can corrupt anything there. The trusted clone has a
`.git` that no agent ever touches, and it is the only place where sandbin runs git.
"""

from sandbin.model.wire import Json
from sandbin.workspace.registry.workspaces import AGENT_PREFIX
from sandbin.workspace.versions.entries import to_text

REPOSITORY, PATCH, FILES = b"repo", b"patch", b"files"
_STATUSES = {b"A": "added", b"D": "deleted"}


def agent_workspace(session: str) -> str:
    return AGENT_PREFIX + session


def trusted_clone(session: str) -> str:
    return f"{AGENT_PREFIX}{session}.git"


def read_files(listing: bytes) -> list[Json]:
    """Parse the output of `git diff-tree -z --raw --numstat` into one record per file.

    The output has two raw fields for each file, followed by one numstat field for each file.
    """
    fields = listing.split(b"\0")[:-1]
    count = len(fields) // 3
    files = []
    for n, counts in enumerate(fields[2 * count :]):
        old, new, _, _, status = fields[2 * n][1:].split()
        added, deleted, path = counts.split(b"\t", 2)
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
