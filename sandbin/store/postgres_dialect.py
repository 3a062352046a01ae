"""What sandbin says to PostgreSQL, whichever driver carries it."""

import abc
import functools
import hashlib
from collections.abc import Generator, Mapping, Sequence
from typing import ClassVar

from sandbin._errors import StoreError, StoreUnreachable
from sandbin.store.database import (
    DUMPED_ROWS,
    Database,
    PreparedStatement,
    Row,
    Sql,
    on_conflict,
    placeholders,
)

# A read after taking a lock must see the latest committed data.
ISOLATION = "TRANSACTION ISOLATION LEVEL READ COMMITTED"


def failure(sqlstate: str, error: BaseException) -> StoreError:
    kind = StoreUnreachable if sqlstate[:2] in ("08", "53", "57") else StoreError
    return kind(f"PostgreSQL failed: {' '.join(str(error).split()) or type(error).__name__}")


@functools.lru_cache(1024)
def _lock_key(schema: str, name: str) -> int:
    """Advisory locks belong to the whole database, so each schema has keys of its own."""
    return int.from_bytes(hashlib.sha256(f"{schema} {name}".encode()).digest()[:8], signed=True)


def _locking(shared: bool) -> str:
    return f"pg_advisory_xact_lock{'_shared' * shared}(?::bigint)::text"


@functools.lru_cache(64)
def _as_one(
    locks: tuple[bool, ...], update: str, tables: tuple[tuple[str, int], ...]
) -> PreparedStatement:
    """Combine the locks, the update and the inserts of `write_if` into one statement.

    Each CTE reads the one before it, which forces their order. An UPDATE that had to wait checks
    its condition again.
    """
    parts = [
        f"locked AS MATERIALIZED (SELECT {', '.join(map(_locking, locks))})",
        f"found AS ({update} AND (SELECT true FROM locked) RETURNING 1)",
        *(
            f"r{n} AS (INSERT INTO {table} SELECT {placeholders(size)} FROM found "
            f"{on_conflict(table)})"
            for n, (table, size) in enumerate(tables)
        ),
    ]
    return PreparedStatement(f"WITH {', '.join(parts)} SELECT 1 FROM found")


def take_lock(sql: Sql, schema: str, name: str, *, shared: bool) -> None:
    sql.rows(PreparedStatement(f"SELECT {_locking(shared)}"), _lock_key(schema, name))


class Postgres(Database, abc.ABC):
    spellings: ClassVar[Mapping[str, str]] = {"BYTES": "BYTEA", "KEYED": ""}
    holds = "position(? IN data) > 0"
    holds_in_any_case = (
        """position(? IN convert_to(lower(encode(data, 'escape') COLLATE "C"), 'UTF8')) > 0"""
    )

    def __init__(self, schema: str) -> None:
        self._schema = schema
        self._settings = {
            "search_path": f'"{schema}", pg_temp',  # or a lender's temporary tables come first
            # A stalled process must not keep its locks and block the one that takes its leases.
            "idle_in_transaction_session_timeout": "60000",
            "jit": "off",
        }

    def write_if(
        self,
        locks: Mapping[str, bool],
        update: str,
        parameters: Row,
        inserts: Sequence[tuple[str, Row]],
    ) -> bool:
        tables = tuple((table, len(row)) for table, row in inserts)
        values = (value for _, row in inserts for value in row)
        statement = _as_one(tuple(locks.values()), update, tables)
        keys = (_lock_key(self._schema, name) for name in locks)
        return bool(self.rows(statement, *keys, *parameters, *values))

    def dump(self, tables: Sequence[str]) -> Generator[tuple[str, list[Row]], None, None]:
        with self.transaction() as sql:
            sql.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            for table in tables:
                sql.rows(f"DECLARE all_{table} NO SCROLL CURSOR FOR SELECT * FROM {table}")
                while rows := sql.rows(f"FETCH {DUMPED_ROWS} FROM all_{table}"):
                    yield table, rows

    def scrub(self) -> None:
        """Do nothing: PostgreSQL's own vacuum cleans up deleted rows."""

    def _schema_version(self, sql: Sql) -> int:
        # An application may have a `schema_version` of its own, which must not pass for ours.
        found = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename IN (?, ?)"
        if len(sql.rows(found, self._schema, "schema_version", "holders")) < 2:
            return 0
        return int(sql.rows(f'SELECT version FROM "{self._schema}".schema_version')[0][0])

    def _begin_schema(self, sql: Sql) -> None:
        if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            sql.rows(f'CREATE SCHEMA "{self._schema}"')  # IF NOT EXISTS would need a privilege
        super()._begin_schema(sql)
