"""Queries for individual versions: those of one path, or all of them in commit order."""

from typing import NamedTuple

from sandbin.store.database import Row, Sql
from sandbin.workspace.versions.entries import split
from sandbin.workspace.versions.tree import COLUMNS, Tree, Version, read_version, within
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_DATED = f"""SELECT {COLUMNS}, (
    SELECT created_at FROM commits WHERE workspace = v.workspace AND number = v.number
) FROM versions v WHERE v.workspace = ?"""


class TimestampedVersion(NamedTuple):
    """A version of a path, with the time of its commit."""

    path: bytes
    version: Version
    committed_at: int


def _dated(row: Row) -> TimestampedVersion:
    return TimestampedVersion(*read_version(row), row[-1] or 0)


def of_path(
    sql: Sql, workspace: WorkspaceRow, path: bytes, limit: int, up_to: int = 1 << 62
) -> list[TimestampedVersion]:
    """Return a path's versions, newest first.

    For a fork, these are its own versions and the one that it inherited.
    """
    rows = sql.rows(
        f"""{_DATED} AND folder = ? AND name = ? AND number <= ? AND version <= ?
        ORDER BY number DESC LIMIT ?""",
        workspace.id,
        *split(path),
        workspace.head,
        up_to,
        limit,
    )
    found = list(map(_dated, rows))
    if len(found) < limit and workspace.lineage:
        first = Tree(sql, workspace.lineage).version(path)
        if first and first.entry and first.number <= up_to:
            found.append(TimestampedVersion(path, first, workspace.created_at))
    return found


def numbered(
    sql: Sql, workspace: WorkspaceRow, path: bytes, number: int
) -> TimestampedVersion | None:
    found = of_path(sql, workspace, path, 1, number)
    return found[0] if found and found[0].version.number == number else None


def in_folder(
    sql: Sql, workspace: WorkspaceRow, folder: bytes, limit: int
) -> list[TimestampedVersion]:
    """Return the versions of the paths under a folder, newest first."""
    where, bounds = within(folder)
    rows = sql.rows(
        f"""{_DATED} AND {where} AND number <= ? AND version > 0
        ORDER BY number DESC, folder, name LIMIT ?""",
        workspace.id,
        *bounds,
        workspace.head,
        limit,
    )
    return list(map(_dated, rows))


def following(
    sql: Sql, workspace: WorkspaceRow, commit: int, skip: int, limit: int
) -> list[TimestampedVersion]:
    """Return the versions from `commit` onwards, in commit order.

    A commit gets its number under the workspace's lock. So no commit with a number up to the head
    can appear later, whatever order the transactions began in.
    """
    where, bounds = within(b"")
    rows = sql.rows(
        f"""{_DATED} AND {where} AND number >= ? AND number <= ? AND version > 0
        ORDER BY number, folder, name LIMIT ? OFFSET ?""",
        workspace.id,
        *bounds,
        commit,
        workspace.head,
        limit,
        skip,
    )
    return list(map(_dated, rows))
