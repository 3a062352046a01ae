"""The PostgreSQL backend, using psycopg."""

import contextlib
import functools
import inspect
import select
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from sandbin._errors import SettingError, StoreError
from sandbin.store.database import (
    PreparedStatement,
    Row,
    Transaction,
)
from sandbin.store.postgres_dialect import ISOLATION, Postgres, failure, take_lock

_DEFAULTS: dict[str, str | int | None] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "application_name": "sandbin",
}


def _failure(error: psycopg.Error) -> StoreError:
    state = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
    return failure(state, error)


def _checked(result: PGresult) -> PGresult:
    if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
        state = result.error_field(DiagnosticField.SQLSTATE)
        raise (
            psycopg.errors.error_from_result(result)
            if state
            else psycopg.OperationalError(result.error_message.decode(errors="replace"))
        )
    return result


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
    def __init__(self, raw: psycopg.Connection[Any], schema: str, *, prepares: bool) -> None:
        self.raw = raw
        self._schema = schema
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
        take_lock(self, self._schema, name, shared=shared)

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


class OwnPostgres(Postgres):
    """PostgreSQL through connections that sandbin opens and pools itself."""

    def __init__(self, url: str, schema: str) -> None:
        super().__init__(schema)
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
        settings = "".join(f"; SET {name} = {value}" for name, value in self._settings.items())
        raw.execute(f"SET SESSION CHARACTERISTICS AS {ISOLATION}{settings}")
        return _Connection(raw, self._schema, prepares=True)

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


class BorrowedPostgres(Postgres):
    """PostgreSQL through a host application's pool. Settings last for one transaction only."""

    def __init__(self, pool: Any, schema: str) -> None:
        super().__init__(schema)
        take = getattr(pool, "getconn", None)
        if not hasattr(pool, "connection") or not take or inspect.iscoroutinefunction(take):
            raise SettingError(
                f"pool is a {type(pool).__name__}; it must be a psycopg_pool.ConnectionPool, "
                "an asyncpg.Pool, SQLAlchemy's AsyncEngine, or have an async transaction()"
            )
        self._pool = pool

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        with self.transaction() as sql:
            return sql.rows(statement, *parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        settings = "".join(
            f"; SET LOCAL {name} = {value}" for name, value in self._settings.items()
        )
        try:
            with self._pool.connection() as raw, raw.transaction():
                raw.execute(f"SET {ISOLATION}{settings}", prepare=False)
                yield _Connection(raw, self._schema, prepares=False)
        except psycopg.Error as error:
            raise _failure(error) from None

    def close(self) -> None:
        """Do nothing: the host application closes its own pool."""
