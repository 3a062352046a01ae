"""Stores file contents, deduplicated for each tenant.

A new content goes to the database if it is within the inline threshold, and otherwise to the blob
store. The threshold may change, so no reader goes by it: a content is a blob if it has no row.
"""

import contextlib
import hashlib
import io
import secrets
import tempfile
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

from sandbin._errors import Conflict, StoreError
from sandbin._settings import INLINE_BYTES as INLINE_BYTES
from sandbin._settings import MAX_INLINE_BYTES
from sandbin._units import MIB
from sandbin.store.blobs import PIECE_BYTES, Blobs, blob_key, is_intact
from sandbin.store.database import Database, Sql, Transaction, in_batches, on_conflict, placeholders
from sandbin.workspace.versions.entries import TreeEntry, quote_path
from sandbin.workspace.versions.holders import Holder

_BATCH = 100
_UNWRITTEN_BYTES = 8 * MIB  # a smaller commit writes its contents in its own transaction


class Damaged(StoreError):
    def __init__(self, path: bytes) -> None:
        super().__init__(f"the stored content of {quote_path(path)} is missing or damaged")


def is_named(sql: Sql, tenant: str, sha256: bytes) -> bool:
    """Return whether any version of the tenant's has this content."""
    return bool(
        sql.rows(
            """SELECT 1 FROM versions v CROSS JOIN workspaces w
            WHERE v.sha256 = ? AND w.id = v.workspace AND w.tenant = ? LIMIT 1""",
            sha256,
            tenant,
        )
    )


def has_small_blobs(sql: Sql, tenant: str) -> bool:
    """Return whether the tenant may have blobs of INLINE_BYTES or less."""
    return bool(sql.rows("SELECT 1 FROM small_blob_tenants WHERE tenant = ?", tenant))


