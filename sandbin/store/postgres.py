"""PostgreSQL, through psycopg. The tables keep to the schema `sandbin`."""

import contextlib
import hashlib
import select
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from sandbin._errors import SettingError, StoreError
from sandbin.store.database import Database, Row, Sql, Transaction

_SESSION = {
    "search_path": "sandbin",
    "default_transaction_isolation": "read committed",  # reads follow locks, and must be fresh
    # A stalled process must not keep its locks from the one that takes its leases over.
    "idle_in_transaction_session_timeout": "60s",
    "jit": "off",
}
_DEFAULTS: dict[str, str | int | None] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "application_name": "sandbin",
}


class _Connection:
    def __init__(self, url: str) -> None:
        self.raw = psycopg.connect(
            psycopg.conninfo.make_conninfo("", **(_DEFAULTS | conninfo_to_dict(url))),
            autocommit=True,
        )
        for name, value in _SESSION.items():
            self.rows("SELECT set_config(?, ?, false)", name, value)

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        # Never prepared: a plan made while a table was empty would scan it when it is full.
        query = statement.replace("?", "%s")
        cursor = self.raw.execute(query, parameters or None, prepare=False, binary=True)
        return cursor.fetchall() if cursor.description else []

    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.raw.cursor().executemany(statement.replace("?", "%s"), rows)

    def lock(self, name: str, *, shared: bool = False) -> None:
        key = int.from_bytes(hashlib.sha256(f"sandbin {name}".encode()).digest()[:8], signed=True)
        self.rows(f"SELECT pg_advisory_xact_lock{'_shared' * shared}(?::bigint)::text", key)

    def is_sound(self) -> bool:
        """An idle connection has nothing to read, unless the server has ended it."""
        if self.raw.closed:
            return False
        if not hasattr(select, "poll"):
            return not select.select([self.raw], [], [], 0)[0]
        waiting = select.poll()
        waiting.register(self.raw, select.POLLIN)
        return not waiting.poll(0)


class Postgres(Database):
    spellings: ClassVar[Mapping[str, str]] = {"BYTES": "BYTEA", "KEYED": ""}

    def __init__(self, url: str) -> None:
        try:
            conninfo_to_dict(url)
        except psycopg.Error:  # whose message would quote the password
            raise SettingError("database is not a PostgreSQL URL that libpq can read") from None
        self._url = url
        self._idle: list[_Connection] = []

    @contextlib.contextmanager
    def _connection(self) -> Iterator[_Connection]:
        try:
            connection = self._take_idle() or _Connection(self._url)
            try:
                yield connection
            finally:
                self._idle.append(connection)
        except psycopg.Error as error:
            raise StoreError(f"PostgreSQL failed: {' '.join(str(error).split())}") from None

    def _take_idle(self) -> _Connection | None:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_sound():
                connection.raw.close()
            return connection
        return None

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        with self._connection() as connection:
            return connection.rows(statement, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._connection() as connection, connection.raw.transaction():
            yield connection

    def scrub(self) -> None:
        """The server's own vacuum does that."""

    def close(self) -> None:
        while self._idle:
            self._idle.pop().raw.close()

    def _schema_version(self, sql: Sql) -> int:
        found = "SELECT 1 FROM pg_tables WHERE schemaname = 'sandbin' AND tablename = ?"
        if not sql.rows(found, "schema_version"):
            return 0
        return int(sql.rows("SELECT version FROM sandbin.schema_version")[0][0])

    def _begin_schema(self, sql: Sql) -> None:
        if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'sandbin'"):
            sql.rows("CREATE SCHEMA sandbin")  # which needs a privilege even with IF NOT EXISTS
        super()._begin_schema(sql)
