"""Reads and changes a workspace's files without a process. Each change is one short commit."""

import itertools
import time
from collections.abc import Callable, Generator
from typing import IO, Protocol

from sandbin._errors import BadRequest, NotFound
from sandbin.store.database import Database
from sandbin.workspace.versions.contents import Contents, Staging
from sandbin.workspace.versions.entries import (
    FOLDER,
    Changes,
    TreeEntry,
    check_path,
    differ,
    is_folder,
    join,
    parents,
    quote_path,
)
from sandbin.workspace.versions.leases import Leases, busy
from sandbin.workspace.versions.tree import Tree
from sandbin.workspace.versions.workspace_row import WorkspaceRow, commit

_MOUNT_POINT = b"/work/"
_MAX_LINKS = 40
_MAX_STEPS = 512  # each is a query, perhaps while no other commit can be written


class Lookup(Protocol):
    def entry(self, path: bytes) -> TreeEntry | None: ...


def placed(tree: Tree, entries: dict[bytes, TreeEntry]) -> Changes:
    """Return changes that add `entries` and any missing parent folders.

    Raises BadRequest if a folder would replace a file, or a file a folder.
    """
    folders = {parent for path in entries for parent in parents(path)}
    found = tree.entries(folders | entries.keys())
    for path, entry in entries.items():
        if path in found and is_folder(found[path]) != is_folder(entry):
            raise BadRequest(f"{quote_path(path)} is a {found[path].kind}; remove it first")
    for folder in folders:
        if not is_folder(there := entries.get(folder) or found.get(folder, FOLDER)):
            raise BadRequest(f"{quote_path(folder)} is a {there.kind}, so nothing can be put in it")
    return dict.fromkeys(folders - found.keys(), FOLDER) | entries


class WorkspaceFiles:
    def __init__(self, database: Database, contents: Contents, leases: Leases) -> None:
        self._database = database
        self._contents = contents
        self._leases = leases

    def resolve(
        self, workspace: WorkspaceRow, tree: Lookup, path: bytes, *, to_the_end: bool = True
    ) -> tuple[bytes, TreeEntry | None]:
        """Resolve a path, following symlinks as a command would, but never out of the workspace."""
        if (entry := tree.entry(path)) and (entry.kind != "link" or not to_the_end):
            return path, entry  # the entry exists, so all its parents are folders
        here, ahead, links = b"", path.split(b"/"), 0
        for step in itertools.count():
            if not ahead:
                break
            if step > _MAX_STEPS:
                raise BadRequest(f"{quote_path(path)} leads through too many links")
            name = ahead.pop(0)
            if name == b".." and here:
                here = here.rpartition(b"/")[0]
            elif name == b"..":
                raise BadRequest(f"{quote_path(path)} leads out of the workspace")
            elif name not in (b"", b"."):
                entry = tree.entry(join(here, name))
                if not entry or entry.kind != "link" or not (ahead or to_the_end):
                    here = check_path("path", join(here, name))
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise BadRequest(f"{quote_path(path)} leads through too many links")
                target = self._contents.read(workspace.tenant, join(here, name), entry)
                if (target + b"/").startswith(_MOUNT_POINT):
                    here, target = b"", target[len(_MOUNT_POINT) :]
                elif target.startswith(b"/"):
                    raise BadRequest(
                        f"{quote_path(path)} leads out of the workspace, to {quote_path(target)}"
                    )
                ahead[:0] = target.split(b"/")
        return here, tree.entry(here)

    def locate(
        self, workspace: WorkspaceRow, tree: Tree, path: bytes, *, to_the_end: bool = True
    ) -> tuple[bytes, TreeEntry]:
        found, entry = self.resolve(workspace, tree, path, to_the_end=to_the_end)
        if not entry:
            raise NotFound(f"{workspace.name} has no {quote_path(path)} at commit {tree.commit}")
        return found, entry

    def read(
        self, workspace: WorkspaceRow, path: bytes, at: int | None
    ) -> Generator[bytes, None, None]:
        path, entry = self.locate(workspace, workspace.tree(self._database, at), path)
        if is_folder(entry):
            raise BadRequest(f"{quote_path(path)} is a folder; list it, or download it")
        return self._contents.pieces(workspace.tenant, path, entry)

    def check_free(self, workspace: WorkspaceRow) -> None:
        """Raise Conflict if the workspace is leased.

        Call this early, to avoid storing contents for a commit that would be refused.
        """
        if lease := self._leases.current(self._database, workspace):
            raise busy(workspace, lease)

    def edit(
        self,
        workspace: WorkspaceRow,
        kind: str,
        plan: Callable[[Tree], Changes],
        staging: Staging | None = None,
    ) -> WorkspaceRow:
        with self._database.transaction() as sql:
            workspace = self._leases.lock_unleased(sql, workspace)
            if staging:
                staging.settle(sql)
            return commit(sql, workspace, plan(workspace.tree(sql)), kind)

    def write(
        self, workspace: WorkspaceRow, path: bytes, content: IO[bytes], mode: int | None
    ) -> WorkspaceRow:
        self.check_free(workspace)

        def plan(tree: Tree) -> Changes:
            target, old = self.resolve(workspace, tree, path)
            if is_folder(old):
                raise BadRequest(f"{quote_path(target)} is a folder, so it cannot be written")
            own_mode = mode if mode is not None else old.mode if old else 0o644
            entry = TreeEntry("file", own_mode, size, sha256, time.time_ns())
            entry = entry._replace(owner=old.owner if old else 0)
            return placed(tree, {target: entry})

        with Staging(self._contents, workspace.tenant) as staging:
            size, sha256 = staging.add(content)
            return self.edit(workspace, "write", plan, staging)

    def remove(self, workspace: WorkspaceRow, path: bytes) -> WorkspaceRow:
        def plan(tree: Tree) -> Changes:
            target, entry = self.locate(workspace, tree, path, to_the_end=False)
            return dict.fromkeys([target, *(tree.below(target) if is_folder(entry) else ())])

        if not path:
            raise BadRequest("path is the root, which cannot be removed; name what is in it")
        return self.edit(workspace, "remove", plan)

    def restore(self, workspace: WorkspaceRow, wanted: int) -> WorkspaceRow:
        """Restore the files of commit `wanted`, as a new commit.

        Changed files get the current time as their mtime, so that build tools notice.
        """

        with self._database.transaction() as sql:
            workspace = self._leases.lock_unleased(
                sql, workspace
            )  # lock first, to keep compaction out
            past, tree = workspace.tree(sql, wanted), workspace.tree(sql)
            paths = tree.touched_since(wanted)
            then, now = past.entries(paths), tree.entries(paths)
            changes = {
                path: _touched(then.get(path))
                for path in paths
                if differ(then.get(path), now.get(path))
            }
            return commit(sql, workspace, changes, "restore", str(wanted))


def _touched(entry: TreeEntry | None) -> TreeEntry | None:
    return entry._replace(modified_ns=time.time_ns()) if entry and not is_folder(entry) else entry
