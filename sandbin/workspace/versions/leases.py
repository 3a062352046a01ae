"""Leases, which give one command or session sole use of a workspace.

Each new lease has a higher fencing number, and only the highest may commit.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from datetime import UTC, datetime

from sandbin._errors import Conflict, NotFound, StoreError
from sandbin.model.wire import Json
from sandbin.store.database import Database, Sql, Transaction
from sandbin.workspace.versions.holders import Holder, now_ms
from sandbin.workspace.versions.workspace_row import WorkspaceRow, lock


def busy(workspace: WorkspaceRow, lease: Json) -> Conflict:
    who = f"{lease['kind']} {lease['id']} (process {lease['pid']} on {lease['host']})"
    way_out = "wait for it, or cancel it"
    if lease["kind"] == "session":
        until = datetime.fromtimestamp(lease["expiresAt"] / 1000, UTC)
        who += f" until {until:%Y-%m-%d %H:%M:%S} UTC"
        way_out = "work in that session, or commit or discard it"
    return Conflict(f"{workspace.name} is held by {who}; {way_out}", "busy", lease)


class Leases:
    """Takes and releases leases. The WorkspaceRow that `take` returns represents the lease."""

    def __init__(self, database: Database, holder: Holder) -> None:
        self._database = database
        self._holder = holder

    def current(self, sql: Sql, workspace: WorkspaceRow) -> Json | None:
        return (
            workspace.lease
            if workspace.holder and self._holder.is_alive(sql, workspace.holder)
            else None
        )

    def lock_unleased(self, sql: Transaction, workspace: WorkspaceRow) -> WorkspaceRow:
        """Lock the workspace's row for a change made without a lease, and return the current row.

        Raises Conflict if the workspace is leased. An expired lease is released, so that its holder
        can no longer commit.
        """
        workspace = lock(sql, workspace)
        if lease := self.current(sql, workspace):
            raise busy(workspace, lease)
        if workspace.holder:
            self.release(sql, workspace)
        return workspace

    def take(self, workspace: WorkspaceRow, details: Json) -> WorkspaceRow:
        lease = {**details, "since": now_ms(), "host": socket.gethostname(), "pid": os.getpid()}
        with self._database.transaction() as sql:
            workspace = self.lock_unleased(sql, workspace)
            workspace = workspace._replace(
                fence=workspace.fence + 1, holder=self._holder.id, lease=lease
            )
            sql.rows(
                "UPDATE workspaces SET fence = ?, holder = ?, lease = ? WHERE id = ?",
                workspace.fence,
                workspace.holder,
                json.dumps(lease),
                workspace.id,
            )
            self._holder.announce(sql)
        self._holder.holding.add((workspace.id, workspace.fence))
        return workspace

    def lock_held(self, sql: Transaction, held: WorkspaceRow) -> WorkspaceRow:
        with contextlib.suppress(NotFound):
            workspace = lock(sql, held)
            if (workspace.fence, workspace.holder) == (held.fence, held.holder):
                return workspace
        message = f"this process stalled, and its lease on {held.name} went to another"
        raise Conflict(message, "lease_lost")

    def amend(self, held: WorkspaceRow, details: Json) -> None:
        with self._database.transaction() as sql:
            lease = (self.lock_held(sql, held).lease or {}) | details
            sql.rows("UPDATE workspaces SET lease = ? WHERE id = ?", json.dumps(lease), held.id)

    def release(self, sql: Sql, held: WorkspaceRow) -> None:
        sql.rows(
            "UPDATE workspaces SET holder = NULL, lease = NULL WHERE id = ? AND fence = ?",
            held.id,
            held.fence,
        )

    @contextlib.contextmanager
    def ending(self, held: WorkspaceRow) -> Iterator[Transaction]:
        """Open a transaction that releases the lease. If it fails, the release is retried later."""
        try:
            with self._database.transaction() as sql:
                self.release(sql, held)
                yield sql
        except StoreError:
            self._holder.pending_releases.append(lambda sql: self.release(sql, held))
            raise
        finally:
            self.forget(held)

    def forget(self, held: WorkspaceRow) -> None:
        """Stop renewing a lease that has been released."""
        self._holder.holding.discard((held.id, held.fence))
