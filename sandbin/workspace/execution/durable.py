"""Runs durable commands: one at a time for a workspace, each ending in a commit."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from sandbin._errors import Conflict, NotFound, SandbinError
from sandbin.engine.overlay import OverlaySandbox
from sandbin.model.events import CommandResult
from sandbin.store.database import Transaction
from sandbin.workspace.egress.policy import Rules
from sandbin.workspace.execution.command import Interrupted, RunningCommand
from sandbin.workspace.execution.executor import Committed, WorkspaceExecutor, never_ran
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_log = logging.getLogger("sandbin")

_POLL_S = 0.02, 0.25  # first and longest pause when polling for another process's lease


class DurableCommands:
    def __init__(self, executor: WorkspaceExecutor, concurrency: int) -> None:
        self._executor = executor
        self._stores = executor.stores
        self._threads = executor.threads
        self._slots = asyncio.Semaphore(concurrency)
        self._workspace_locks = weakref.WeakValueDictionary[int, asyncio.Lock]()

    async def run(
        self,
        command: RunningCommand,
        rules_at: Callable[[WorkspaceRow], Awaitable[Rules]],
        *,
        is_setup: bool = False,
    ) -> CommandResult:
        """Run a command, record its result, and return it.

        A setup runs only if no other process has completed it meanwhile, and is committed only if
        it succeeds.
        """
        workspace_lock = self._workspace_locks.setdefault(command.workspace.id, asyncio.Lock())
        executor = self._executor
        held: WorkspaceRow | None = None
        result: CommandResult | None = None
        async with contextlib.AsyncExitStack() as waits:
            try:
                with command.interruptible():
                    await waits.enter_async_context(workspace_lock)
                held = await self._take_lease(command)
                if is_setup and held.settings.get("made"):
                    raise Interrupted
                with command.interruptible():
                    root = await waits.enter_async_context(executor.image_root(held))
                    await waits.enter_async_context(self.reserve_capacity(command))
                in_memory = executor.reader.writes_to_memory(command.request.limits)
                async with executor.overlay(
                    held, root, command.limits, session=False, in_memory=in_memory
                ) as overlay:
                    result = await self.execute(command, await rules_at(held), overlay)
                    if not is_setup or result.verdict == "ok":
                        return (result := await self._commit(overlay, held, result, is_setup))
            except Exception as error:
                if result and result.commit is not None:
                    _log.error("a command's sandbox could not be cleared away", exc_info=error)
                    return result
                result = self._failed(command, result, error)
            with contextlib.suppress(SandbinError):  # the caller still gets the result
                await self._threads(self._record, command.workspace, held, result)
        return result

    @contextlib.asynccontextmanager
    async def reserve_capacity(self, command: RunningCommand) -> AsyncIterator[None]:
        async with self._slots, self._executor.memory.for_command(command.limits.memory_bytes):
            yield

    async def _take_lease(self, command: RunningCommand) -> WorkspaceRow:
        pause_s, details = _POLL_S[0], {"kind": "command", "id": command.id}
        while True:
            try:
                return await self._threads(self._stores.leases.take, command.workspace, details)
            except Conflict as conflict:
                if not conflict.lease or conflict.lease["kind"] != "command":
                    raise
            with command.interruptible():
                await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.2, _POLL_S[1])

    async def execute(
        self, command: RunningCommand, rules: Rules, overlay: OverlaySandbox
    ) -> CommandResult:
        async with self._executor.proxy(overlay, rules) as proxy:
            proxy.denials_by_command[command.id] = command.denied
            outcome = await self._executor.execute(command, overlay, overlay.sandbox, proxy)
        if outcome.exit:  # init reports the exit only after all other processes have ended
            overlay.sandbox.dispose()
        else:
            await overlay.end_processes()
        return command.result_of(outcome, self._executor.limited_by, overlay)

    async def _commit(
        self, overlay: OverlaySandbox, held: WorkspaceRow, result: CommandResult, is_setup: bool
    ) -> CommandResult:
        def conclude(sql: Transaction, committed: Committed) -> None:
            self._stores.records.finish(sql, held, committed.add_to(result))
            if is_setup:
                self._stores.registry.mark_made(sql, held)
            self._stores.leases.release(sql, held)

        committed = await self._threads(self._executor.commit, overlay, held, also=conclude)
        self._stores.leases.forget(held)
        return committed.add_to(result)

    def _failed(
        self, command: RunningCommand, result: CommandResult | None, error: Exception
    ) -> CommandResult:
        limited_by = self._executor.limited_by
        if isinstance(error, Interrupted):
            return command.result_of(command.interruption, limited_by)
        outcome = never_ran(error, command.request.encoding)
        if result is None:
            command.lost_its_workspace = isinstance(error, NotFound)
            return command.result_of(outcome, limited_by)
        why = error if isinstance(error, SandbinError) else "a fault in sandbin"
        message = f"{result.message} Nothing was committed: {why}."
        return replace(result, verdict="commit_failed", message=message)

    def _record(
        self, workspace: WorkspaceRow, held: WorkspaceRow | None, result: CommandResult
    ) -> None:
        stores = self._stores
        with stores.leases.ending(held) if held else stores.database.transaction() as sql:
            stores.records.finish(sql, workspace, result)
