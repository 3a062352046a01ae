"""The default database: SQLite, in memory or in a file that any number of processes share."""

import contextlib
import functools
import os
import sqlite3
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from sandbin._errors import StoreError
from sandbin._paths import identify
from sandbin.store.database import (
    DUMPED_ROWS,
    Database,
    Row,
    Sql,
    Transaction,
    on_conflict,
    placeholders,
)

_BUSY_S = 120  # another process may be committing a million files
_PRAGMAS = ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON", "temp_store = MEMORY")


@functools.cache
def _insertion(table: str, columns: int) -> str:
    return f"INSERT INTO {table} VALUES ({placeholders(columns)}) {on_conflict(table)}"


class _Connection:
    def __init__(self, name: str) -> None:
        self.raw = sqlite3.connect(
            name,
            uri=name.startswith("file:"),
            timeout=_BUSY_S,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            for pragma in _PRAGMAS:
                self.rows(f"PRAGMA {pragma}")
        except BaseException:
            self.raw.close()
            raise

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self.raw.execute(statement, parameters).fetchall()

    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.raw.executemany(statement, rows)

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Do nothing: SQLite allows only one writer at a time."""


class Sqlite(Database):
    spellings: ClassVar[Mapping[str, str]] = {"BYTES": "BLOB", "KEYED": "WITHOUT ROWID"}
    holds = "instr(data, ?) > 0"
    holds_in_any_case = "instr(CAST(lower(data) AS BLOB), ?) > 0"

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self._path = path
        self._name = (
            f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}" if path else ":memory:"
        )
        self._files: dict[str, object] = {}
        self._writing = threading.RLock()  # SQLite's own lock waits by sleeping and retrying
        self._readers: list[_Connection] = []
        with self._errors():
            # Never open an existing file here: closing the descriptor would drop SQLite's locks.
            if path and not read_only and not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._writer = _Connection(self._name)
            try:
                if not read_only:
                    self._choose_journal()
                    self._writer.rows("SELECT 1 FROM sqlite_master")  # opens the write-ahead log
                    self._files = {
                        name: identify(name)
                        for name in (f"{path and path.absolute()}{end}" for end in ("", "-wal"))
                        if path
                    }
            except BaseException:
                self.close()
                raise

    def _choose_journal(self) -> None:
        """Switch to WAL mode, retrying while the database is busy.

        When processes start together, SQLite refuses the switch at once instead of waiting as it
        usually does.
        """
        deadline = time.monotonic() + 10
        while True:
            try:
                if not self._writer.rows("PRAGMA page_count")[0][0]:
                    self._writer.rows("PRAGMA auto_vacuum = INCREMENTAL")
                self._writer.rows("PRAGMA journal_mode = WAL")
                self._writer.rows("PRAGMA journal_size_limit = 16777216")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _failure(self, error: sqlite3.Error) -> StoreError:
        is_damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        remedy = "; restore a backup" if is_damaged else ""
        return StoreError(f"the database {self._path or 'in memory'} failed: {error}{remedy}")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        try:
            if not self._path:
                with self._writing:
                    return self._writer.raw.execute(statement, parameters).fetchall()
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = _Connection(self._name)
            try:
                return reader.rows(statement, *parameters)
            finally:
                self._readers.append(reader)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def write_if(
        self,
        locks: Mapping[str, bool],
        update: str,
        parameters: Row,
        inserts: Sequence[tuple[str, Row]],
    ) -> bool:
        try:
            with self._writing, self._writer.raw as raw:  # commits or rolls back on exit
                raw.execute("BEGIN IMMEDIATE")
                if not raw.execute(update, parameters).rowcount:
                    return False
                for table, row in inserts:
                    raw.execute(_insertion(table, len(row)), row)
                self.check_in_place()
            return True
        except sqlite3.Error as error:
            raise self._failure(error) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._writing, self._errors():
            self._writer.rows("BEGIN IMMEDIATE")
            try:
                yield self._writer
                self.check_in_place()
                self._writer.rows("COMMIT")
            finally:
                self._writer.raw.rollback()

    def check_in_place(self) -> None:
        for name, identity in self._files.items():
            if identify(name) != identity:
                raise StoreError(
                    f"{name} was deleted or replaced while sandbin had it open, so nothing more "
                    "can be stored; stop sandbin, restore the data folder, and start it again"
                )

    def dump(self, tables: Sequence[str]) -> Generator[tuple[str, list[Row]], None, None]:
        with self._errors(), contextlib.closing(_Connection(self._name).raw) as raw:
            raw.execute("BEGIN")
            for table in tables:
                cursor = raw.execute(f"SELECT * FROM {table}")
                while rows := cursor.fetchmany(DUMPED_ROWS):
                    yield table, rows

    def find_damage(self) -> list[str]:
        return [said for (said,) in self.rows("PRAGMA integrity_check(10)") if said != "ok"]

    def make_one_file(self) -> None:
        """Merge the write-ahead log and leave WAL mode, so the file works on read-only storage."""
        with self._errors():
            while self._readers:
                self._readers.pop().raw.close()
            self._writer.rows("PRAGMA journal_mode = DELETE")

    def scrub(self) -> None:
        with self._writing, self._errors():
            self._writer.raw.executescript("PRAGMA incremental_vacuum")
            self._writer.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._writing:
            for connection in (*self._readers, self._writer):
                connection.raw.close()

    def _schema_version(self, sql: Sql) -> int:
        if not sql.rows("SELECT 1 FROM sqlite_master WHERE name = 'schema_version'"):
            return 0
        return int(sql.rows("SELECT version FROM schema_version")[0][0])
