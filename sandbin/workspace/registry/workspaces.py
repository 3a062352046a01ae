"""Creates, lists, forks and deletes workspaces."""

import json
import secrets
from collections.abc import Callable
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import quote
from sandbin.model.wire import Json
from sandbin.store.database import Database, Transaction, placeholders
from sandbin.workspace.versions.contents import Contents
from sandbin.workspace.versions.entries import EVERYTHING
from sandbin.workspace.versions.leases import Leases
from sandbin.workspace.versions.workspace_row import (
    COLUMNS,
    WorkspaceRow,
    add_commit,
    add_versions,
    find,
    lock,
    new_row,
    parse_workspace_row,
)

DEFAULT_OPTIONS: Json = {"metadata": {}, "policy": "deny-all", "ports": []}
# Name prefixes of hidden workspaces. Callers cannot use names that start with them.
_PREFIXES = SETUP_PREFIX, AGENT_PREFIX, IMAGE_PREFIX, PROBLEM_PREFIX = "=", "+", "@", "#"
_IS_HIDDEN = f"(substr(name, 1, 1) IN {_PREFIXES})"
_MAX_LINEAGE = 32  # each ancestor adds a query to every read

# A deleted workspace's row is still needed if a fork inherited it as that path's version.
_UNNEEDED = """versions AS v WHERE v.workspace = ? AND NOT EXISTS (
    SELECT 1 FROM workspaces f WHERE f.parent = v.workspace AND v.number = (
        SELECT max(number) FROM versions
        WHERE workspace = v.workspace AND folder = v.folder AND name = v.name AND number <= f.base
    )
)"""


def keep_image(sql: Transaction, record: int) -> None:
    """Keep an image from being erased until the transaction ends. Raises NotFound if it was."""
    sql.lock(f"workspace {record}", shared=True)
    if not sql.rows("SELECT 1 FROM workspaces WHERE id = ? AND name IS NOT NULL", record):
        raise NotFound("the image has been removed")


class ForkPlan(NamedTuple):
    """The arguments of `Registry.create` that follow the tenant."""

    name: str
    settings: Json
    quota_bytes: int
    most: int | None


