"""Moves a session's work onto the latest commit of its base branch.

The merge is made in the trusted clone. Its files, and its `.git`, then replace the agent's.
"""

import base64

from sandbin.agents.delivery.pull_status import look_at_pull
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.capture import copy_to_trusted_clone, make_change_set, work_tree
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import Git, open_trusted_clone
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.state import is_merged
from sandbin.agents.session.turns import queue_turn
from sandbin.agents.session.workspaces import agent_workspace, trusted_clone
from sandbin.model.wire import Json
from sandbin.workspace.versions import entries
from sandbin.workspace.versions.tree import Tree
from sandbin.workspace.versions.workspace_row import WorkspaceRow, commit

_GIT_FOLDER = b"repo/.git"
_FETCH = """
git -C repo remote set-url origin "$REMOTE"
git -C repo fetch --quiet --no-tags origin "+refs/heads/$1:refs/remotes/origin/$1"
git -C repo rev-parse --verify "refs/remotes/origin/$1"
"""
_CONTAINS = 'if git -C repo merge-base --is-ancestor "$2" "$1" 2>/dev/null; then echo yes; fi'
_STAGE = """
cd repo
git read-tree "$1"
git -c core.safecrlf=false add --all
"""
# Merges the index with $2, as changes to $1. The three commits are made up so that $1 is their only
# ancestor, even if the base was rewritten or the work was squashed into it.
_MERGE = """
cd repo
old=$(git commit-tree -m old "$1^{tree}")
git update-ref --no-deref HEAD "$(git commit-tree -p "$old" -m own "$(git write-tree)")"
git update-ref refs/new-base "$(git commit-tree -p "$old" -m new "$2^{tree}")"
git merge --quiet --no-commit --no-ff new-base >/tmp/said 2>&1 || [ -e .git/MERGE_HEAD ] ||
    { cat /tmp/said >&2; exit 1; }
git -c core.quotePath=false ls-files --unmerged | cut -f 2 | uniq | head -n 100 | base64
git update-ref -d refs/new-base
rm -f .git/MERGE_* .git/AUTO_MERGE .git/ORIG_HEAD
"""
_MOVE_BRANCH = """
cd repo
git update-ref "refs/heads/$1" "$2"
git symbolic-ref HEAD "refs/heads/$1"
git read-tree --reset "$2"
"""
_TO_THE_AGENT = """The branch {base} has moved, and your work is now on top of {commit}.
These files conflict:

{files}

Most have conflict markers, where HEAD is your side. In the others, one side deleted or moved what
the other changed. Resolve each so that both sides' intent is kept, and remove the markers. Only
edit the files: no merge or rebase is in progress in git."""


async def fetch_base(git: Git, state: Json) -> str:
    [latest] = await git.run(_FETCH, state["base"])
    return latest


async def merge_index(git: Git, old: str, new: str) -> list[str]:
    """Brings the changes from `old` to `new` into the work tree. Returns the paths in conflict."""
    listed = base64.b64decode("".join(await git.run(_MERGE, old, new)))
    return [path[:300] for path in listed.decode(errors="replace").splitlines()]


def _changes(source: Tree, target: Tree) -> entries.Changes:
    """Returns what gives `target` the other's files. Unchanged ones keep their modes and times."""
    wanted, there = (
        work_tree(tree) | tree.below(_GIT_FOLDER) | {_GIT_FOLDER: entries.FOLDER}
        for tree in (source, target)
    )
    changes: dict[bytes, entries.TreeEntry | None] = {}
    for path in there.keys() - wanted.keys():
        changes |= dict.fromkeys(
            [path, *(target.below(path) if there[path].kind == "folder" else ())]
        )
    for path, entry in wanted.items():
        if path == _GIT_FOLDER or entries.differ(there.get(path), entry):
            is_replaced = entries.is_folder(there.get(path)) and not entries.is_folder(entry)
            changes |= dict.fromkeys(target.below(path) if is_replaced else ())
            changes[path] = entry
    return changes


def _conclude(claim: Claim, source: WorkspaceRow, target: WorkspaceRow, facts: Json) -> None:
    stores = claim.stores
    changes = _changes(source.tree(stores.database), target.tree(stores.database))
    with stores.database.transaction() as sql:
        commit(sql, stores.leases.lock_unleased(sql, target), changes, "write")
        claim.conclude(journal := jobs.fenced(sql, claim.job), "rebased", **facts)
        if facts["conflicts"]:
            files = "\n".join(f"- {path}" for path in facts["conflicts"])
            base, new = journal.state["base"], facts["baseCommit"][:12]
            # In a session that is closed or full, this raises and so undoes the rebase.
            queue_turn(journal, _TO_THE_AGENT.format(base=base, commit=new, files=files))


async def rebase(claim: Claim) -> None:
    await copy_to_trusted_clone(claim, state := await look_at_pull(claim))
    async with open_trusted_clone(claim, state, "read") as git:
        old, new = state["baseCommit"], await fetch_base(git, state)
        if new == old and not is_merged(state):
            await claim.write(lambda journal: claim.conclude(journal, "rebase_unneeded"))
            return
        if is_merged(state) and not await git.run(_CONTAINS, old, state["merge"]["mergeCommit"]):
            if new == old:
                raise jobs.RetryableError(f"{state['base']} does not show the merge yet")
            old = state["merge"]["commit"]  # that is on the base already, so move only later work
        await git.run(_STAGE, state["baseCommit"])
        conflicts = await merge_index(git, old, new)
        await git.run(_MOVE_BRANCH, state["branch"], new)
        found = await make_change_set(claim, git, state, new)
    source, target = [await claim.find(it(state["id"])) for it in (trusted_clone, agent_workspace)]
    facts = {"baseCommit": new, "provisioned": source.head, "conflicts": conflicts}
    facts["changeSet"] = None if conflicts else found  # nobody should review the markers
    await claim.threads(_conclude, claim, source, target, facts)


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    claim.conclude(journal, "rebase_failed", message=message)
