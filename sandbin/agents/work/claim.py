"""A job in this process's hands: its fenced writes, its secrets and its sandboxes."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from sandbin._errors import Conflict
from sandbin._units import KIB, MIB
from sandbin._wire import Json
from sandbin.agents import jobs
from sandbin.agents.connections import Secret
from sandbin.agents.jobs import ClaimLost, Job, Later
from sandbin.agents.journal import Entry, read_event
from sandbin.agents.reach import Reach
from sandbin.agents.service import Agents
from sandbin.workspace.log.scope import Scope
from sandbin.workspace.log.stores import Stores
from sandbin.workspace.log.tenants import OPERATOR, Tenant
from sandbin.workspace.requests import CommandRequest

if TYPE_CHECKING:
    from sandbin.workspace.command import Command
    from sandbin.workspace.session import Ending, Session

T = TypeVar("T")
_KEPT_OUTPUT_BYTES = 256 * KIB
_SMALL_BYTES = 512 * MIB
_SPARE_MS = 60_000  # so that a command's time ends before its sandbox's


class NeedsRoom(Exception):
    """Raised only in a small sandbox."""


class Claim:
    def __init__(self, agents: Agents, stores: Stores, job: Job) -> None:
        self.agents, self.stores, self.job = agents, stores, job
        self.threads = agents.threads
        self.stopping = False  # this process is
        # It first tries in the little memory that turns leave free, so as not to wait for them.
        self.is_small = job.kind not in ("provision", "turn")
        self._tenant = Tenant(job.tenant, {})  # with no grant of the operator's variables

    async def state(self) -> Json:
        return await self.agents.state(self.job.tenant, self.job.session)

    async def cause(self) -> Json:
        return await self.threads(read_event, self.stores.database, *self.job[:2])

    async def is_cancelled(self) -> bool:
        """Raises ClaimLost."""
        return await self.threads(jobs.is_cancelled, self.stores.database, self.job)

    async def write(self, change: Callable[[Entry], T]) -> T:
        job = self.job
        return await self.agents.transact(job.session, lambda sql: change(jobs.fenced(sql, job)))

    def conclude(self, entry: Entry, event: str, **facts: object) -> None:
        entry.add(event, **facts)
        jobs.remove(entry, self.job.cause)

    async def find(self, name: str) -> Scope:
        return await self.threads(self.stores.registry.find, self.job.tenant, name)

    async def secrets(self, names: Iterable[str]) -> list[Secret]:
        """As they are now. Raises Conflict if one is revoked."""
        held = await self.agents.connections()
        return await self.threads(lambda: [held.secret(self.job.tenant, name) for name in names])

    @contextlib.asynccontextmanager
    async def sandbox(
        self, scope: Scope, reach: Reach, limits: Json, timeout_ms: int, ending: "Ending"
    ) -> AsyncIterator["Session"]:
        """Unless it has ended inside, it is discarded."""
        service = self.agents.workspaces
        asked = service.reader.asked_limits(OPERATOR, limits)  # its ceilings applied at the start
        activity = await service.activity()
        spare_bytes = min(_SMALL_BYTES, activity.memory_bytes // 4)
        if self.is_small:
            asked, spare_bytes = {"memory_bytes": spare_bytes}, 0
        asked["output_bytes"] = _KEPT_OUTPUT_BYTES
        try:
            session = await activity.open_session(
                self._tenant, scope, timeout_ms + _SPARE_MS, reach, asked, ending, spare_bytes
            )
        except Conflict as error:
            if error.reason == "busy":
                raise Later("another job has the session's files") from None
            raise Later(str(error)) if error.reason == "quota" or self.stopping else error from None
        session.guard = lambda sql, _: jobs.fenced(sql, self.job)
        try:
            yield session
        finally:
            await session.abandon()

    async def follow(self, session: "Session", reach: Reach) -> None:
        session.follow(reach, (await self.agents.workspaces.activity()).rules(self._tenant, reach))

    async def start(
        self,
        session: "Session",
        scope: Scope,
        argv: Sequence[str],
        env: Mapping[str, str],
        timeout_ms: int,
        stdin: str = "",
        terminal: tuple[int, int] | None = None,
    ) -> "Command":
        request = CommandRequest(
            *(tuple(argv), ".", env, stdin.encode(), terminal is None),
            *({"wall_clock_ms": timeout_ms}, None, "utf8", terminal),
        )
        activity = await self.agents.workspaces.activity()
        return await activity.start(self._tenant, scope, request, session)

    async def check_held(self) -> None:
        """Before a step that the world outside would see."""
        if await self.is_cancelled():
            raise ClaimLost
