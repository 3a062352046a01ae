"""PostgreSQL through a host application's async pool. No driver is imported here.

The store's work blocks, so it runs in threads. Each transaction is one task on the application's
event loop. The task holds one connection, and runs the statements that its thread sends it.
"""

import asyncio
import contextlib
import queue
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sandbin._errors import SettingError, StoreError, StoreUnreachable
from sandbin.store.database import Row, Transaction
from sandbin.store.postgres_dialect import ISOLATION, Postgres, failure, take_lock

Query = Callable[[str, Row], Awaitable[Iterable[Iterable[Any]]]]
Begin = Callable[[], contextlib.AbstractAsyncContextManager[Query]]
_Statements = list[tuple[str, Row]]

_CASTS = {bytes: "::bytea", int: "::bigint"}  # PostgreSQL takes what it cannot infer for text
_POLL_S = 0.25  # how soon a waiting thread notices that the loop has stopped


class AsyncPool(NamedTuple):
    begin: Begin
    loop: asyncio.AbstractEventLoop

    def would_block_its_loop(self) -> bool:
        """Return whether this is the loop's own thread, which must never wait for the loop."""
        with contextlib.suppress(RuntimeError):
            return asyncio.get_running_loop() is self.loop
        return False


def adapt(pool: Any) -> Begin | None:
    """Return how to begin a transaction on an async pool, or None if it is not one."""

    @contextlib.asynccontextmanager
    async def on_asyncpg() -> AsyncIterator[Query]:
        async with pool.acquire() as connection, connection.transaction():
            yield lambda sql, params: connection.fetch(sql, *params)

    @contextlib.asynccontextmanager
    async def on_sqlalchemy() -> AsyncIterator[Query]:
        async def query(sql: str, params: Row) -> Any:
            if pool.dialect.paramstyle != "numeric_dollar":
                sql = re.sub(r"\$\d+", "%s", sql)
            result = await connection.exec_driver_sql(sql, params)
            return result.all() if result.returns_rows else []

        async with pool.connect() as connection:
            await connection.execution_options(isolation_level="READ COMMITTED")  # no AUTOCOMMIT
            async with connection.begin():
                yield query

    @contextlib.asynccontextmanager
    async def on_any_other() -> AsyncIterator[Query]:
        async with pool.transaction() as connection:
            yield connection.query

    packages = {kind.__module__.partition(".")[0] for kind in type(pool).__mro__}
    if "asyncpg" in packages and hasattr(pool, "acquire"):
        return on_asyncpg
    if "sqlalchemy" in packages and hasattr(pool, "sync_engine") and hasattr(pool, "connect"):
        if pool.dialect.name != "postgresql":
            raise SettingError(f"pool is an engine for {pool.dialect.name}; it must be PostgreSQL")
        return on_sqlalchemy
    is_one_connection = packages & {"asyncpg", "psycopg"}  # these have a transaction() too
    return on_any_other if hasattr(pool, "transaction") and not is_one_connection else None


def _numbered(statement: str, parameters: Sequence[object]) -> tuple[str, Row]:
    first, *rest = statement.split("?")
    marks = (f"${n}{_CASTS.get(type(value), '')}" for n, value in enumerate(parameters, 1))
    return first + "".join(m + part for m, part in zip(marks, rest, strict=True)), (*parameters,)


def _failure(error: BaseException) -> StoreError:
    error = getattr(error, "orig", None) or error  # SQLAlchemy's wrapper quotes the parameters
    is_lost = isinstance(error, OSError | asyncio.CancelledError)
    return failure(getattr(error, "sqlstate", None) or "08" * is_lost, error)


class _Request(NamedTuple):
    statements: _Statements
    commits: bool = False


class _Rollback(Exception):
    """Raised inside the application's transaction, to end it without a commit."""


class _Transaction:
    """One transaction. `_serve` runs on the loop, and the other methods in a thread."""

    def __init__(self, pool: AsyncPool, schema: str, opening: _Statements) -> None:
        self._pool = pool
        self._schema = schema
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()  # None is to roll back
        self._answers: queue.SimpleQueue[list[Row] | StoreError] = queue.SimpleQueue()
        self._error: StoreError | None = None
        if pool.would_block_its_loop() or not pool.loop.is_running():
            raise StoreUnreachable("the pool's event loop is not running")
        self._task = asyncio.run_coroutine_threadsafe(self._serve(opening), pool.loop)

    async def _serve(self, opening: _Statements) -> None:
        try:
            is_complete = False
            async with self._pool.begin() as query:
                for statement in opening:
                    await query(*statement)
                while request := await self._requests.get():
                    rows: list[Row] = []
                    for statement in request.statements:
                        rows = [tuple(row) for row in await query(*statement)]
                    if request.commits:
                        break
                    self._answers.put(rows)
                else:
                    raise _Rollback
                is_complete = True
            if not is_complete:
                raise _Rollback("the pool's transaction() hid an error")
            self._answers.put(rows)
        except (Exception, asyncio.CancelledError) as error:
            self._answers.put(_failure(error))

    def _ask(self, request: _Request | None) -> list[Row]:
        """Send the task a request, and wait for its answer. The first error ends the task."""
        loop = self._pool.loop
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._requests.put_nowait, request)
        while not self._error:
            try:
                answer = self._answers.get(timeout=_POLL_S)
            except queue.Empty:
                if not loop.is_running() or self._task.cancelled():
                    self._error = StoreUnreachable("the pool's event loop has stopped")
                    with contextlib.suppress(RuntimeError):
                        self._task.cancel()
            else:
                if isinstance(answer, list):
                    return answer
                self._error = answer
        raise self._error

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._ask(_Request([_numbered(statement, parameters)]))

    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        if statements := [_numbered(statement, row) for row in rows]:
            self._ask(_Request(statements))

    def lock(self, name: str, *, shared: bool = False) -> None:
        take_lock(self, self._schema, name, shared=shared)

    def commit(self, *last: tuple[str, Row]) -> list[Row]:
        """Run any last statements, commit, and return the rows of the last."""
        return self._ask(_Request([*last], commits=True))

    def roll_back(self) -> None:
        with contextlib.suppress(StoreError):
            self._ask(None)


class AsyncPostgres(Postgres):
    """Settings last for one transaction only, so connections go back as they came."""

    def __init__(self, pool: AsyncPool, schema: str) -> None:
        super().__init__(schema)
        self._pool = pool
        # Drivers cache statements, and a plan made for an empty table would scan a full one.
        settings = self._settings | {"plan_cache_mode": "force_custom_plan"}
        calls = ", ".join(f"set_config('{name}', '{to}', true)" for name, to in settings.items())
        self._opening: _Statements = [(f"SET {ISOLATION}", ()), (f"SELECT {calls}", ())]
        self._check_transactions()

    def _check_transactions(self) -> None:
        """Refuse a pool that commits each statement: no lock or setting of ours would hold."""
        with self.transaction() as sql:
            first, second = (sql.rows("SELECT txid_current()") for _ in range(2))
        if first != second:
            raise SettingError("pool.transaction() must run all its queries in one transaction")

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        only = _numbered(statement, parameters)
        return _Transaction(self._pool, self._schema, self._opening).commit(only)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        sql = _Transaction(self._pool, self._schema, self._opening)
        try:
            yield sql
        except BaseException:
            sql.roll_back()
            raise
        sql.commit()

    def close(self) -> None:
        """Do nothing: the host application closes its own pool."""
