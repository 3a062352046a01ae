"""The base class of the groups of agent operations."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sandbin.agents.service import AgentService, wait_briefly
from sandbin.agents.session.bundles import take_bundle
from sandbin.agents.session.idempotency import AgentIdempotencyKey, JournalPosition
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.requests import read_id
from sandbin.model.operations.agents import OnAgentSession
from sandbin.model.wire import Json
from sandbin.store.database import Transaction
from sandbin.workspace.operations import Operations
from sandbin.workspace.service import OperationCall

T = TypeVar("T")
_QUIET_S = 20  # a long poll returns after this long, before a proxy can time it out


SessionCall = OperationCall[OnAgentSession[Any]]


def session_of(call: SessionCall) -> str:
    return read_id(call.operation.id)


def _key_of(call: OperationCall[Any]) -> AgentIdempotencyKey | None:
    key = call.idempotency_key
    return None if key is None else AgentIdempotencyKey(call.tenant.name, key, call.operation)


class OperationGroup:
    def __init__(self, agents: AgentService, workspaces: Operations) -> None:
        self._agents = agents
        self._workspaces = workspaces
        self._service = agents.workspaces
        self._threads = agents.threads

    async def _state(self, call: SessionCall) -> Json:
        return await self._agents.state(call.tenant.name, session_of(call))

    async def _take_bundle(self, call: OperationCall[Any], session: str, name: str | None) -> None:
        if name:
            stores, quota_bytes = (
                await self._service.stores(),
                self._agents.settings.workspace_bytes,
            )
            await self._threads(take_bundle, stores, call.tenant.name, session, name, quota_bytes)

    async def _earlier(self, call: OperationCall[Any]) -> JournalPosition | None:
        database = (await self._service.stores()).database
        return await self._threads(key.earlier, database) if (key := _key_of(call)) else None

    async def _once(
        self, call: OperationCall[Any], session: str, work: Callable[[Transaction], JournalPosition]
    ) -> JournalPosition:
        def unless_done(sql: Transaction) -> JournalPosition:
            if not (repeat := _key_of(call)):
                return work(sql)
            repeat.lock(sql)
            if not (written := repeat.earlier(sql)):
                repeat.remember(sql, written := work(sql))
            return written

        written = await self._agents.transact(session, unless_done)
        self._agents.work_arrived.set()
        return written

    async def _change(
        self, call: SessionCall, change: Callable[[LockedJournal], object]
    ) -> JournalPosition:
        """Apply `change` to the journal once per idempotency key. Returns the resulting cursor."""

        def work(sql: Transaction) -> JournalPosition:
            change(journal := LockedJournal(sql, call.tenant.name, session_of(call)))
            return JournalPosition(journal.id, journal.cursor)

        return await self._once(call, session_of(call), work)

    async def _await(
        self, call: SessionCall, look: Callable[[], Awaitable[T]], enough: Callable[[T], object]
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _QUIET_S
        while True:
            news = self._agents.news(session_of(call))
            if enough(seen := await look()) or loop.time() > deadline:
                return seen
            await wait_briefly(news)
