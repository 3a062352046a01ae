"""Finds the files that may contain some text, without fetching the others."""

import re
from collections.abc import Iterable, Sequence

from sandbin._units import MIB
from sandbin.store.database import PreparedStatement, Row, in_batches, placeholders
from sandbin.workspace.editing.draft import Draft
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.contents import INLINE_BYTES, has_small_blobs, is_named
from sandbin.workspace.versions.entries import TreeEntry, is_in_work
from sandbin.workspace.versions.tree import COLUMNS, LATEST, read_version, within
from sandbin.workspace.versions.workspace_row import row_bytes

_MAX_NEEDLES = 16
_FEW_ROWS = 500
_MANY_HITS = 2000
_MAX_INDEX_BYTES = 4 * MIB
_HITS_AT_ONCE = 32
_IS_LATEST = f"number = {LATEST.format('v')}"
_LARGE = PreparedStatement(f"""SELECT {COLUMNS} FROM versions v
    WHERE workspace = ? AND size > {INLINE_BYTES} AND {_IS_LATEST}""")
# `workspace + 0` stops the planner from using the path index, which would read the whole workspace.
_BY_CONTENT = PreparedStatement(f"""SELECT {COLUMNS} FROM versions v
    WHERE sha256 IN ({placeholders(_HITS_AT_ONCE)}) AND workspace + 0 = ? AND {_IS_LATEST}""")
_PLAIN = re.compile(rb"[ -\[\]-~]+")
_TO_WORDS = bytes(
    byte if byte > 127 or bytes([byte]).isalnum() else 32 for byte in range(256)
).lower()


def _longest(runs: Iterable[bytes]) -> bytes:
    return max(runs, key=len, default=b"")[:200]


class Search:
    """A search for files containing any of `needles`.

    With `any_case`, the needles must be in lower case.
    """

    def __init__(
        self, stores: Stores, draft: Draft, needles: Sequence[bytes], *, any_case: bool
    ) -> None:
        self._draft = draft
        self._database = database = stores.database
        self._workspace = workspace = draft.workspace
        self._lineage = [(workspace.id, workspace.head), *workspace.lineage]
        needles = needles if len(needles) <= _MAX_NEEDLES else []
        plain = [_longest(_PLAIN.findall(needle) if any_case else [needle]) for needle in needles]
        words = [_longest(needle.translate(_TO_WORDS).split()) for needle in needles]
        self._needles = plain if all(plain) else []
        self._words = words if all(words) else []
        holds = database.holds_in_any_case if any_case else database.holds
        self._holds = " OR ".join([holds] * len(plain))

    def paths(self, folder: bytes) -> set[bytes] | None:
        """Return the paths under `folder` that may match, or None if they cannot be narrowed down.

        The result includes all large files and blobs, and may include paths that no longer exist.
        """
        if not self._needles:
            return None
        hits = self._hits_in_tenant() if self._is_most_of_tenant(*within(folder)) else None
        own, *inherited = (
            dict(map(read_version, self._rows(folder, hits, *place))) for place in self._lineage
        )
        self._draft.remember(own)  # not the inherited versions, which a fork may have replaced
        prefix = folder and folder + b"/"
        paths = (path for found in (own, *inherited) for path in found)
        return {path for path in paths if path.startswith(prefix) and is_in_work(path)}

    def _rows(
        self, folder: bytes, hits: list[bytes] | None, workspace: int, last: int
    ) -> list[Row]:
        rows = self._database.rows(_LARGE, workspace, workspace, last)
        if hits is None:
            where, bounds = within(folder)
            return rows + self._database.rows(
                f"""SELECT {COLUMNS} FROM versions v WHERE workspace = ? AND {where}
                AND CASE WHEN {_IS_LATEST} THEN coalesce((
                    SELECT {self._holds} FROM contents WHERE tenant = ? AND sha256 = v.sha256
                ), size > 0) END""",
                workspace,
                *bounds,
                workspace,
                last,
                *self._needles,
                self._workspace.tenant,
            )
        for batch in in_batches(hits, _HITS_AT_ONCE):
            padded = [*batch, *[b""] * (_HITS_AT_ONCE - len(batch))]
            rows += self._database.rows(_BY_CONTENT, *padded, workspace, workspace, last)
        return rows

    def _is_most_of_tenant(self, where: str, bounds: list[bytes]) -> bool:
        """Return whether this workspace is large and makes up much of its tenant's data.

        If so, scanning the tenant's contents is faster than looking up each file.
        """
        workspace = self._workspace
        many = self._database.rows(
            PreparedStatement(f"""SELECT
            (SELECT sum(written_bytes) FROM workspaces WHERE tenant = ?) FROM (
                SELECT 1 FROM versions v WHERE workspace = ? AND {where} LIMIT 1 OFFSET {_FEW_ROWS}
            ) AS one_too_many"""),
            workspace.tenant,
            workspace.id,
            *bounds,
        )
        return bool(many and many[0][0] <= 4 * (workspace.bytes + row_bytes(workspace.entries, 0)))

    def _hits_in_tenant(self) -> list[bytes] | None:
        if has_small_blobs(self._database, self._workspace.tenant):
            return None  # neither this scan nor the list of large files would find those
        rows = self._database.rows(
            f"SELECT sha256 FROM contents WHERE tenant = ? AND ({self._holds}) LIMIT {_MANY_HITS}",
            self._workspace.tenant,
            *self._needles,
        )
        return [row[0] for row in rows] if len(rows) < _MANY_HITS else None

    def may_be_in(self, large: TreeEntry) -> bool | None:
        """Return whether a large file may match, according to its word index.

        Returns None if the file has no index yet and one would help.
        """
        if not self._words:
            return True
        holds = " OR ".join([self._database.holds] * len(self._words))
        rows = self._database.rows(
            f"SELECT length(data) = 0 OR {holds} FROM words WHERE tenant = ? AND sha256 = ?",
            *self._words,
            self._workspace.tenant,
            large.sha256,
        )
        return bool(rows[0][0]) if rows else None

    def index(self, large: TreeEntry, pieces: Iterable[bytes]) -> None:
        tenant, index = self._workspace.tenant, _distinct_words(pieces)
        with self._database.transaction() as sql:
            sql.lock(f"contents {tenant}", shared=True)
            # Otherwise the index would outlive a blob that was just erased.
            if is_named(sql, tenant, large.sha256 or b""):
                add = "INSERT INTO words VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
                sql.rows(add, tenant, large.sha256, index)


def _distinct_words(pieces: Iterable[bytes]) -> bytes:
    words: set[bytes] = set()
    size, unended = 0, b""
    for piece in pieces:
        whole, _, unended = (unended + piece.translate(_TO_WORDS)).rpartition(b" ")
        words |= (new := set(whole.split()) - words)
        size += len(new) + sum(map(len, new))
        if size + len(unended) > _MAX_INDEX_BYTES:
            return b""
    return b"\n".join([b"", unended, *words])
