"""Reads a workspace's files at one commit. Rows never change, so no transaction is needed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sandbin._errors import Conflict
from sandbin.store.database import PreparedStatement, Row, Sql, in_batches, placeholders
from sandbin.workspace.versions.entries import EVERYTHING, FOLDER, TreeEntry, split

# (workspace id, last visible commit) pairs: the workspace itself, then its parent, and so on.
Lineage = Sequence[tuple[int, int]]

COLUMNS = "v.folder, v.name, v.number, v.version, v.kind, v.mode, v.size, v.sha256, v.modified_ns"
LATEST = """(SELECT max(number) FROM versions
    WHERE workspace = ? AND folder = {0}.folder AND name = {0}.name AND number <= ?)"""
_ONE = PreparedStatement(f"""SELECT {COLUMNS} FROM versions v
    WHERE workspace = ? AND folder = ? AND name = ? AND number <= ? ORDER BY number DESC LIMIT 1""")
_BATCH = 400


class Version(NamedTuple):
    commit: int
    number: int  # counts this path's versions, tombstones too
    entry: TreeEntry | None


class SnapshotExpired(Conflict):
    def __init__(self) -> None:
        super().__init__("the workspace was compacted or deleted while it was read", "failed")


def read_version(row: Row) -> tuple[bytes, Version]:
    """Convert a row to a path and a Version.

    This skips the NamedTuple constructors, which take as long as fetching the row.
    """
    entry = row[4] and tuple.__new__(TreeEntry, (row[4], row[5] & 0xFFFF, *row[6:9], row[5] >> 16))
    return row[0] + row[1], tuple.__new__(Version, (row[2], row[3], entry))


def within(folder: bytes, *, recursive: bool = True) -> tuple[str, list[bytes]]:
    """Return an SQL condition that a row of `v` is in `folder`, and the condition's parameters."""
    if not recursive:
        return "v.folder = ?", [folder and folder + b"/"]
    if folder == EVERYTHING:
        return "v.folder >= ?", [b""]
    if not folder:
        return "NOT (v.folder >= ? AND v.folder < ?)", [b"/", b"0"]
    return "v.folder >= ? AND v.folder < ?", [folder + b"/", folder + b"0"]


class Tree:
    def __init__(self, sql: Sql, lineage: Lineage) -> None:
        self._sql = sql
        self._lineage = lineage
        self.commit = lineage[0][1]

    def versions(self, paths: Iterable[bytes]) -> dict[bytes, Version]:
        """Return the latest version of each of these paths that ever had one."""
        found: dict[bytes, Version] = {}
        wanted = list(paths)
        for workspace, last in self._lineage:
            wanted = [path for path in wanted if path not in found]
            for batch in in_batches(wanted, _BATCH):
                rows = self._sql.rows(
                    f"""WITH w (folder, name) AS (VALUES {placeholders(len(batch), "(?, ?)")})
                    SELECT {COLUMNS} FROM w CROSS JOIN versions v
                    WHERE v.workspace = ? AND v.folder = w.folder AND v.name = w.name
                    AND v.number = {LATEST.format("w")}""",
                    *(part for path in batch for part in split(path)),
                    workspace,
                    workspace,
                    last,
                )
                found.update(map(read_version, rows))
        return found

    def entries(self, paths: Iterable[bytes]) -> dict[bytes, TreeEntry]:
        return {path: v.entry for path, v in self.versions(paths).items() if v.entry}

    def version(self, path: bytes) -> Version | None:
        for workspace, last in self._lineage:
            if rows := self._sql.rows(_ONE, workspace, *split(path), last):
                return read_version(rows[0])[1]
        return None

    def entry(self, path: bytes) -> TreeEntry | None:
        if not path:
            return FOLDER
        return version.entry if (version := self.version(path)) else None

    def listing(
        self, folder: bytes, *, recursive: bool, deleted: bool = False
    ) -> dict[bytes, Version]:
        """Return the versions in a folder, keyed by full path, with parents before children."""
        where, bounds = within(folder, recursive=recursive)
        found: dict[bytes, Version] = {}
        for workspace, last in reversed(self._lineage):
            rows = self._sql.rows(
                PreparedStatement(f"""SELECT {COLUMNS}, w.oldest FROM workspaces w
                LEFT JOIN versions v ON v.workspace = w.id AND {where}
                AND v.number = {LATEST.format("v")} WHERE w.id = ?"""),
                *bounds,
                workspace,
                last,
                workspace,
            )
            if workspace == self._lineage[0][0] and not (rows and rows[0][-1] <= last):
                raise SnapshotExpired
            found.update(map(read_version, rows if rows and rows[0][0] is not None else ()))
        return {path: found[path] for path in sorted(found) if deleted or found[path].entry}

    def below(self, folder: bytes) -> dict[bytes, TreeEntry]:
        listing = self.listing(folder, recursive=True)
        return {path: version.entry for path, version in listing.items() if version.entry}

    def touched_since(self, commit: int) -> list[bytes]:
        """Return the sorted paths changed after `commit`, which must be this workspace's own."""
        workspace, last = self._lineage[0]
        rows = self._sql.rows(
            """SELECT folder, name FROM versions
            WHERE workspace = ? AND number > ? AND number <= ? AND version > 0""",
            workspace,
            commit,
            last,
        )
        return sorted({folder + name for folder, name in rows})
