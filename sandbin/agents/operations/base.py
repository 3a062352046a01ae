"""The request type and base class shared by the groups of agent operations."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from sandbin.agents.service import AgentService, wait_briefly
from sandbin.agents.session.idempotency import AgentIdempotencyKey, JournalPosition
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.requests import read_id
from sandbin.model.wire import Json
from sandbin.store.database import Transaction
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import Tenant

T = TypeVar("T")
_QUIET_S = 20  # a long poll returns after this long, before a proxy can time it out


class AgentRequest(NamedTuple):
    tenant: Tenant
    fields: Json
    repeat: AgentIdempotencyKey | None

    @property
    def session(self) -> str:
        return read_id(self.fields["id"])


class OperationGroup:
    def __init__(self, agents: AgentService, workspaces: Operations) -> None:
        self._agents = agents
        self._workspaces = workspaces
        self._service = agents.workspaces
        self._threads = agents.threads

    async def _state(self, request: AgentRequest) -> Json:
        return await self._agents.state(request.tenant.name, request.session)

    async def _earlier(self, request: AgentRequest) -> JournalPosition | None:
        database = (await self._service.stores()).database
        return await self._threads(request.repeat.earlier, database) if request.repeat else None

    async def _once(
        self, request: AgentRequest, session: str, work: Callable[[Transaction], JournalPosition]
    ) -> JournalPosition:
        def unless_done(sql: Transaction) -> JournalPosition:
            if not (repeat := request.repeat):
                return work(sql)
            repeat.lock(sql)
            if not (written := repeat.earlier(sql)):
                repeat.remember(sql, written := work(sql))
            return written

        written = await self._agents.transact(session, unless_done)
        self._agents.work_arrived.set()
        return written

    async def _change(
        self, request: AgentRequest, change: Callable[[LockedJournal], object]
    ) -> JournalPosition:
        """Apply `change` to the journal once per idempotency key. Returns the resulting cursor."""

        def work(sql: Transaction) -> JournalPosition:
            change(entry := LockedJournal(sql, request.tenant.name, request.session))
            return JournalPosition(entry.id, entry.cursor)

        return await self._once(request, request.session, work)

    async def _await(
        self, request: AgentRequest, look: Callable[[], Awaitable[T]], enough: Callable[[T], object]
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _QUIET_S
        while True:
            news = self._agents.news(request.session)
            if enough(seen := await look()) or loop.time() > deadline:
                return seen
            await wait_briefly(news)
