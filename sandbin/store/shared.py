"""Stores a cluster's keys and permalinks in the database. Every method blocks."""

import time
from collections.abc import Iterable

from sandbin.store.database import Database
from sandbin.store.eviction import Stored, choose_evicted, owner_number
from sandbin.store.permalink_format import START, Permalink, read


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


class KeyTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def has(self, sha256: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM issued_keys WHERE sha256 = ?", sha256))

    def add(self, hashes: Iterable[str]) -> None:
        with self._database.transaction() as sql:
            add = "INSERT INTO issued_keys VALUES (?, ?) ON CONFLICT DO NOTHING"
            sql.many(add, [(sha256, _now_ms()) for sha256 in hashes])


class PermalinkTable:
    def __init__(self, database: Database, lifetime_ms: int, max_bytes: int) -> None:
        self._database = database
        self._lifetime_ms = lifetime_ms
        self._max_bytes = max_bytes

    def save(self, documents: Iterable[tuple[bytes, str]]) -> None:
        """Insert (stored document, caller) pairs. An existing permalink is left unchanged."""
        rows = [
            (start["id"].decode(), int(start["at"]), len(stored), stored, owner_number(caller))
            for stored, caller in documents
            if (start := START.match(stored))
        ]
        with self._database.transaction() as sql:
            sql.many(
                "INSERT INTO permalinks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", sorted(rows)
            )

    def _alive(self, column: str, run_id: str) -> list[tuple[bytes]]:
        wanted = f"SELECT {column} FROM permalinks WHERE id = ? AND created_at > ?"
        return self._database.rows(wanted, run_id, _now_ms() - self._lifetime_ms)

    def load(self, run_id: str) -> Permalink | None:
        rows = self._alive("document", run_id)
        return read(rows[0][0], trusted=True) if rows else None

    def has(self, run_id: str) -> bool:
        return bool(self._alive("1", run_id))

    def sweep(self) -> None:
        """Delete expired permalinks, then evict others if the table is over its cap."""
        with self._database.transaction() as sql:
            sql.lock("permalinks")
            sql.rows("DELETE FROM permalinks WHERE created_at <= ?", _now_ms() - self._lifetime_ms)
            if (sql.rows("SELECT sum(size) FROM permalinks")[0][0] or 0) > self._max_bytes:
                rows = sql.rows("SELECT created_at, id, size, owner FROM permalinks")
                evicted = choose_evicted(map(Stored._make, rows), self._max_bytes)
                sql.many("DELETE FROM permalinks WHERE id = ?", [(e.name,) for e in evicted])