class Registry:
    def __init__(self, database: Database, contents: Contents, leases: Leases) -> None:
        self._database = database
        self._contents = contents
        self._leases = leases

    def find(self, tenant: str, name: str) -> WorkspaceRow:
        return find(self._database, tenant, name)

    def all(self, tenant: str, *, setups: bool = False) -> list[WorkspaceRow]:
        wanted = f"substr(name, 1, 1) = '{SETUP_PREFIX}'" if setups else f"NOT {_IS_HIDDEN}"
        rows = self._database.rows(
            f"SELECT {COLUMNS} FROM workspaces WHERE tenant = ? AND {wanted}", tenant
        )
        return sorted(map(parse_workspace_row, rows), key=lambda workspace: workspace.name)

    def create(
        self,
        tenant: str,
        name: str,
        settings: Json,
        quota_bytes: int,
        most: int | None,
        source: WorkspaceRow | None = None,
        commit: int | None = None,
        also: Callable[[Transaction], object] | None = None,
    ) -> WorkspaceRow:
        """Create a workspace, as a fork of `source` if that is given.

        `most` is the number of workspaces that the tenant may have. `also` is called inside the
        same transaction.
        """
        workspace = new_row(tenant, name, settings, quota_bytes)
        with self._database.transaction() as sql:
            sql.lock(f"names {tenant}")
            self._check_room(sql, workspace, most)
            if source:
                workspace = self._branch(sql, workspace, lock(sql, source), commit)
            if image := settings.get("image"):
                keep_image(sql, image["record"])
                sql.rows("INSERT INTO image_users VALUES (?, ?)", workspace.id, image["record"])
            stored = {"lineage": json.dumps(workspace.lineage), "settings": json.dumps(settings)}
            sql.rows(
                f"INSERT INTO workspaces ({COLUMNS}) VALUES ({placeholders(len(workspace))})",
                *(workspace._asdict() | stored).values(),
            )
            if not source:
                add_commit(sql, workspace, "create", None, 0)
            else:
                kind = "setup" if source.name.startswith(SETUP_PREFIX) else "fork"
                add_commit(sql, workspace, kind, source.name.removeprefix(SETUP_PREFIX), 0)
            if also:
                also(sql)
        return workspace

    def _check_room(self, sql: Transaction, workspace: WorkspaceRow, most: int | None) -> None:
        named = "FROM workspaces WHERE tenant = ? AND name"
        if sql.rows(f"SELECT 1 {named} = ?", workspace.tenant, workspace.name):
            raise Conflict(f"there is a workspace {quote(workspace.name)} already", "exists")
        count = f"SELECT count(*) {named} IS NOT NULL AND NOT {_IS_HIDDEN}"
        if most and sql.rows(count, workspace.tenant)[0][0] >= most:
            raise Conflict(f"this tenant has all the {most} workspaces that it may have", "quota")

    def _branch(
        self, sql: Transaction, workspace: WorkspaceRow, source: WorkspaceRow, commit: int | None
    ) -> WorkspaceRow:
        tree = source.tree(sql, commit)
        [(size, entries)] = sql.rows(
            "SELECT bytes, entries FROM commits WHERE workspace = ? AND number = ?",
            source.id,
            tree.commit,
        )
        workspace.check_quota(size, entries)
        workspace = workspace._replace(base=tree.commit, oldest=tree.commit, head=tree.commit)
        workspace = workspace._replace(bytes=size, entries=entries)
        if tree.commit == source.base and source.parent:  # the source has no commits of its own yet
            return workspace._replace(parent=source.parent, lineage=source.lineage)
        if len(source.lineage) < _MAX_LINEAGE:
            lineage = [(source.id, tree.commit), *source.lineage]
            return workspace._replace(parent=source.id, lineage=lineage)
        add_versions(sql, workspace.id, tree.listing(EVERYTHING, recursive=True))
        return workspace

    def update(
        self, workspace: WorkspaceRow, settings: Json, quota_bytes: int | None
    ) -> WorkspaceRow:
        with self._database.transaction() as sql:
            workspace = lock(sql, workspace)
            workspace = workspace._replace(
                settings=workspace.settings | settings,
                quota_bytes=quota_bytes or workspace.quota_bytes,
            )
            sql.rows(
                "UPDATE workspaces SET settings = ?, quota_bytes = ? WHERE id = ?",
                json.dumps(workspace.settings),
                workspace.quota_bytes,
                workspace.id,
            )
        return workspace

    def mark_made(self, sql: Transaction, setup: WorkspaceRow) -> None:
        """Record that a setup has run. One that changes no files leaves no commit to show it."""
        sql.rows("UPDATE workspaces SET settings = ? WHERE id = ?", '{"made": true}', setup.id)
        sql.rows("DELETE FROM image_users WHERE workspace = ?", setup.id)

    def delete(
        self,
        workspace: WorkspaceRow,
        *,
        unless: Callable[[Transaction, WorkspaceRow], object] = lambda *_: False,
    ) -> None:
        """Delete a workspace. `unless` is asked once it is locked, and gets its current row."""
        with self._database.transaction() as sql:
            sql.lock(f"names {workspace.tenant}")  # so no fork is made meanwhile
            if unless(sql, self._leases.lock_unleased(sql, workspace)):
                return
            sql.rows(
                "UPDATE workspaces SET name = NULL, settings = '{}' WHERE id = ?", workspace.id
            )
            for table in ("commits", "commands", "image_users"):
                sql.rows(f"DELETE FROM {table} WHERE workspace = ?", workspace.id)
            sql.rows("DELETE FROM problems WHERE record = ?", workspace.id)
            self._prune(sql, workspace.tenant, workspace.id)
        self._contents.sweep()
        self._database.scrub()

    def _prune(self, sql: Transaction, tenant: str, workspace: int | None) -> None:
        """Drop deleted workspaces' rows no fork needs, and pin their contents for `sweep`."""
        deleted = "SELECT parent FROM workspaces WHERE id = ? AND name IS NULL"
        while workspace and (rows := sql.rows(deleted, workspace)):
            sql.rows(
                f"""INSERT INTO pins SELECT DISTINCT ?, sha256, size, ?, '' FROM {_UNNEEDED}
                AND sha256 IS NOT NULL ON CONFLICT DO NOTHING""",
                secrets.token_hex(8),
                tenant,
                workspace,
            )
            sql.rows(f"DELETE FROM {_UNNEEDED}", workspace)
            if sql.rows("SELECT 1 FROM workspaces WHERE parent = ? LIMIT 1", workspace):
                return
            sql.rows("DELETE FROM workspaces WHERE id = ?", workspace)
            workspace = rows[0][0]

    def find_or_none(self, tenant: str, name: str) -> WorkspaceRow | None:
        try:
            return self.find(tenant, name)
        except NotFound:
            return None
