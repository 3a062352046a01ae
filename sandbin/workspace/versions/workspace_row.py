"""A workspace's row in the database, and the functions that write a commit."""

import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import MIB, format_bytes, quote
from sandbin.model.wire import Json
from sandbin.store.database import Row, Sql, Transaction, placeholders
from sandbin.workspace.versions.entries import Changes, TreeEntry, split
from sandbin.workspace.versions.holders import now_ms
from sandbin.workspace.versions.tree import Tree, Version

_BYTES_FOR_AN_ENTRY = 4096  # the space an entry takes in a checkout, however small it is
_BYTES_FOR_A_ROW = 256
_COPIES_OF_A_PATH = 8  # counts the row, its indexes, and the page space that a long path wastes
_HISTORY_QUOTAS = 16


class WorkspaceRow(NamedTuple):
    id: int
    tenant: str
    name: str
    parent: int | None
    base: int  # its first commit
    lineage: list[tuple[int, int]]  # (workspace id, last visible commit) of each ancestor
    head: int
    bytes: int
    entries: int
    written_bytes: int
    quota_bytes: int
    settings: Json
    created_at: int
    fence: int
    holder: str | None
    lease: Json | None
    oldest: int  # the first commit that compaction has left complete
    compactions: int

    def tree(self, sql: Sql, commit: int | None = None) -> Tree:
        if commit is not None and not self.oldest <= commit <= self.head:
            why = " since it was compacted" * (self.base <= commit < self.oldest)
            kept = f"it has {self.oldest} to {self.head}"
            raise NotFound(f"{self.name} has no commit {commit}{why}; {kept}")
        return Tree(sql, [(self.id, self.head if commit is None else commit), *self.lineage])

    @property
    def max_entries(self) -> int:
        return max(1024, self.quota_bytes // _BYTES_FOR_AN_ENTRY)

    def check_quota(self, size: int, entries: int = 0) -> None:
        """Raise Conflict if these totals exceed the quota.

        A workspace that is already over its quota may still shrink.
        """
        if size > max(self.quota_bytes, self.bytes):
            quota = format_bytes(self.quota_bytes)
            raise Conflict(f"{self.name} would hold {size} bytes; its quota is {quota}", "quota")
        if entries > max(self.max_entries, self.entries):
            most = f"its quota allows {self.max_entries}"
            raise Conflict(f"{self.name} would hold {entries} files and folders; {most}", "quota")


COLUMNS = ", ".join(WorkspaceRow._fields)


def new_row(tenant: str, name: str, settings: Json, quota_bytes: int) -> WorkspaceRow:
    """Return the row of an empty workspace that is not stored yet."""
    zeros = dict.fromkeys(WorkspaceRow._fields, 0) | dict.fromkeys(("parent", "holder", "lease"))
    own = {"tenant": tenant, "name": name, "settings": settings, "quota_bytes": quota_bytes}
    fields: Json = {
        **zeros,
        **own,
        "id": secrets.randbits(62),
        "lineage": [],
        "created_at": now_ms(),
    }
    return WorkspaceRow(**fields)


def parse_workspace_row(row: Row) -> WorkspaceRow:
    lineage = (
        [] if row[5] == "[]" else [(workspace, last) for workspace, last in json.loads(row[5])]
    )
    lease = row[15] and json.loads(row[15])
    return WorkspaceRow._make(
        (*row[:5], lineage, *row[6:11], json.loads(row[11]), *row[12:15], lease, *row[16:18])
    )


def missing(name: str) -> NotFound:
    return NotFound(f"there is no workspace {quote(name)}")


def find(sql: Sql, tenant: str, name: str) -> WorkspaceRow:
    rows = sql.rows(f"SELECT {COLUMNS} FROM workspaces WHERE tenant = ? AND name = ?", tenant, name)
    if not rows:
        raise missing(name)
    return parse_workspace_row(rows[0])


def lock(sql: Transaction, workspace: WorkspaceRow) -> WorkspaceRow:
    """Lock the workspace until the transaction ends, and return its current row."""
    sql.lock(f"workspace {workspace.id}")
    rows = sql.rows(f"SELECT {COLUMNS} FROM workspaces WHERE id = ?", workspace.id)
    if not rows or (fresh := parse_workspace_row(rows[0])).name != workspace.name:
        raise missing(workspace.name)
    return fresh


def _entry_columns(entry: TreeEntry | None) -> Row:
    if not entry:
        return None, 0, 0, None, 0
    return entry.kind, entry.mode | entry.owner << 16, entry.size, entry.sha256, entry.modified_ns


def version_rows(workspace: int, versions: Mapping[bytes, Version]) -> list[Row]:
    return [
        (workspace, *split(path), commit, number, *_entry_columns(entry))
        for path, (commit, number, entry) in sorted(versions.items())
    ]


def add_versions(sql: Transaction, workspace: int, versions: Mapping[bytes, Version]) -> None:
    sql.many(f"INSERT INTO versions VALUES ({placeholders(10)})", version_rows(workspace, versions))


def commit_row(workspace: WorkspaceRow, kind: str, source: str | None, changed: int) -> Row:
    return (
        workspace.id,
        workspace.head,
        now_ms(),
        kind,
        source,
        changed,
        workspace.bytes,
        workspace.entries,
    )


def add_commit(
    sql: Sql, workspace: WorkspaceRow, kind: str, source: str | None, changed: int
) -> None:
    sql.rows(
        f"INSERT INTO commits VALUES ({placeholders(8)})",
        *commit_row(workspace, kind, source, changed),
    )


def row_bytes(rows: int, path_bytes: int) -> int:
    return _BYTES_FOR_A_ROW * rows + _COPIES_OF_A_PATH * path_bytes


def advanced(
    workspace: WorkspaceRow, before: Mapping[bytes, Version | None], changes: Changes
) -> tuple[WorkspaceRow, dict[bytes, Version]]:
    """Return the updated row and the new versions. Raises Conflict if a quota is exceeded."""
    size, entries, written = workspace.bytes, workspace.entries, workspace.written_bytes
    versions = {}
    for path, new in changes.items():
        _, number, old = before.get(path) or (0, 0, None)
        if new != old:
            versions[path] = Version(workspace.head + 1, number + 1, new)
            size += (new.size if new else 0) - (old.size if old else 0)
            entries += bool(new) - bool(old)
            written += row_bytes(1, len(path))
            written += new.size if new and not (old and old.sha256 == new.sha256) else 0
    if not versions:
        return workspace, versions
    workspace.check_quota(size, entries)
    most = max(64 * MIB, _HISTORY_QUOTAS * workspace.quota_bytes)
    if written > most and any(version.entry for version in versions.values()):
        message = f"the history of {workspace.name} would pass {format_bytes(most)}; compact it"
        raise Conflict(message, "quota")
    after = workspace._replace(
        head=workspace.head + 1, bytes=size, entries=entries, written_bytes=written
    )
    return after, versions


ADVANCE = "UPDATE workspaces SET head = ?, bytes = ?, entries = ?, written_bytes = ? WHERE id = ?"


def totals(workspace: WorkspaceRow) -> Row:
    """Return the parameters for ADVANCE."""
    return workspace.head, workspace.bytes, workspace.entries, workspace.written_bytes, workspace.id


def commit(
    sql: Transaction,
    workspace: WorkspaceRow,
    changes: Changes,
    kind: str,
    source: str | None = None,
) -> WorkspaceRow:
    """Write `changes` as a commit, and return the updated row.

    `workspace` must be locked, and the changes must leave a consistent tree. If nothing changes, no
    commit is made.
    """
    workspace, versions = advanced(workspace, workspace.tree(sql).versions(changes), changes)
    if versions:
        add_versions(sql, workspace.id, versions)
        add_commit(sql, workspace, kind, source, len(versions))
        sql.rows(ADVANCE, *totals(workspace))
    return workspace
