"""Commits, and the differences between them."""

from collections.abc import Sequence

from sandbin._units import MIB
from sandbin.model.workspaces import Change, Commit, Entry
from sandbin.store.database import Sql
from sandbin.workspace.versions.contents import INLINE_BYTES, Contents
from sandbin.workspace.versions.entries import (
    TreeEntry,
    differ,
    is_folder,
    is_in_work,
    split,
    to_text,
)
from sandbin.workspace.versions.ignoring import GitIgnore
from sandbin.workspace.versions.patches import Patcher
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_NAMES = ("number", "created_at", "kind", "source", "changed", "bytes", "entries")
_PATCHED_BYTES = 2 * MIB  # total size of the files that get a patch in one diff


def commits(
    sql: Sql, workspace: WorkspaceRow, path: bytes, before: int | None, limit: int
) -> list[Commit]:
    """List commits, newest first. With a path, list only those that changed it or its contents."""
    where, values = "", ()
    if path:
        where = """AND number IN (
            SELECT number FROM versions WHERE workspace = ? AND folder = ? AND name = ?
            UNION SELECT number FROM versions WHERE workspace = ? AND folder >= ? AND folder < ?)"""
        values = (workspace.id, *split(path), workspace.id, path + b"/", path + b"0")  # type: ignore[assignment]
    rows = sql.rows(
        f"""SELECT number, created_at, kind, source, changed, bytes, entries FROM commits
        WHERE workspace = ? AND number < ? {where} ORDER BY number DESC LIMIT ?""",
        workspace.id,
        workspace.head + 1 if before is None else before,
        *values,
        limit,
    )
    return [Commit(**dict(zip(_NAMES, row, strict=True))) for row in rows]


def describe(path: bytes, entry: TreeEntry) -> Entry:
    return Entry(
        path=to_text(path),
        kind=entry.kind,
        mode=entry.mode,
        size=entry.size,
        sha256=entry.sha256.hex() if entry.sha256 else None,
        modified_at=None if entry.kind == "folder" else entry.modified_ns // 1_000_000,
    )


def diff(
    sql: Sql,
    contents: Contents,
    workspace: WorkspaceRow,
    first: int,
    second: int,
    only: Sequence[bytes] = (),
    *,
    gitignore: bool = False,
) -> list[Change]:
    """Compare two commits. `only` lists the files and folders to compare, if not all.

    With `gitignore`, what the second commit's .gitignore files ignore is left out.
    """

    def read(path: bytes) -> bytes:
        entry = trees[1].entry(path)
        is_readable = entry and entry.kind == "file" and entry.size <= INLINE_BYTES
        return contents.read(workspace.tenant, path, entry) if entry and is_readable else b""

    trees = workspace.tree(sql, first), workspace.tree(sql, second)
    prefixes = tuple(path and path + b"/" for path in only) or b""
    paths = trees[second > first].touched_since(min(first, second))
    paths = [path for path in paths if is_in_work(path) and (path + b"/").startswith(prefixes)]
    before, after = (tree.entries(paths) for tree in trees)
    if gitignore:
        ignores, either = GitIgnore(read).ignores, before | after
        paths = [path for path in paths if not ignores(path, is_folder=is_folder(either.get(path)))]
    changes, bytes_left, patcher = [], _PATCHED_BYTES, Patcher()
    for path in paths:
        if not differ(old := before.get(path), new := after.get(path)):
            continue
        patch, sides = None, [entry for entry in (old, new) if entry]
        if bytes_left > 0 and all(e.kind == "file" and e.size <= INLINE_BYTES for e in sides):
            bytes_left -= sum(entry.size + 256 for entry in sides)
            texts = [entry and contents.read(workspace.tenant, path, entry) for entry in (old, new)]
            patch = patcher.unified(path, *texts)
        changes.append(
            Change(
                path=to_text(path),
                change="modified" if old and new else "added" if new else "deleted",
                before=old and describe(path, old),
                after=new and describe(path, new),
                patch=patch,
            )
        )
    return changes
