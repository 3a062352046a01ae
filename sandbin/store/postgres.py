"""The PostgreSQL backend, using psycopg. All tables are in the schema `sandbin`."""

import abc
import contextlib
import functools
import hashlib
import inspect
import select
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from sandbin._errors import SettingError, StoreError, StoreUnreachable
from sandbin.store.database import (
    DUMPED_ROWS,
    Database,
    PreparedStatement,
    Row,
    Sql,
    Transaction,
    on_conflict,
    placeholders,
)

_SESSION = {
    "search_path": "sandbin",
    # A stalled process must not keep its locks and block the process that takes over its leases.
    "idle_in_transaction_session_timeout": "'60s'",
    "jit": "off",
}
# A read after taking a lock must see the latest committed data.
_ISOLATION = "TRANSACTION ISOLATION LEVEL READ COMMITTED"
_DEFAULTS: dict[str, str | int | None] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "application_name": "sandbin",
}


def _failure(error: psycopg.Error) -> StoreError:
    state = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
    kind = StoreUnreachable if state[:2] in ("08", "53", "57") else StoreError
    return kind(f"PostgreSQL failed: {' '.join(str(error).split())}")


def _checked(result: PGresult) -> PGresult:
    if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
        state = result.error_field(DiagnosticField.SQLSTATE)
        raise (
            psycopg.errors.error_from_result(result)
            if state
            else psycopg.OperationalError(result.error_message.decode(errors="replace"))
        )
    return result


@functools.lru_cache(1024)
def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"sandbin {name}".encode()).digest()[:8], signed=True)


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


class _Prepared:
    """A statement prepared directly with libpq.

    A psycopg cursor would add more time than the server takes to run it.
    """

    def __init__(self, raw: psycopg.Connection[Any], name: bytes, statement: str) -> None:
        first, *rest = statement.split("?")
        numbered = first + "".join(f"${n}{part}" for n, part in enumerate(rest, 1))
        _checked(raw.pgconn.prepare(name, numbered.encode()))
        self._execute = functools.partial(raw.pgconn.exec_prepared, name)
        self._loader = Transformer(raw)
        self._is_new = True

    def rows(self, parameters: Row) -> list[Row]:
        values: list[Any] = [
            v if v is None or type(v) is bytes else str(v).encode() for v in parameters
        ]
        formats = [type(value) is bytes for value in parameters]  # 1 is binary, and 0 is text
        result = _checked(self._execute(values, formats, 1))
        self._loader.set_pgresult(result, set_loaders=self._is_new)
        self._is_new = False
        return self._loader.load_rows(0, result.ntuples, tuple)


class _Connection:
    def __init__(self, raw: psycopg.Connection[Any], *, prepares: bool) -> None:
        self.raw = raw
        self._prepared: dict[str, _Prepared] | None = {} if prepares else None

    def _cursor(self) -> psycopg.Cursor[Row]:
        return psycopg.Cursor(self.raw, row_factory=tuple_row)  # override the host app's factory

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        if isinstance(statement, PreparedStatement) and (prepared := self._prepared) is not None:
            if statement not in prepared:
                prepared[statement] = _Prepared(self.raw, b"sandbin%d" % len(prepared), statement)
            return prepared[statement].rows(parameters)
        # Never prepared: a plan made while a table was empty would scan it when it is full.
        query = statement.replace("?", "%s")
        cursor = self._cursor().execute(query, parameters or None, prepare=False, binary=True)
        return cursor.fetchall() if cursor.description else []

    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._cursor().executemany(statement.replace("?", "%s"), rows)

    def lock(self, name: str, *, shared: bool = False) -> None:
        self.rows(PreparedStatement(f"SELECT {_locking(shared)}"), _lock_key(name))

    def is_sound(self) -> bool:
        """Return whether the connection is still usable.

        An idle connection has nothing to read unless the server has closed it.
        """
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
        found = "SELECT 1 FROM pg_tables WHERE schemaname = 'sandbin' AND tablename = ?"
        if not sql.rows(found, "schema_version"):
            return 0
        return int(sql.rows("SELECT version FROM sandbin.schema_version")[0][0])

    def _begin_schema(self, sql: Sql) -> None:
        if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'sandbin'"):
            sql.rows("CREATE SCHEMA sandbin")  # needs a privilege even with IF NOT EXISTS
        super()._begin_schema(sql)


class OwnPostgres(_Postgres):
    """PostgreSQL through connections that sandbin opens and pools itself."""

    def __init__(self, url: str) -> None:
        try:
            self._target = psycopg.conninfo.make_conninfo("", **(_DEFAULTS | conninfo_to_dict(url)))
        except psycopg.Error:  # its message would quote the password
            raise SettingError("database is not a PostgreSQL URL that libpq can read") from None
        self._idle: list[_Connection] = []

    def _take(self) -> _Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_sound():
                connection.raw.close()
            return connection
        raw = psycopg.connect(
            # psycopg would drop every prepared statement at a rollback, if it had any of its own.
            self._target,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",
        )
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
    """PostgreSQL through a host application's pool. Settings last for one transaction only."""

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
        """Do nothing: the host application closes its own pool."""
