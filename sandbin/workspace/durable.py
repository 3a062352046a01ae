"""Runs durable commands: one at a time for a workspace, each ending in a commit."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable

from sandbin._errors import Conflict, NotFound, SandbinError
from sandbin._wire import Json
from sandbin.engine.workbench import Workbench
from sandbin.store.database import Transaction
from sandbin.workspace.command import Command, Interrupted
from sandbin.workspace.egress.policy import Rules
from sandbin.workspace.log.scope import Scope
from sandbin.workspace.workshop import Committed, Workshop, never_ran

_log = logging.getLogger("sandbin")

_POLL_S = 0.02, 0.25  # for another process's lease: at first, and at last


class DurableCommands:
    def __init__(self, workshop: Workshop, concurrency: int) -> None:
        self._workshop = workshop
        self._stores = workshop.stores
        self._threads = workshop.threads
        self._slots = asyncio.Semaphore(concurrency)
        self._turns = weakref.WeakValueDictionary[int, asyncio.Lock]()

    async def run(
        self,
        command: Command,
        rules_at: Callable[[Scope], Awaitable[Rules]],
        *,
        is_setup: bool = False,
    ) -> Json:
        """Returns its result, which is recorded.

        A setup runs only if no other process has made it meanwhile, and commits only a
        success.
        """
        turn = self._turns.setdefault(command.scope.id, asyncio.Lock())
        held: Scope | None = None
        result: Json | None = None
        async with contextlib.AsyncExitStack() as waits:
            try:
                with command.interruptible():
                    await waits.enter_async_context(turn)
                held = await self._take_lease(command)
                if is_setup and held.settings.get("made"):
                    raise Interrupted
                with command.interruptible():
                    await waits.enter_async_context(self._room(command))
                async with self._workshop.bench(held, command.limits, session=False) as bench:
                    result = await self._execute(command, await rules_at(held), bench)
                    if not is_setup or result["verdict"] == "ok":
                        return (result := await self._commit(bench, held, result, is_setup))
            except Exception as error:
                if result and result["commit"] is not None:
                    _log.error("a command's sandbox could not be cleared away", exc_info=error)
                    return result
                result = self._failed(command, result, error)
            with contextlib.suppress(SandbinError):  # the caller still learns of it
                await self._threads(self._record, command.scope, held, result)
        return result

    @contextlib.asynccontextmanager
    async def _room(self, command: Command) -> AsyncIterator[None]:
        async with self._slots, self._workshop.memory(command.limits, session=False):
            yield

    async def _take_lease(self, command: Command) -> Scope:
        pause_s, details = _POLL_S[0], {"kind": "command", "id": command.id}
        while True:
            try:
                return await self._threads(self._stores.leases.take, command.scope, details)
            except Conflict as conflict:
                if not conflict.lease or conflict.lease["kind"] != "command":
                    raise
            with command.interruptible():
                await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.2, _POLL_S[1])

    async def _execute(self, command: Command, rules: Rules, bench: Workbench) -> Json:
        async with self._workshop.proxy(bench, rules) as proxy:
            proxy.witnesses[command.id] = command.denied
            outcome = await self._workshop.execute(command, bench.sandbox, proxy)
        if outcome.exit:  # which init reports once it is alone
            bench.sandbox.dispose()
        else:
            await bench.end_processes()
        return command.result_of(outcome, self._workshop.limited_by, bench)

    async def _commit(self, bench: Workbench, held: Scope, result: Json, is_setup: bool) -> Json:
        def conclude(sql: Transaction, committed: Committed) -> None:
            self._stores.records.finish(sql, held, result | committed.shown)
            if is_setup:
                self._stores.registry.mark_made(sql, held)
            self._stores.leases.release(sql, held)

        committed = await self._threads(self._workshop.commit, bench, held, also=conclude)
        self._stores.leases.forget(held)
        return result | committed.shown

    def _failed(self, command: Command, result: Json | None, error: Exception) -> Json:
        limited_by = self._workshop.limited_by
        if isinstance(error, Interrupted):
            return command.result_of(command.interruption, limited_by)
        outcome = never_ran(error, command.request.encoding)
        if result is None:
            command.lost_its_workspace = isinstance(error, NotFound)
            return command.result_of(outcome, limited_by)
        why = error if isinstance(error, SandbinError) else "a fault in sandbin"
        message = f"{result['message']} Nothing was committed: {why}."
        return result | {"verdict": "commit_failed", "message": message}

    def _record(self, scope: Scope, held: Scope | None, result: Json) -> None:
        stores = self._stores
        with stores.leases.ending(held) if held else stores.database.transaction() as sql:
            stores.records.finish(sql, scope, result)