class Contents:
    def __init__(
        self, database: Database, blobs: Blobs, holder: Holder, threshold_bytes: int
    ) -> None:
        self.database = database
        self.blobs = blobs
        self.holder = holder
        self.threshold_bytes = threshold_bytes

    def _from_row(self, column: str, tenant: str, sha256: bytes | None, size: int) -> Any:
        """Return a column of the content's row, or None if it has no row."""
        wanted = f"SELECT {column} FROM contents WHERE tenant = ? AND sha256 = ?"
        rows = size <= MAX_INLINE_BYTES and self.database.rows(wanted, tenant, sha256)
        return rows[0][0] if rows else None

    def is_inline(self, tenant: str, sha256: bytes | None, size: int) -> bool:
        return self._from_row("1", tenant, sha256, size) is not None

    def each(
        self, tenant: str, entries: Iterable[tuple[bytes, TreeEntry]]
    ) -> Iterator[tuple[bytes, TreeEntry, Generator[bytes, None, None]]]:
        """Yield each path and entry with a generator of its content's chunks.

        If the content does not match its hash, the generator raises Damaged instead of yielding the
        last chunk.
        """
        for batch in in_batches(list(entries), _BATCH):
            small = {entry.sha256 for _, entry in batch if entry.size <= INLINE_BYTES} - {None}
            wanted = f"tenant = ? AND sha256 IN ({placeholders(len(small))})"
            found = small and self.database.rows(
                f"SELECT sha256, data FROM contents WHERE {wanted}", tenant, *small
            )
            inline = {row[0]: row[1] for row in found or ()}
            for path, entry in batch:
                yield path, entry, self._checked(tenant, path, entry, inline.get(entry.sha256))

    def _checked(
        self, tenant: str, path: bytes, entry: TreeEntry, inline: bytes | None
    ) -> Generator[bytes, None, None]:
        if entry.size > INLINE_BYTES:  # fetched only now, since the caller may skip it
            inline = self._from_row("data", tenant, entry.sha256, entry.size)
        digest, held = hashlib.sha256(), inline or b""
        if entry.size and inline is None:
            with contextlib.closing(self.blobs.pieces(blob_key(tenant, entry.sha256))) as pieces:
                for piece in pieces:
                    if held:
                        digest.update(held)
                        yield held
                    held = piece
        digest.update(held)
        if entry.sha256 and digest.digest() != entry.sha256:
            raise Damaged(path)
        yield held

    def pieces(self, tenant: str, path: bytes, entry: TreeEntry) -> Generator[bytes, None, None]:
        for _, _, pieces in self.each(tenant, [(path, entry)]):
            yield from pieces

    def read(self, tenant: str, path: bytes, entry: TreeEntry) -> bytes:
        return b"".join(self.pieces(tenant, path, entry))

    def url(self, tenant: str, entry: TreeEntry, seconds: int) -> str | None:
        if self.is_inline(tenant, entry.sha256, entry.size):
            return None
        return self.blobs.url(blob_key(tenant, entry.sha256), seconds)

    def first_bytes(self, tenant: str, entry: TreeEntry, count: int) -> bytes:
        """Return the start of a content, without fetching the rest to check its hash."""
        start: bytes | None = self._from_row("data", tenant, entry.sha256, entry.size)
        if start is None:
            with contextlib.closing(self.blobs.pieces(blob_key(tenant, entry.sha256))) as pieces:
                start = next(pieces, b"")
        return start[:count]

    def drop_damaged(self, tenant: str, entries: Iterable[tuple[bytes, TreeEntry]]) -> bool:
        """Erase these entries' damaged contents, and return whether there were any.

        The next write of the same content repairs every file that refers to it.
        """
        damaged = []
        for _, entry, pieces in self.each(tenant, entries):
            try:
                for _ in pieces:
                    pass
            except Damaged:
                damaged.append((entry.sha256 or b"", entry.size))
        if damaged:
            with self.database.transaction() as sql:
                sql.lock(f"contents {tenant}")
                self._erase(sql, tenant, damaged)
        return bool(damaged)

    def _erase(self, sql: Transaction, tenant: str, doomed: list[tuple[bytes, int]]) -> None:
        for table in ("contents", "words"):
            sql.many(
                f"DELETE FROM {table} WHERE tenant = ? AND sha256 = ?",
                [(tenant, sha256) for sha256, _ in doomed],
            )
        never_a_blob = 0 if has_small_blobs(sql, tenant) else INLINE_BYTES
        for sha256, size in doomed:
            if size > never_a_blob:
                self.blobs.delete(blob_key(tenant, sha256))

    def sweep(self) -> None:
        """Erase pinned contents with no live holder, unless a version or another pin uses them."""
        batches = self.database.rows("SELECT DISTINCT batch, tenant, holder FROM pins")
        for batch, tenant, holder in batches:
            if not (holder and self.holder.is_alive(self.database, holder)):
                while self._sweep_some(batch, tenant):
                    pass

    def _sweep_some(self, batch: str, tenant: str) -> bool:
        with self.database.transaction() as sql:
            sql.lock(f"contents {tenant}")
            rows = sql.rows(
                """SELECT sha256, size, EXISTS (
                    SELECT 1 FROM versions v CROSS JOIN workspaces w
                    WHERE v.sha256 = p.sha256 AND w.id = v.workspace AND w.tenant = p.tenant
                ) OR EXISTS (
                    SELECT 1 FROM pins o
                    WHERE o.sha256 = p.sha256 AND o.tenant = p.tenant AND o.batch != p.batch
                ) FROM pins p WHERE batch = ? LIMIT 500""",
                batch,
            )
            self._erase(sql, tenant, [(sha256, size) for sha256, size, used in rows if not used])
            sql.many(
                "DELETE FROM pins WHERE batch = ? AND sha256 = ?", [(batch, row[0]) for row in rows]
            )
        return bool(rows)


