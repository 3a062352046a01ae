"""PostgreSQL, through psycopg. The tables keep to the schema `sandbin`."""

import abc
import contextlib
import functools
import hashlib
import inspect
import select
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row

from sandbin._errors import SettingError, StoreError
from sandbin.store.database import Database, Frequent, Row, Sql, Transaction, marks

_SESSION = {
    "search_path": "sandbin",
    # A stalled process must not keep its locks from the one that takes its leases over.
    "idle_in_transaction_session_timeout": "'60s'",
    "jit": "off",
}
_ISOLATION = "TRANSACTION ISOLATION LEVEL READ COMMITTED"  # reads follow locks, and must be fresh
_DEFAULTS: dict[str, str | int | None] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "application_name": "sandbin",
}


def _failure(error: psycopg.Error) -> StoreError:
    return StoreError(f"PostgreSQL failed: {' '.join(str(error).split())}")


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"sandbin {name}".encode()).digest()[:8], signed=True)


def _locking(shared: bool) -> str:
    return f"pg_advisory_xact_lock{'_shared' * shared}(?::bigint)::text"


@functools.lru_cache(64)
def _as_one(locks: tuple[bool, ...], update: str, tables: tuple[tuple[str, int], ...]) -> Frequent:
    """Each part reads the one before, which orders them. An update that waited looks again."""
    parts = [
        f"locked AS MATERIALIZED (SELECT {', '.join(map(_locking, locks))})",
        f"found AS ({update} AND (SELECT true FROM locked) RETURNING 1)",
        *(
            f"r{n} AS (INSERT INTO {table} SELECT {marks(size)} FROM found ON CONFLICT DO NOTHING)"
            for n, (table, size) in enumerate(tables)
        ),
    ]
    return Frequent(f"WITH {', '.join(parts)} SELECT 1 FROM found")


class _Connection:
    def __init__(self, raw: psycopg.Connection[Any], *, prepares: bool) -> None:
        self.raw = raw
        self._prepares = prepares
        self._cursor = psycopg.Cursor(raw, row_factory=tuple_row)  # whatever a host has chosen

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        # Others are never prepared: a plan made for an empty table would scan it when it is full.
        prepare = self._prepares and isinstance(statement, Frequent)
        query, cursor = statement.replace("?", "%s"), self._cursor
        cursor.execute(query, parameters or None, prepare=prepare, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._cursor.executemany(statement.replace("?", "%s"), rows)

    def lock(self, name: str, *, shared: bool = False) -> None:
        self.rows(Frequent(f"SELECT {_locking(shared)}"), _lock_key(name))

    def is_sound(self) -> bool:
        """An idle connection has nothing to read, unless the server has ended it."""
        if self.raw.closed:
            return False
        if not hasattr(select, "poll"):
            return not select.select([self.raw], [], [], 0)[0]
        waiting = select.poll()
        waiting.register(self.raw, select.POLLIN)
        return not waiting.poll(0)


class _Postgres(Database, abc.ABC):
    spellings: ClassVar[Mapping[str, str]] = {"BYTES": "BYTEA", "KEYED": ""}
    holds = "position(? IN data) > 0"
    holds_in_any_case = (
        """position(? IN convert_to(lower(encode(data, 'escape') COLLATE "C"), 'UTF8')) > 0"""
    )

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
        return bool(self.rows(statement, *map(_lock_key, locks), *parameters, *values))

    def scrub(self) -> None:
        """The server's own vacuum does that."""

    def _schema_version(self, sql: Sql) -> int:
        found = "SELECT 1 FROM pg_tables WHERE schemaname = 'sandbin' AND tablename = ?"
        if not sql.rows(found, "schema_version"):
            return 0
        return int(sql.rows("SELECT version FROM sandbin.schema_version")[0][0])

    def _begin_schema(self, sql: Sql) -> None:
        if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'sandbin'"):
            sql.rows("CREATE SCHEMA sandbin")  # which needs a privilege even with IF NOT EXISTS
        super()._begin_schema(sql)


class OwnPostgres(_Postgres):
    def __init__(self, url: str) -> None:
        try:
            self._target = psycopg.conninfo.make_conninfo("", **(_DEFAULTS | conninfo_to_dict(url)))
        except psycopg.Error:  # whose message would quote the password
            raise SettingError("database is not a PostgreSQL URL that libpq can read") from None
        self._idle: list[_Connection] = []

    def _take(self) -> _Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_sound():
                connection.raw.close()
            return connection
        raw = psycopg.connect(self._target, autocommit=True)
        settings = "".join(f"; SET {name} = {value}" for name, value in _SESSION.items())
        raw.execute(f"SET SESSION CHARACTERISTICS AS {_ISOLATION}{settings}")
        return _Connection(raw, prepares=True)

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        try:
            connection = self._take()
            try:
                return connection.rows(statement, *parameters)
            finally:
                self._idle.append(connection)
        except psycopg.Error as error:
            raise _failure(error) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        try:
            connection = self._take()
            try:
                with connection.raw.transaction():
                    yield connection
            finally:
                self._idle.append(connection)
        except psycopg.Error as error:
            raise _failure(error) from None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().raw.close()


class BorrowedPostgres(_Postgres):
    """Over a host application's pool. Every setting ends with its transaction."""

    def __init__(self, pool: Any) -> None:
        take = getattr(pool, "getconn", None)
        if not hasattr(pool, "connection") or not take or inspect.iscoroutinefunction(take):
            raise SettingError(
                f"pool is a {type(pool).__name__}; it must be a psycopg_pool.ConnectionPool, "
                "or else give the URL as database"
            )
        self._pool = pool

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        with self.transaction() as sql:
            return sql.rows(statement, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        settings = "".join(f"; SET LOCAL {name} = {value}" for name, value in _SESSION.items())
        try:
            with self._pool.connection() as raw, raw.transaction():
                raw.execute(f"SET {_ISOLATION}{settings}", prepare=False)
                yield _Connection(raw, prepares=False)
        except psycopg.Error as error:
            raise _failure(error) from None

    def close(self) -> None:
        """The pool is its owner's to close."""
