"""Compaction, which removes old versions. Only this and deleting a workspace remove its rows."""

import secrets

from sandbin.store.database import Transaction
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.workspace_row import WorkspaceRow, row_bytes

_ROWS_AT_ONCE = 20_000  # per transaction, so that other writers can run in between

# A row was current from its own commit until `next`, so a fork made in that range needs it.
_SURPLUS = """SELECT folder, name, number, sha256, size, next FROM (
    SELECT folder, name, number, sha256, size,
        row_number() OVER newest AS place, lag(number) OVER newest AS next
    FROM versions WHERE workspace = ?
    WINDOW newest AS (PARTITION BY folder, name ORDER BY number DESC)
) AS v WHERE place > ? AND NOT EXISTS (
    SELECT 1 FROM workspaces f WHERE f.parent = ? AND f.base >= v.number AND f.base < v.next
) LIMIT ?"""


def compact(stores: Stores, workspace: WorkspaceRow, keep_versions: int) -> int:
    """Remove old versions, keeping `keep_versions` of each path. Returns how many were removed."""
    total, removed = 0, _ROWS_AT_ONCE
    while removed == _ROWS_AT_ONCE:
        with stores.database.transaction() as sql:
            removed = _remove_some(sql, stores.leases.lock_unleased(sql, workspace), keep_versions)
        total += removed
    stores.contents.sweep()
    if total:
        stores.database.scrub()
    return total


def _remove_some(sql: Transaction, workspace: WorkspaceRow, keep_versions: int) -> int:
    if not (rows := sql.rows(_SURPLUS, workspace.id, keep_versions, workspace.id, _ROWS_AT_ONCE)):
        return 0
    batch, sizes = secrets.token_hex(8), {row[3]: row[4] for row in rows if row[3]}
    sql.many(  # pins with no holder, so the sweep erases the contents that nothing else uses
        "INSERT INTO pins VALUES (?, ?, ?, ?, '')",
        [(batch, *item, workspace.tenant) for item in sizes.items()],
    )
    sql.many(
        "DELETE FROM versions WHERE workspace = ? AND folder = ? AND name = ? AND number = ?",
        [(workspace.id, *row[:3]) for row in rows],
    )
    oldest = max(workspace.oldest, *(row[5] for row in rows))
    sql.rows(
        """DELETE FROM commits WHERE workspace = ? AND number > ? AND number < ? AND NOT EXISTS (
            SELECT 1 FROM versions v
            WHERE v.workspace = commits.workspace AND v.number = commits.number AND v.version > 0
        )""",
        workspace.id,
        workspace.base,
        oldest,
    )
    sql.rows(
        """UPDATE workspaces SET oldest = ?, written_bytes = ?, compactions = compactions + 1
        WHERE id = ?""",
        oldest,
        min(workspace.written_bytes, _history_bytes(sql, workspace)),
        workspace.id,
    )
    return len(rows)


def _history_bytes(sql: Transaction, workspace: WorkspaceRow) -> int:
    [(rows, path_bytes, content_bytes)] = sql.rows(
        """SELECT sum(count), sum(path_bytes), sum(size) FROM (
            SELECT count(*) AS count, sum(length(folder) + length(name)) AS path_bytes,
                max(size) AS size
            FROM versions WHERE workspace = ? GROUP BY sha256
        ) AS by_content""",
        workspace.id,
    )
    return row_bytes(int(rows), int(path_bytes)) + int(content_bytes)
