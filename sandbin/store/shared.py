"""Keys and permalinks in a database, for a cluster. Every method blocks."""

import time
from collections.abc import Iterable

from sandbin.store.database import Database
from sandbin.store.permalinks import Permalink, split_whole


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

    def save(self, documents: Iterable[bytes]) -> None:
        """As `compose` makes them. One that is there already stays."""
        rows = [
            (d.split(b'"', 6)[5].decode(), split_whole(d).created_at_ms, len(d), d)
            for d in documents
        ]
        with self._database.transaction() as sql:
            sql.many(
                "INSERT INTO permalinks VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", sorted(rows)
            )

    def _alive(self, column: str, run_id: str) -> list[tuple[bytes]]:
        wanted = f"SELECT {column} FROM permalinks WHERE id = ? AND created_at > ?"
        return self._database.rows(wanted, run_id, _now_ms() - self._lifetime_ms)

    def load(self, run_id: str) -> Permalink | None:
        rows = self._alive("document", run_id)
        return split_whole(rows[0][0]) if rows else None

    def has(self, run_id: str) -> bool:
        return bool(self._alive("1", run_id))

    def sweep(self) -> None:
        """Removes the expired, and the oldest that are past the cap."""
        with self._database.transaction() as sql:
            sql.lock("permalinks")
            [(past_cap,)] = sql.rows(
                """SELECT max(created_at) FROM (
                    SELECT created_at, sum(size) OVER (ORDER BY created_at DESC) AS so_far
                    FROM permalinks
                ) AS newest WHERE so_far > ?""",
                self._max_bytes,
            )
            last = max(past_cap or 0, _now_ms() - self._lifetime_ms)
            sql.rows("DELETE FROM permalinks WHERE created_at <= ?", last)
