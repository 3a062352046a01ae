"""A workspace's own row, and the one way that a commit is written."""

import json
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import MIB, format_bytes, quote
from sandbin._wire import Json
from sandbin.store.database import Row, Sql, Transaction
from sandbin.workspace.log.entries import Changes, Entry, split
from sandbin.workspace.log.holders import now_ms
from sandbin.workspace.log.tree import Tree, Version

_BYTES_FOR_AN_ENTRY = 4096  # what one takes in a checkout, however small
_BYTES_FOR_A_ROW = 256
_COPIES_OF_A_PATH = 8  # in a row and its indexes, with the pages that a long one wastes
_HISTORY_QUOTAS = 16


class Scope(NamedTuple):
    id: int
    tenant: str
    name: str
    parent: int | None
    base: int  # its first commit
    lineage: list[tuple[int, int]]  # of its ancestors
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

    def tree(self, sql: Sql, commit: int | None = None) -> Tree:
        if commit is not None and not self.base <= commit <= self.head:
            raise NotFound(f"{self.name} has no commit {commit}; it has {self.base} to {self.head}")
        return Tree(sql, [(self.id, self.head if commit is None else commit), *self.lineage])

    @property
    def max_entries(self) -> int:
        return max(1024, self.quota_bytes // _BYTES_FOR_AN_ENTRY)

    def check_quota(self, size: int, entries: int = 0) -> None:
        """One that is over its quota already may shrink."""
        if size > max(self.quota_bytes, self.bytes):
            quota = format_bytes(self.quota_bytes)
            raise Conflict(f"{self.name} would hold {size} bytes; its quota is {quota}", "quota")
        if entries > max(self.max_entries, self.entries):
            most = f"its quota allows {self.max_entries}"
            raise Conflict(f"{self.name} would hold {entries} files and folders; {most}", "quota")


COLUMNS = ", ".join(Scope._fields)


def read_scope(row: Row) -> Scope:
    scope = Scope(*row)
    return scope._replace(
        lineage=[(workspace, last) for workspace, last in json.loads(row[5])],
        settings=json.loads(row[11]),
        lease=json.loads(row[15] or "null"),
    )


def find(sql: Sql, tenant: str, name: str) -> Scope:
    rows = sql.rows(f"SELECT {COLUMNS} FROM workspaces WHERE tenant = ? AND name = ?", tenant, name)
    if not rows:
        raise NotFound(f"there is no workspace {quote(name)}")
    return read_scope(rows[0])


def lock(sql: Transaction, scope: Scope) -> Scope:
    """Returns it as it is now, which nobody else can change until the transaction ends."""
    sql.lock(f"workspace {scope.id}")
    rows = sql.rows(f"SELECT {COLUMNS} FROM workspaces WHERE id = ?", scope.id)
    if not rows or (fresh := read_scope(rows[0])).name != scope.name:
        raise NotFound(f"there is no workspace {quote(scope.name)}")
    return fresh


def add_versions(sql: Transaction, workspace: int, versions: dict[bytes, Version]) -> None:
    gone = (None, 0, 0, None, 0)
    sql.many(
        "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            (workspace, *split(path), commit, number, *(entry or gone))
            for path, (commit, number, entry) in sorted(versions.items())
        ),
    )


def add_commit(sql: Sql, scope: Scope, kind: str, source: str | None, changed: int) -> None:
    sql.rows(
        "INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(scope.id, scope.head, now_ms(), kind, source, changed, scope.bytes, scope.entries),
    )


def _size(entry: Entry | None) -> int:
    return entry.size if entry else 0


def commit(
    sql: Transaction, scope: Scope, changes: Changes, kind: str, source: str | None = None
) -> Scope:
    """`scope` is locked, and the changes leave a whole tree. If they are none, so is the commit."""
    before = scope.tree(sql).versions(changes)
    size, entries, written = scope.bytes, scope.entries, 0
    versions = {}
    for path, new in changes.items():
        _, number, old = before.get(path, (0, 0, None))
        if new != old:
            versions[path] = Version(scope.head + 1, number + 1, new)
            size += _size(new) - _size(old)
            entries += bool(new) - bool(old)
            written += _BYTES_FOR_A_ROW + _COPIES_OF_A_PATH * len(path)
            written += 0 if old and new and old.sha256 == new.sha256 else _size(new)
    if not versions:
        return scope
    scope.check_quota(size, entries)
    most = max(64 * MIB, _HISTORY_QUOTAS * scope.quota_bytes)
    if any(version.entry for version in versions.values()) and scope.written_bytes + written > most:
        raise Conflict(
            f"the history of {scope.name} would pass {format_bytes(most)}; "
            "fork it and delete it, which keeps its files and drops its history",
            "quota",
        )
    scope = scope._replace(
        head=scope.head + 1,
        bytes=size,
        entries=entries,
        written_bytes=scope.written_bytes + written,
    )
    add_versions(sql, scope.id, versions)
    add_commit(sql, scope, kind, source, len(versions))
    sql.rows(
        "UPDATE workspaces SET head = ?, bytes = ?, entries = ?, written_bytes = ? WHERE id = ?",
        *(scope.head, size, entries, scope.written_bytes, scope.id),
    )
    return scope
