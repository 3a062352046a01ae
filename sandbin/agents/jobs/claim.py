"""Gives a claimed job its fenced journal writes, its secrets and its sandboxes."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from sandbin._errors import Conflict
from sandbin._units import KIB, MIB
from sandbin.agents.credentials.connections import Secret
from sandbin.agents.credentials.egress_policy import AgentEgressPolicy
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.queue import ClaimLost, Deferred, Job
from sandbin.agents.service import AgentService
from sandbin.agents.session.journal import LockedJournal, read_event
from sandbin.model.wire import Json
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.requests import CommandRequest
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.model.workspaces import Ending
    from sandbin.workspace.execution.command import RunningCommand
    from sandbin.workspace.execution.session import LiveSession

T = TypeVar("T")
_KEPT_OUTPUT_BYTES = 256 * KIB
_SMALL_BYTES = 512 * MIB
_SPARE_MS = 60_000  # extra sandbox time, so that a command times out before its sandbox does


class SandboxTooSmall(Exception):
    """A job ran out of memory or space in a small sandbox, and needs a full-size one."""


class Claim:
    """A job that this process has claimed and is running."""

    def __init__(self, agents: AgentService, stores: Stores, job: Job) -> None:
        self.agents, self.stores, self.job = agents, stores, job
        self.threads = agents.threads
        self.stopping = False  # set when this process is shutting down
        # Other jobs first try a small sandbox, which fits in the memory that turns leave free, so
        # that they need not wait for turns to finish.
        self.is_small = job.kind not in ("provision", "turn")
        self._tenant = Tenant(job.tenant, {})  # is granted none of the operator's variables

    async def state(self) -> Json:
        return await self.agents.state(self.job.tenant, self.job.session)

    async def cause(self) -> Json:
        return await self.threads(read_event, self.stores.database, *self.job[:2])

    async def is_cancelled(self) -> bool:
        """Return whether the job was cancelled. Raises ClaimLost if this claim no longer holds."""
        return await self.threads(jobs.is_cancelled, self.stores.database, self.job)

    async def write(self, change: Callable[[LockedJournal], T]) -> T:
        job = self.job
        return await self.agents.transact(job.session, lambda sql: change(jobs.fenced(sql, job)))

    def conclude(self, journal: LockedJournal, event: str, **facts: object) -> None:
        journal.add(event, **facts)
        jobs.remove(journal, self.job.cause)

    async def find(self, name: str) -> WorkspaceRow:
        return await self.threads(self.stores.registry.find, self.job.tenant, name)

    async def secrets(self, names: Iterable[str]) -> list[Secret]:
        """Return the named connections' current secrets. Raises Conflict if one is revoked."""
        held = await self.agents.connections()
        return await self.threads(lambda: [held.secret(self.job.tenant, name) for name in names])

    @contextlib.asynccontextmanager
    async def sandbox(
        self,
        workspace: WorkspaceRow,
        egress_policy: AgentEgressPolicy,
        limits: Json,
        timeout_ms: int,
        ending: "Ending",
    ) -> AsyncIterator["LiveSession"]:
        """Open a sandbox session on a workspace.

        The session is discarded on exit, unless it has already ended inside the `with` block.
        """
        service = self.agents.workspaces
        # The tenant's ceilings were already applied when the agent session was created.
        asked = service.reader.asked_limits(OPERATOR, limits)
        command_registry = await service.command_registry()
        spare_bytes = min(_SMALL_BYTES, command_registry.memory_bytes // 4)
        if self.is_small:
            asked, spare_bytes = {"memory_bytes": spare_bytes}, 0
        asked["output_bytes"] = _KEPT_OUTPUT_BYTES
        try:
            session = await command_registry.open_session(
                self._tenant,
                workspace,
                timeout_ms + _SPARE_MS,
                egress_policy,
                asked,
                ending,
                spare_bytes,
            )
        except Conflict as error:
            if error.reason == "busy":
                raise Deferred("another job has the session's files") from None
            raise (
                Deferred(str(error)) if error.reason == "quota" or self.stopping else error
            ) from None
        session.guard = lambda sql, _: jobs.fenced(sql, self.job)
        try:
            yield session
        finally:
            await session.abandon()

    async def follow(self, session: "LiveSession", egress_policy: AgentEgressPolicy) -> None:
        session.follow(
            egress_policy,
            (await self.agents.workspaces.command_registry()).rules(self._tenant, egress_policy),
        )

    async def start(
        self,
        session: "LiveSession",
        workspace: WorkspaceRow,
        argv: Sequence[str],
        env: Mapping[str, str],
        timeout_ms: int,
        stdin: str = "",
        terminal: tuple[int, int] | None = None,
    ) -> "RunningCommand":
        request = CommandRequest(
            tuple(argv),
            ".",
            env,
            stdin.encode(),
            terminal is None,
            {"wall_clock_ms": timeout_ms},
            None,
            "utf8",
            terminal,
        )
        command_registry = await self.agents.workspaces.command_registry()
        return await command_registry.start(self._tenant, workspace, request, session)

    async def check_held(self) -> None:
        """Raise ClaimLost if the job was cancelled or the claim was lost.

        Call this before any step that has effects outside sandbin.
        """
        if await self.is_cancelled():
            raise ClaimLost
