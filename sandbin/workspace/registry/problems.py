"""Stores problems and their versions. Every method blocks.

A version's content is a hidden workspace, called its record. So its tests are deduplicated, checked
and backed up as any file is.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound, StoreError
from sandbin._units import format_bytes, quote
from sandbin.model.problems import ProblemInfo
from sandbin.model.schema import from_json, to_json
from sandbin.model.wire import Json
from sandbin.store.database import Database, Row, Sql, Transaction
from sandbin.workspace.registry.problem_cache import ProblemCache
from sandbin.workspace.registry.problem_definition import VERSION, Definition
from sandbin.workspace.registry.workspaces import PROBLEM_PREFIX, Registry
from sandbin.workspace.versions.contents import Contents, Staging, is_named
from sandbin.workspace.versions.entries import TreeEntry
from sandbin.workspace.versions.holders import now_ms
from sandbin.workspace.versions.workspace_row import COLUMNS, commit, find, parse_workspace_row

_DEFINITION = b"definition.json"
_KEPT_VERSIONS = 8
_VERSION_DIGITS = 12
_STORED = """SELECT p.record, p.tenant, p.name, p.version, p.time_ms, p.added_at, p.is_public,
    w.bytes, w.settings FROM problems p JOIN workspaces w ON w.id = p.record WHERE p.tenant = ?"""
_LATEST_FIRST = "ORDER BY p.added_at DESC"


class StoredProblem(NamedTuple):
    record: int
    tenant: str
    name: str
    version: str
    time_ms: int | None  # None for a draft
    added_at: int
    is_public: bool
    size: int
    facts: Json  # what `_facts` returns


def _stored(row: Row) -> StoredProblem:
    return StoredProblem._make((*row[:6], bool(row[6]), row[7], json.loads(row[8])))


def _facts(definition: Definition) -> Json:
    """Returns what lists and submissions need, so that they do not read the whole definition."""
    own = filter(None, (definition.checker, definition.interactor))
    return {
        "title": definition.title,
        "format": definition.format,
        "cases": len(definition.cases),
        "groups": [group.name for group in definition.groups if group.name],
        "scored": definition.is_scored,
        "interactive": definition.interactor is not None,
        "memoryBytes": definition.memory_bytes,
        "languages": definition.languages,
        "solutions": [solution.name for solution in definition.solutions],
        "codeBytes": definition.code_bytes,
        "needs": sorted({program.language for program in own}),
    }


def _info(problem: StoredProblem, versions: list[StoredProblem]) -> ProblemInfo:
    own = {"name": problem.name, "version": problem.version, "timeLimitMs": problem.time_ms}
    own |= {"bytes": problem.size, "public": problem.is_public, "addedAt": problem.added_at}
    return from_json(
        ProblemInfo, problem.facts | own | {"versions": [it.version for it in versions]}
    )


def no_such_problem(name: str) -> NotFound:
    return NotFound(f"there is no problem {quote(name)}; `sandbin problem list` has the names")


class Problems:
    def __init__(
        self, database: Database, contents: Contents, registry: Registry, folder: Path
    ) -> None:
        self._database = database
        self._contents = contents
        self._registry = registry
        self.cache = ProblemCache(folder / "problems-v1")

    def _versions(self, sql: Sql, tenant: str, name: str) -> list[StoredProblem]:
        """Returns them from the latest, with the drafts."""
        return [*map(_stored, sql.rows(f"{_STORED} AND p.name = ? {_LATEST_FIRST}", tenant, name))]

    def find(self, tenant: str, name: str, version: str | None = None) -> StoredProblem:
        """A draft is found only by its version, which no caller is told."""
        for problem in self._versions(self._database, tenant, name):
            if problem.version == version.lower() if version else problem.time_ms:
                return problem
        raise no_such_problem(f"{name}@{version}" if version else name)

    def info(self, problem: StoredProblem) -> ProblemInfo:
        versions = self._versions(self._database, problem.tenant, problem.name)
        return _info(problem, [it for it in versions if it.time_ms])

    def all(self, tenant: str) -> list[ProblemInfo]:
        by_name: dict[str, list[StoredProblem]] = {}
        for row in self._database.rows(f"{_STORED} AND time_ms > 0 {_LATEST_FIRST}", tenant):
            by_name.setdefault(row[2], []).append(_stored(row))
        return [_info(versions[0], versions) for _, versions in sorted(by_name.items())]

    def load(self, problem: StoredProblem) -> tuple[Definition, dict[str, int]]:
        """Returns its definition, and the size of each content."""
        wanted = f"SELECT {COLUMNS} FROM workspaces WHERE id = ? AND name IS NOT NULL"
        if not (rows := self._database.rows(wanted, problem.record)):
            raise no_such_problem(f"{problem.name}@{problem.version}")
        entries = parse_workspace_row(rows[0]).tree(self._database).below(b"")
        fields = json.loads(self._contents.read(problem.tenant, _DEFINITION, entries[_DEFINITION]))
        if fields["version"] > VERSION:
            raise StoreError(f"a newer sandbin stored the problem {problem.name}; upgrade this one")
        sizes = {path.decode(): entry.size for path, entry in entries.items()}
        return from_json(Definition, fields), sizes

    def pieces(self, tenant: str, content: str, size: int) -> Iterator[bytes]:
        entry = TreeEntry("file", 0o644, size, bytes.fromhex(content))
        return self._contents.pieces(tenant, b"a problem's file", entry)

    def add_draft(
        self,
        name: tuple[str, str],
        definition: Definition,
        sizes: Mapping[str, int],
        staging: Staging,
        most: tuple[int, int] | None,
    ) -> StoredProblem:
        """Stores a version whose contents are staged, or finds it if it is stored already.

        `most` is the number of problems that the tenant may have, and their total size.
        """
        size, digest = staging.add(json.dumps(to_json(definition), sort_keys=True).encode())
        entries = {_DEFINITION: TreeEntry("file", 0o644, size, digest)}
        for content, size in sizes.items():
            entries[content.encode()] = TreeEntry("file", 0o644, size, bytes.fromhex(content))
        tenant, hidden = name[0], f"{PROBLEM_PREFIX}{name[1]}{PROBLEM_PREFIX}{digest.hex()}"

        def fill(sql: Transaction) -> None:
            staging.settle(sql)
            record = commit(sql, find(sql, tenant, hidden), entries, "problem").id
            draft = record, *name, digest.hex(), now_ms()
            sql.rows("INSERT INTO problems VALUES (?, ?, ?, ?, NULL, ?, 0)", *draft)
            if most:
                _check_room(sql, tenant, *most)

        try:
            self._registry.create(tenant, hidden, _facts(definition), 1 << 50, None, also=fill)
        except Conflict as conflict:
            if conflict.reason != "exists":
                raise
        staging.discard()
        found = self._database.rows(f"{_STORED} AND w.name = ?", tenant, hidden)
        if not found:
            raise Conflict("the problem was removed while it was being added; try again", "failed")
        return _stored(found[0])

    def publish(self, draft: StoredProblem, time_ms: int, is_public: bool | None) -> StoredProblem:
        """Makes a version the latest. If it has a time limit already, it keeps that."""
        tenant, name = draft.tenant, draft.name
        version = hashlib.sha256(f"{draft.version} {time_ms}".encode()).hexdigest()
        with self._database.transaction() as sql:
            sql.lock(f"names {tenant}")
            versions = self._versions(sql, tenant, name)
            sql.rows(
                "UPDATE problems SET version = ?, time_ms = ? WHERE record = ? AND time_ms IS NULL",
                version[:_VERSION_DIGITS],
                time_ms,
                draft.record,
            )
            added_at = max([now_ms(), *(it.added_at + 1 for it in versions)])
            sql.rows("UPDATE problems SET added_at = ? WHERE record = ?", added_at, draft.record)
            was_public = any(it.is_public for it in versions)
            self._mark(sql, tenant, name, was_public if is_public is None else is_public)
        self.erase(self._versions(self._database, tenant, name)[_KEPT_VERSIONS:])
        return self.find(tenant, name)

    def _mark(self, sql: Transaction, tenant: str, name: str, is_public: bool) -> None:
        change = "UPDATE problems SET is_public = ? WHERE tenant = ? AND name = ? AND time_ms > 0"
        sql.rows(change, int(is_public), tenant, name)

    def mark(self, tenant: str, name: str, is_public: bool) -> StoredProblem:
        with self._database.transaction() as sql:
            sql.lock(f"names {tenant}")
            self._mark(sql, tenant, name, is_public)
        return self.find(tenant, name)

    def remove(self, tenant: str, name: str) -> None:
        if not (versions := self._versions(self._database, tenant, name)):
            raise no_such_problem(name)
        self.erase(versions[::-1])  # so that a crash never makes an old version the latest

    def erase(self, versions: list[StoredProblem]) -> None:
        wanted = f"SELECT {COLUMNS} FROM workspaces WHERE id = ? AND name IS NOT NULL"
        for problem in versions:
            for row in self._database.rows(wanted, problem.record):
                with contextlib.suppress(NotFound):  # another process got there first
                    self._registry.delete(parse_workspace_row(row))
        if versions:
            self.sweep()

    def sweep(self) -> None:
        """Erases this machine's copies of the tests that are no longer stored."""
        self.cache.keep_only(functools.partial(is_named, self._database))


def _check_room(sql: Sql, tenant: str, most_problems: int, most_bytes: int) -> None:
    names = "SELECT count(DISTINCT name) FROM problems WHERE tenant = ?"
    if sql.rows(names, tenant)[0][0] > most_problems:
        raise Conflict(f"this tenant has all the {most_problems} problems it may have", "quota")
    [(size,)] = sql.rows(
        """SELECT coalesce(sum(size), 0) FROM (
            SELECT DISTINCT v.sha256, v.size FROM problems p JOIN versions v
            ON v.workspace = p.record WHERE p.tenant = ?
        ) AS distinct_contents""",
        tenant,
    )
    if size > most_bytes:
        most = format_bytes(most_bytes)
        raise Conflict(f"this tenant's problems may store {most}; remove one", "quota")
