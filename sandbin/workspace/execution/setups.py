"""Shared setups. Each is a hidden workspace from which new workspaces are forked."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from sandbin._errors import Conflict, NotFound
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.registry.workspaces import SETUP_PREFIX
from sandbin.workspace.requests import RequestReader, Setup
from sandbin.workspace.threads import Threads
from sandbin.workspace.versions.entries import EVERYTHING
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.workspace.execution.commands import CommandRegistry

_ATTEMPTS = 5
_MAX_SETUPS = 32  # per tenant; beyond this, the oldest is deleted
_TAIL_CHARACTERS = 2000


class Setups:
    def __init__(
        self,
        stores: Stores,
        threads: Threads,
        reader: RequestReader,
        command_registry: Callable[[], Awaitable["CommandRegistry"]],
    ) -> None:
        self._stores = stores
        self._threads = threads
        self._settings = reader.settings
        self._command_registry = command_registry
        self._making: dict[tuple[str, str], asyncio.Task[tuple[WorkspaceRow, bool]]] = {}

    async def ensure(
        self, tenant: Tenant, setup: Setup, *, verify: bool
    ) -> tuple[WorkspaceRow, bool]:
        """Return the setup's workspace, and whether the setup had to be run.

        Concurrent callers share one attempt.
        """
        key = tenant.name, SETUP_PREFIX + setup.fingerprint
        if key not in self._making:
            workspace = await self._threads(self._stores.registry.find_or_none, *key)
            if workspace and workspace.settings.get("made"):
                if not verify or await self._threads(self._is_whole, workspace):
                    return workspace, False
                await self._threads(self._drop, workspace)
        if key not in self._making:
            task = self._making[key] = asyncio.create_task(self._make(tenant, key[1], setup))
            task.add_done_callback(lambda _: self._making.pop(key).exception())
        return await asyncio.shield(self._making[key])

    def delete(self, tenant: Tenant, setup: Setup) -> bool:
        """Delete a setup, and return whether it existed. Blocks."""
        workspace = self._stores.registry.find_or_none(
            tenant.name, SETUP_PREFIX + setup.fingerprint
        )
        if workspace:
            self._stores.registry.delete(workspace)
            forget_checkouts(self._stores, workspace.id)
        return workspace is not None

    def _make_room(self, tenant: Tenant) -> None:
        setups = self._stores.registry.all(tenant.name, setups=True)
        for workspace in sorted(setups, key=lambda workspace: -workspace.created_at)[
            _MAX_SETUPS - 1 :
        ]:
            self._drop(workspace)

    def _is_whole(self, workspace: WorkspaceRow) -> bool:
        entries = workspace.tree(self._stores.database).below(EVERYTHING)
        damaged = self._stores.contents.drop_damaged(workspace.tenant, entries.items())
        totals = len(entries), sum(entry.size for entry in entries.values())
        return not damaged and totals == (workspace.entries, workspace.bytes)

    def _drop(self, workspace: WorkspaceRow, *, unless_made: bool = False) -> None:
        with contextlib.suppress(NotFound, Conflict):  # another process got there first
            self._stores.registry.delete(
                workspace, unless=lambda _, now: unless_made and now.settings.get("made")
            )
            forget_checkouts(self._stores, workspace.id)

    async def _make(self, tenant: Tenant, name: str, setup: Setup) -> tuple[WorkspaceRow, bool]:
        command_registry, registry = await self._command_registry(), self._stores.registry
        if tenant.grants is not None:
            await self._threads(self._make_room, tenant)
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(NotFound):  # another process failed and deleted the workspace
                workspace = await self._threads(self._find_or_create, tenant, name, setup)
                try:
                    command = await command_registry.start(
                        tenant, workspace, setup.command, is_setup=True
                    )
                    await command.finished.wait()
                finally:
                    await self._threads(self._drop, workspace, unless_made=True)
                result = command.result
                assert result
                made = await self._threads(registry.find_or_none, tenant.name, name)
                if made and made.settings.get("made"):
                    await self._threads(forget_checkouts, self._stores, made.id)
                    return made, result.verdict == "ok"
                if not command.lost_its_workspace:
                    detail = (result.stderr or result.stdout)[-_TAIL_CHARACTERS:].rstrip()
                    message = f"the setup failed, and was not kept. {result.message}\n{detail}"
                    raise Conflict(message.rstrip(), "failed")
        raise Conflict("the setup keeps failing in another process", "failed")

    def _find_or_create(self, tenant: Tenant, name: str, setup: Setup) -> WorkspaceRow:
        create, quota_bytes = self._stores.images.create_workspace, self._settings.workspace_bytes
        try:
            return create(tenant.name, name, {**setup.options}, quota_bytes, None)
        except Conflict as conflict:
            if conflict.reason != "exists":
                raise
        return self._stores.registry.find(tenant.name, name)