class Staging:
    """Stores a commit's contents in advance, and pins them until the commit refers to them."""

    def __init__(self, contents: Contents, tenant: str) -> None:
        self._contents = contents
        self._tenant = tenant
        self._batch = secrets.token_hex(8)
        self._unwritten: dict[bytes, bytes] = {}
        self._unwritten_bytes = 0
        self._pinned: set[bytes] = set()
        self._borrowed: set[bytes] = set()

    def add(self, source: IO[bytes] | bytes) -> tuple[int, bytes]:
        """Stage content and return its size and hash.

        A file must be positioned at its start, and must not change.
        """
        source = io.BytesIO(source) if isinstance(source, bytes) else source
        data = source.read(MAX_INLINE_BYTES + 1)
        digest, size = hashlib.sha256(data), len(data)
        while size > MAX_INLINE_BYTES and (piece := source.read(PIECE_BYTES)):
            digest.update(piece)
            size += len(piece)
        if (sha256 := digest.digest()) in self._pinned:
            return size, sha256
        contents = self._contents
        # Readers prefer a row, so one that exists is written again, which repairs any damage.
        if size > contents.threshold_bytes and not contents.is_inline(self._tenant, sha256, size):
            self._write_and_pin({sha256: size})  # pin first, or a sweep could erase the blob
            if not is_intact(contents.blobs, key := blob_key(self._tenant, sha256), size):
                source.seek(0)
                contents.blobs.put(key, source)
        else:
            self._unwritten[sha256] = data
            self._unwritten_bytes += size
            if self._unwritten_bytes > _UNWRITTEN_BYTES:
                self._write_and_pin({})
        return size, sha256

    def add_from(self, tenant: str, path: bytes, entry: TreeEntry) -> None:
        """Stage a content that is stored already, for another tenant or for this one."""
        if tenant == self._tenant or not entry.sha256:
            self._borrowed.add(entry.sha256 or b"")
            return
        with tempfile.TemporaryFile() as file:
            file.writelines(self._contents.pieces(tenant, path, entry))
            file.seek(0)
            self.add(file)

    def _write(self, sql: Transaction) -> None:
        sql.lock(f"contents {self._tenant}", shared=True)
        sql.many(  # sorted, so that two such transactions cannot deadlock
            f"INSERT INTO contents VALUES (?, ?, ?) {on_conflict('contents')}",
            [(self._tenant, *item) for item in sorted(self._unwritten.items())],
        )

    def _write_and_pin(self, blobs: dict[bytes, int]) -> None:
        holder = self._contents.holder
        holder.holding.add(self)
        sizes = blobs | {sha256: len(data) for sha256, data in self._unwritten.items()}
        with self._contents.database.transaction() as sql:
            self._write(sql)
            sql.many(
                "INSERT INTO pins VALUES (?, ?, ?, ?, ?)",
                [(self._batch, *item, self._tenant, holder.id) for item in sizes.items()],
            )
            if any(size <= INLINE_BYTES for size in blobs.values()):
                mark = "INSERT INTO small_blob_tenants VALUES (?) ON CONFLICT DO NOTHING"
                sql.rows(mark, self._tenant)
            holder.announce(sql)
        self._pinned.update(sizes)
        self._unwritten, self._unwritten_bytes = {}, 0

    def settle(self, sql: Transaction) -> None:
        """Write the remaining contents and remove the pins, inside the commit's transaction.

        By the end of that transaction, a version must refer to every content that was added.
        """
        self._write(sql)
        if not all(is_named(sql, self._tenant, sha256) for sha256 in self._borrowed if sha256):
            raise Conflict("a part of it was erased meanwhile; try again", "failed")
        if self._pinned:
            left = sql.rows("DELETE FROM pins WHERE batch = ? RETURNING 1", self._batch)
            if len(left) != len(self._pinned):
                message = "this process stalled, and what it had stored for the commit was erased"
                raise Conflict(message, "lease_lost")

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._contents.holder.holding.discard(self)
        if failure:
            self.discard()

    def discard(self) -> None:
        """Erase what was staged, unless a version refers to it."""
        self._contents.holder.holding.discard(self)
        if self._pinned:
            with contextlib.suppress(StoreError):  # on failure, they are swept after we exit
                with self._contents.database.transaction() as sql:
                    sql.rows("UPDATE pins SET holder = '' WHERE batch = ?", self._batch)
                self._contents.sweep()
