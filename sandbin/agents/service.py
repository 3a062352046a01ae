"""The state that agent requests and jobs share within one process."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from typing import TypeVar

from sandbin._settings import Settings
from sandbin.agents.credentials.connections import Connections
from sandbin.agents.delivery.upstream import UpstreamClient
from sandbin.agents.session.journal import LockedJournal, read_state
from sandbin.model.wire import Json
from sandbin.store.database import Transaction
from sandbin.workspace.service import WorkspaceService

T = TypeVar("T")
POLL_S = 0.25  # how often to poll for writes by other processes


async def wait_briefly(event: asyncio.Event, seconds: float = POLL_S) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class AgentService:
    def __init__(self, settings: Settings, workspaces: WorkspaceService) -> None:
        self.settings = settings
        self.workspaces = workspaces
        self.threads = workspaces.threads
        self.upstream = UpstreamClient(workspaces.resolver, settings.egress_ca)
        self.work_arrived = asyncio.Event()
        self._connections: Connections | None = None
        self._followed = weakref.WeakValueDictionary[str, asyncio.Event]()

    async def connections(self) -> Connections:
        stores = await self.workspaces.stores()
        self._connections = self._connections or Connections(stores, self.settings)
        return self._connections

    async def state(self, tenant: str, session: str) -> Json:
        """Return a session's state, including the journal's current cursor."""
        database = (await self.workspaces.stores()).database
        state, cursor = await self.threads(read_state, database, tenant, session)
        return state | {"cursor": cursor}

    async def transact(self, session: str, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction, and wake the session's waiters only after it commits."""
        database = (await self.workspaces.stores()).database

        def attempt() -> T:
            with database.transaction() as sql:
                return work(sql)

        outcome = await self.threads(attempt)
        if news := self._followed.pop(session, None):
            news.set()
        return outcome

    async def write(self, tenant: str, session: str, change: Callable[[LockedJournal], T]) -> T:
        return await self.transact(session, lambda sql: change(LockedJournal(sql, tenant, session)))

    def news(self, session: str) -> asyncio.Event:
        """Return an event that is set when this process next writes to the session.

        Call this before reading the session, so that a write in between is not missed.
        """
        return self._followed.setdefault(session, asyncio.Event())
