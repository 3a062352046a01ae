"""Turns the work tree in the agent's workspace into a change set.

Only the files are copied to the trusted clone, as rows in the version log. The agent's `.git` is
not copied, so any hooks, filters and settings that it left there stay behind.
"""

from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import Git, open_trusted_clone
from sandbin.agents.jobs.queue import PermanentError
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.state import turn_at
from sandbin.agents.session.workspaces import (
    FILES,
    PATCH,
    REPOSITORY,
    agent_workspace,
    read_files,
    trusted_clone,
)
from sandbin.model.wire import Json
from sandbin.workspace.versions import entries
from sandbin.workspace.versions.tree import Tree
from sandbin.workspace.versions.workspace_row import WorkspaceRow, commit

_CAPTURE = """
cd repo
export GIT_INDEX_FILE=/tmp/index
git read-tree "$1"
git -c core.safecrlf=false add --all
commit=$(git commit-tree -p "$1" -m "$2" "$(git write-tree)")
git update-ref "refs/changes/$commit" "$commit"
git diff-tree -r --patch --binary --full-index --no-renames "$1" "$commit" >../patch
git diff-tree -r -z --raw --numstat --no-renames "$1" "$commit" >../files
echo "$commit"
if grep -Eaq '^[+]>{7,} new-base' ../patch; then echo markers; fi
"""


def work_tree(tree: Tree) -> dict[bytes, entries.TreeEntry]:
    """Return the work tree's entries, leaving out `.git`.

    Modes are reduced to the two that git records, so that git can read every file.
    """
    return {
        path: entry._replace(mode=0o755 if entry.kind == "folder" or entry.mode & 0o100 else 0o644)
        if entry.kind != "link"
        else entry
        for path, entry in tree.below(REPOSITORY).items()
        if b".git" not in path.lower().split(b"/")
    }


def _copy(claim: Claim, source: WorkspaceRow, target: WorkspaceRow) -> None:
    stores = claim.stores
    if not entries.is_folder(source.tree(stores.database).entry(REPOSITORY)):
        raise PermanentError("/work/repo is no longer a folder")
    wanted, there = (work_tree(workspace.tree(stores.database)) for workspace in (source, target))
    changes = dict.fromkeys(there.keys() - wanted.keys()) | {
        path: entry for path, entry in wanted.items() if entries.differ(there.get(path), entry)
    }
    with stores.database.transaction() as sql:
        commit(sql, stores.leases.lock_unleased(sql, target), changes, "write")
        jobs.fenced(sql, claim.job)


def _describe(claim: Claim, workspace: WorkspaceRow, git_commit: str) -> Json | None:
    patch = workspace.tree(claim.stores.database).entry(PATCH)
    if not (patch and patch.size and patch.sha256):
        return None
    files = read_files(b"".join(claim.stores.files.read(workspace, FILES, None)))
    return {
        "id": patch.sha256.hex(),
        "commit": git_commit,
        "kept": workspace.head,
        "bytes": patch.size,
        "fileCount": len(files),
        **{name: sum(file[name] for file in files) for name in ("additions", "deletions")},
    }


async def copy_to_trusted_clone(claim: Claim, state: Json) -> None:
    source, target = (
        await claim.find(agent_workspace(state["id"])),
        await claim.find(trusted_clone(state["id"])),
    )
    await claim.threads(_copy, claim, source, target)


async def make_change_set(claim: Claim, git: Git, state: Json, base_commit: str) -> Json | None:
    """Compares the trusted clone's work tree with a commit. This ends the sandbox of `git`."""
    made, *markers = await git.run(_CAPTURE, base_commit, state["title"] or state["branch"])
    await git.session.commit(keep_open=False)
    clone = await claim.find(trusted_clone(state["id"]))
    found = await claim.threads(_describe, claim, clone, made)
    return found and found | {"hasConflictMarkers": bool(markers)}


async def capture(claim: Claim) -> None:
    await copy_to_trusted_clone(claim, state := await claim.state())
    async with open_trusted_clone(claim, state, "none") as git:
        found = await make_change_set(claim, git, state, state["baseCommit"])
    turn = turn_at(state, claim.job.cause)["id"]
    await claim.write(lambda e: claim.conclude(e, "changes_captured", turn=turn, changeSet=found))


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    turn = turn_at(journal.state, claim.job.cause)["id"]
    message = f"Its files are kept, but no change set could be made of them: {message}"
    claim.conclude(journal, "capture_failed", turn=turn, message=message)
