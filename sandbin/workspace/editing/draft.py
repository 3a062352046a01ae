"""A snapshot of a workspace, with changes that are prepared without holding a lock.

The changes are committed only if nothing that was read to prepare them has changed since.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from sandbin.store.database import PreparedStatement, Row
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.contents import Damaged, Staging
from sandbin.workspace.versions.entries import FOLDER, Kind, TreeEntry, parents, split
from sandbin.workspace.versions.tree import SnapshotExpired, Tree, Version
from sandbin.workspace.versions.workspace_row import (
    ADVANCE,
    WorkspaceRow,
    advanced,
    commit,
    commit_row,
    missing,
    parse_workspace_row,
    totals,
    version_rows,
)

_OWN = len(WorkspaceRow._fields)
_AT_PATH = "workspace = w.id AND folder = ? AND name = ?"
_ROW_COLUMNS = ", ".join(f"w.{name}" for name in WorkspaceRow._fields)
# Most commands need one file, so fetch it together with the workspace's row. If the file does not
# exist, fetch the kind of its parent instead.
_FIRST_LOOK = PreparedStatement(f"""SELECT {_ROW_COLUMNS},
    v.number, v.version, v.kind, v.mode, v.size, v.sha256, v.modified_ns,
    (SELECT data FROM contents WHERE tenant = w.tenant AND sha256 = v.sha256),
    CASE WHEN v.kind IS NULL THEN
        (SELECT kind FROM versions WHERE {_AT_PATH} ORDER BY number DESC LIMIT 1)
    END
    FROM workspaces w LEFT JOIN versions v ON v.workspace = w.id AND v.folder = ? AND v.name = ?
    AND v.number = (SELECT number FROM versions WHERE {_AT_PATH} ORDER BY number DESC LIMIT 1)
    WHERE w.tenant = ? AND w.name = ?""")
_IF_UNMOVED = f"""{ADVANCE} AND head = ? AND fence = ? AND compactions = ? AND quota_bytes = ?
    AND name IS NOT NULL"""
_STILL_WHOLE = PreparedStatement("SELECT 1 FROM workspaces WHERE id = ? AND oldest <= ?")
_ROWS_AT_ONCE = 6


class Stale(Exception):
    """Another writer changed what the draft had read."""


class Draft:
    def __init__(self, stores: Stores, tenant: str, name: str, first_path: bytes = b"") -> None:
        where = split(first_path)
        parent = where[0][:-1]
        rows = stores.database.rows(_FIRST_LOOK, *split(parent), *where, *where, tenant, name)
        if not rows:
            raise missing(name)
        self._stores = stores
        self._tenant = tenant
        self._row: Row = rows[0]
        self._workspace: WorkspaceRow | None = None
        self._read: dict[bytes, Version | None] = {}
        self._read_later = False
        self._listed: list[bytes] = []
        self._at_hand: dict[bytes | None, bytes] = {}
        self._added: dict[bytes | None, bytes] = {}
        self.changes: dict[bytes, TreeEntry | None] = {}
        number, version, kind, mode, size, sha256, modified_ns, data, above = self._row[_OWN:]
        self._known_folder = parent if above == "folder" else b""
        if number is not None:
            entry = kind and TreeEntry(kind, mode & 0xFFFF, size, sha256, modified_ns, mode >> 16)
            self._read[first_path] = Version(number, version, entry)
            if data is not None:
                self._at_hand[sha256] = data
        elif not self.workspace.lineage:
            self._read[first_path] = None

    @property
    def workspace(self) -> WorkspaceRow:
        self._workspace = self._workspace or parse_workspace_row(self._row)
        return self._workspace

    @property
    def _tree(self) -> Tree:
        return self.workspace.tree(self._stores.database)

    def version(self, path: bytes) -> Version | None:
        """Return the path's committed version, ignoring this draft's changes."""
        if path not in self._read:
            self.remember({path: self._tree.version(path)})
        return self._read[path]

    def remember(self, versions: Mapping[bytes, Version | None]) -> None:
        """Record versions that were read outside this class, at the same commit."""
        self._read.update(versions)
        self._read_later = True

    def check_whole(self) -> None:
        """Raise SnapshotExpired if a write and a compaction may have removed rows between reads."""
        if self._read_later:
            self._read_later = False
            if not self._stores.database.rows(_STILL_WHOLE, self.workspace.id, self.workspace.head):
                raise SnapshotExpired

    def read_ahead(self, paths: Iterable[bytes]) -> None:
        if wanted := [path for path in paths if path not in self._read]:
            self.remember(dict.fromkeys(wanted) | self._tree.versions(wanted))

    def entry(self, path: bytes) -> TreeEntry | None:
        if path in self.changes:
            return self.changes[path]
        if not path:
            return FOLDER
        return version.entry if (version := self.version(path)) else None

    def nearest_parent(self, path: bytes) -> tuple[bytes, Kind]:
        """Return the path and kind of the nearest ancestor that exists."""
        for parent in parents(path):
            if parent == self._known_folder and parent not in self.changes:
                return parent, "folder"
            if entry := self.entry(parent):
                return parent, entry.kind
        return b"", "folder"

    def listing(self, folder: bytes, *, recursive: bool) -> dict[bytes, TreeEntry]:
        """Return a folder's entries sorted by path, including this draft's changes."""
        self._listed.append(prefix := folder and folder + b"/")
        self._read |= (versions := self._tree.listing(folder, recursive=recursive))
        found = {path: version.entry for path, version in versions.items() if version.entry}
        if not self.changes:
            return found
        changed = {
            path: entry
            for path, entry in self.changes.items()
            if path.startswith(prefix) and (recursive or b"/" not in path[len(prefix) :])
        }
        return {path: entry for path, entry in sorted((found | changed).items()) if entry}

    def pieces(self, path: bytes, entry: TreeEntry) -> Iterator[bytes]:
        if entry.sha256 in self._added:
            return iter((self._added[entry.sha256],))
        if (data := self._at_hand.get(entry.sha256)) is None:
            return self._stores.contents.pieces(self._tenant, path, entry)
        if hashlib.sha256(data).digest() != entry.sha256:
            raise Damaged(path)
        return iter((data,))

    def add_content(self, data: bytes) -> bytes:
        """Add content to the draft, and return the hash that a change uses to refer to it."""
        self._added[sha256 := hashlib.sha256(data).digest()] = data
        return sha256

    @property
    def added_bytes(self) -> int:
        return sum(map(len, self._added.values()))

    def commit(self, kind: str) -> Mapping[bytes, Version]:
        """Commit the changes and return the new versions. Raises Stale on a conflicting write."""
        if not self.changes:
            self.check_whole()
            return {}
        workspace = self.workspace
        if workspace.holder:
            self._stores.files.check_free(workspace)
        self.read_ahead(self.changes)
        after, versions = advanced(workspace, self._read, self.changes)
        if not versions:
            return versions
        named = {version.entry.sha256 for version in versions.values() if version.entry}
        added = {sha256: self._added[sha256] for sha256 in self._added.keys() & named}
        threshold = self._stores.contents.threshold_bytes
        is_small = len(versions) <= _ROWS_AT_ONCE and self.added_bytes <= threshold
        # The fast path takes at most one content. It could lock two in a different order than
        # Staging does, and deadlock.
        if not workspace.holder and is_small and len(added) < 2:
            inserts = [("versions", row) for row in version_rows(workspace.id, versions)]
            inserts.append(("commits", commit_row(after, kind, None, len(versions))))
            inserts += [("contents", (self._tenant, *item)) for item in added.items()]
            locks = {f"workspace {workspace.id}": False, f"contents {self._tenant}": True}
            unmoved = (
                *totals(after),
                workspace.head,
                workspace.fence,
                workspace.compactions,
                workspace.quota_bytes,
            )
            if self._stores.database.write_if(locks, _IF_UNMOVED, unmoved, inserts):
                return versions
        self._commit_under_lock(kind, added.values())
        return versions

    def _commit_under_lock(self, kind: str, added: Iterable[bytes]) -> None:
        with Staging(self._stores.contents, self._tenant) as staging:
            for data in added:
                staging.add(data)
            with self._stores.database.transaction() as sql:
                now = self._stores.leases.lock_unleased(sql, self.workspace)
                if now.compactions != self.workspace.compactions:  # an old version may be gone
                    raise Stale
                listed = tuple(self._listed)
                for path in now.tree(sql).touched_since(self.workspace.head):
                    if path in self._read or path == self._known_folder or path.startswith(listed):
                        raise Stale
                staging.settle(sql)
                commit(sql, now, self.changes, kind)
