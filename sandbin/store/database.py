"""The interface that SQLite and PostgreSQL share, and schema migration. All calls block."""

import abc
import contextlib
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from sandbin._errors import StoreError
from sandbin.store.schema import STEPS

Row = tuple[Any, ...]
DUMPED_ROWS = 50  # rows in each batch of a dump; one row may hold megabytes


class PreparedStatement(str):
    """A statement that is worth preparing, since its plan is the same at any table's size."""


class Sql(Protocol):
    """Anything that can run SQL. Statements use `?` as the parameter placeholder."""

    def rows(self, statement: str, *parameters: object) -> list[Row]: ...


class Transaction(Sql, Protocol):
    def many(self, statement: str, rows: Iterable[Sequence[object]]) -> None: ...

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Take the named lock, and hold it until the transaction ends."""


class Database(abc.ABC):
    spellings: ClassVar[Mapping[str, str]]
    # SQL conditions that test whether `data` contains a parameter's bytes. The second ignores case.
    # Its parameter must be lower-case printable ASCII with no backslash.
    holds: ClassVar[str]
    holds_in_any_case: ClassVar[str]

    @abc.abstractmethod
    def rows(self, statement: str, *parameters: object) -> list[Row]:
        """Run a query outside a transaction. It sees only committed data."""

    @abc.abstractmethod
    def transaction(self) -> contextlib.AbstractContextManager[Transaction]:
        """Open a transaction. Once it ends without an error, its writes survive a power cut."""

    @abc.abstractmethod
    def write_if(
        self,
        locks: Mapping[str, bool],
        update: str,
        parameters: Row,
        inserts: Sequence[tuple[str, Row]],
    ) -> bool:
        """Run a small conditional transaction in one step, and return whether it wrote.

        Takes `locks` (True means shared) and runs `update`. If that matches a row, each row of
        `inserts` is added to its table, with conflicts handled as `on_conflict` says.
        """

    @abc.abstractmethod
    def dump(self, tables: Sequence[str]) -> Generator[tuple[str, list[Row]], None, None]:
        """Yield every row of these tables in batches, from one consistent snapshot."""

    def find_damage(self) -> list[str]:
        """Return the problems found by the database's own integrity check, if it has one."""
        return []

    def check_in_place(self) -> None:  # noqa: B027
        """Raises StoreError if what is written now would not be there after a restart."""

    @abc.abstractmethod
    def scrub(self) -> None:
        """Overwrites what is left of deleted rows, as far as the database can."""

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _schema_version(self, sql: Sql) -> int: ...

    @property
    def version(self) -> int:
        """The schema version, or 0 if there is no schema yet."""
        return self._schema_version(self)

    def migrate(self, steps: Sequence[str] = STEPS) -> None:
        if self._schema_version(self) == len(steps):
            return
        with self.transaction() as sql:
            sql.lock("schema")
            version = self._schema_version(sql)
            check_known(version, steps)
            if not version:
                self._begin_schema(sql)
            for step in steps[version:]:
                for statement in re.sub(r"--.*", "", step).split(";"):
                    sql.rows(
                        re.sub(r"BYTES|KEYED", lambda word: self.spellings[word[0]], statement)
                    )
            sql.rows("UPDATE schema_version SET version = ?", len(steps))

    def _begin_schema(self, sql: Sql) -> None:
        sql.rows("CREATE TABLE schema_version (version BIGINT NOT NULL)")
        sql.rows("INSERT INTO schema_version VALUES (0)")


def check_known(version: int, steps: Sequence[str]) -> None:
    if version > len(steps):
        raise StoreError(
            f"the database has schema {version}, and this sandbin knows up to {len(steps)}; "
            "upgrade sandbin"
        )


def on_conflict(table: str) -> str:
    """Return the ON CONFLICT clause for inserts into `table`.

    An existing row is kept, except in `contents`: different data under the same hash is damaged, so
    it is replaced.
    """
    if table != "contents":
        return "ON CONFLICT DO NOTHING"
    return """ON CONFLICT (tenant, sha256) DO UPDATE SET data = excluded.data
        WHERE contents.data != excluded.data"""


def in_batches(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def placeholders(count: int, each: str = "?") -> str:
    return ", ".join([each] * count)
