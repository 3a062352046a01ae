"""Tracks the commands, sessions and setups that are running in this process."""

import asyncio
import contextlib
import functools
import os
import shutil
from collections import Counter
from collections.abc import Coroutine, Mapping
from dataclasses import replace

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin._units import MIB
from sandbin.model.events import CommandResult
from sandbin.model.limits import Limits
from sandbin.model.workspaces import Ending
from sandbin.workspace.egress.policy import Policy, Rules
from sandbin.workspace.egress.trust import require_authority
from sandbin.workspace.execution.command import RunningCommand
from sandbin.workspace.execution.durable import DurableCommands
from sandbin.workspace.execution.executor import WorkspaceExecutor
from sandbin.workspace.execution.previews import Previews
from sandbin.workspace.execution.session import NO_TIMEOUT_MS, ONLY_ONE_USER, LiveSession
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.requests import CommandRequest, RequestReader, default_limits
from sandbin.workspace.versions.leases import busy
from sandbin.workspace.versions.workspace_row import WorkspaceRow, lock

_MAX_UNFINISHED = 256  # for a tenant
# Finished commands whose streams can be replayed; older ones have only records.
_RECENT_COMMANDS = 256
# By default a process keeps at most 1/1024 of its session's memory as output, so that all 64
# processes of a session fit.
_PROCESS_LOG_SHARE = 1024
_RECENT_BYTES = 64 * MIB


class CommandRegistry:
    def __init__(
        self, executor: WorkspaceExecutor, reader: RequestReader, previews: Previews
    ) -> None:
        self.commands: dict[str, RunningCommand] = {}
        self.sessions: dict[int, LiveSession] = {}  # by workspace
        self.executor = executor
        self._stores = executor.stores
        self._reader = reader
        self._previews = previews
        self.durable = DurableCommands(executor, reader.settings.workspace_concurrency)
        self._recent: dict[str, int] = {}  # the bytes held by each recent command, by id
        self._unfinished: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[object]] = set()
        self._closing = False

    @property
    def unfinished(self) -> int:
        """The number of unfinished commands and open sessions."""
        return self._unfinished.total() + len(self.sessions)

    @property
    def tenants(self) -> set[str]:
        return {*self._unfinished, *(session.tenant for session in self.sessions.values())}

    @property
    def memory_bytes(self) -> int:
        return self.executor.memory.total_bytes

    def has_program(self, name: str) -> bool:
        """Return whether a program is on the guests' PATH. Blocks."""
        return shutil.which(name, path=self.executor.overlays.path) is not None

    def _spawn(self, work: Coroutine[None, None, object]) -> asyncio.Task[object]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _check_open(self) -> None:
        if self._closing:
            raise Conflict("sandbin is stopping", "failed")

    def rules(self, tenant: Tenant, policy: Policy) -> Rules:
        rules = policy.rules(tenant.grants, os.environ)
        if rules.credentials:
            require_authority()
        return rules

    def command_limits(self, asked: Mapping[str, int]) -> Limits:
        memory = self.executor.memory
        return self._reader.limits(asked, memory.total_bytes, memory.commands_bytes)

    def _policy(self, workspace: WorkspaceRow, own: Policy | None) -> Policy:
        return own or Policy(workspace.settings["policy"], self._reader.services)

    async def start(
        self,
        tenant: Tenant,
        workspace: WorkspaceRow,
        request: CommandRequest,
        session: LiveSession | None = None,
        *,
        is_setup: bool = False,
        command_id: str | None = None,
        fingerprint: str | None = None,
    ) -> RunningCommand:
        """Start a command, and return once it is recorded. A durable one may still be queued."""
        self._check_open()
        if command_id in self.commands:  # a retry that raced with the original request
            return self.commands[command_id]
        if tenant.grants is not None and self._unfinished[tenant.name] >= _MAX_UNFINISHED:
            raise Conflict(f"this tenant has {_MAX_UNFINISHED} commands unfinished", "quota")
        if request.user and "image" not in workspace.settings:
            raise BadRequest(ONLY_ONE_USER)
        if session:
            session.check_open()
            rules = self.rules(tenant, request.policy) if request.policy else None
            limits = session.limits._replace(wall_clock_ms=NO_TIMEOUT_MS).overridden(request.limits)
            redacted = request.policy.redacted if request.policy else session.policy
            command = RunningCommand(workspace, request, limits, redacted, session.id, command_id)
            session.admit(command)
            work = session.run(command, rules)
        else:
            policy = self._policy(workspace, request.policy)
            request = request._replace(
                limits={**default_limits(workspace.settings), **request.limits}
            )
            limits = self.command_limits(request.limits)
            command = RunningCommand(workspace, request, limits, policy.redacted, None, command_id)
            self.rules(tenant, policy)  # validate now, so that the caller gets any error at once
            rules_at = functools.partial(self._current_rules, tenant, command)
            work = self.durable.run(command, rules_at, is_setup=is_setup)
        command.fingerprint = fingerprint
        recorded = asyncio.ensure_future(self.executor.threads(self._record, command, not session))
        self.commands[command.id] = command
        self._unfinished[tenant.name] += 1
        self._spawn(self._carry_out(command, session, recorded, work))
        await asyncio.shield(recorded)
        return command

    async def _current_rules(
        self, tenant: Tenant, command: RunningCommand, held: WorkspaceRow
    ) -> Rules:
        """Return the rules for a command about to run.

        The workspace's policy may have changed while it was queued.
        """
        policy = self._policy(held, command.request.policy)
        if policy.redacted != command.record.policy:
            command.record = replace(command.record, policy=policy.redacted)
            amend = self._stores.records.amend
            await self.executor.threads(amend, held, command.record, command.fingerprint)
        return self.rules(tenant, policy)

    def _record(self, command: RunningCommand, durable: bool) -> None:
        stores = self._stores
        with stores.database.transaction() as sql:
            workspace = lock(sql, command.workspace)
            lease = stores.leases.current(sql, workspace)
            if durable and lease and lease["kind"] == "session":
                raise busy(workspace, lease)
            stores.records.begin(sql, workspace, command.record, command.fingerprint)

    async def _carry_out(
        self,
        command: RunningCommand,
        session: LiveSession | None,
        recorded: asyncio.Future[None],
        work: Coroutine[None, None, CommandResult],
    ) -> None:
        self._stores.holder.holding.add(command)
        try:
            await asyncio.wait([recorded])
            if recorded.exception():  # `start` raises this error to its caller
                work.close()
                del self.commands[command.id]
                command.finished.set()
            else:
                command.finish(await work)
                self._keep_for_a_while(command)
        finally:
            self._stores.holder.holding.discard(command)
            self._unfinished -= Counter([command.workspace.tenant])
            if session:
                session.processes.discard(command)

    def _keep_for_a_while(self, command: RunningCommand) -> None:
        said_bytes = 3 * command.transcript.held_bytes  # the result adds two more copies
        self._recent[command.id] = said_bytes + sum(map(len, command.request.argv))
        while len(self._recent) > _RECENT_COMMANDS or (
            len(self._recent) > 1 and sum(self._recent.values()) > _RECENT_BYTES
        ):
            self._forget(next(iter(self._recent)))

    def _forget(self, command_id: str) -> None:
        del self._recent[command_id], self.commands[command_id]

    def forget(self, workspace: int) -> None:
        """Drop a deleted workspace's finished commands, and cancel its unfinished ones."""
        for command in [c for c in self.commands.values() if c.workspace.id == workspace]:
            if command.id in self._recent:
                self._forget(command.id)
            else:
                command.cancel()

    async def open_session(
        self,
        tenant: Tenant,
        workspace: WorkspaceRow,
        timeout_ms: int,
        own_policy: Policy | None,
        asked_limits: dict[str, int],
        on_expiry: Ending,
        spare_bytes: int = 0,
        *,
        has_work_aliases: bool = False,
    ) -> LiveSession:
        """Open a live session.

        By default, its limit leaves `spare_bytes` of the memory budget for others. With
        `has_work_aliases`, a workspace with no image shows /work at E2B's paths too.
        """
        self._check_open()
        rules = self.rules(tenant, policy := self._policy(workspace, own_policy))
        asked_limits = default_limits(workspace.settings) | asked_limits
        room = min(self.memory_bytes - spare_bytes, self.executor.memory.sessions_bytes)
        limits = self._reader.limits(asked_limits, self.memory_bytes, room)
        kept_bytes = min(limits.output_bytes, limits.memory_bytes // _PROCESS_LOG_SHARE)
        limits = limits._replace(output_bytes=asked_limits.get("output_bytes", kept_bytes))
        session = LiveSession(self.executor, self._previews, limits, on_expiry)
        in_memory = self._reader.writes_to_memory(asked_limits)
        opening = self._spawn(
            session.open(
                workspace,
                timeout_ms,
                policy,
                rules,
                spare_bytes,
                in_memory=in_memory,
                has_work_aliases=has_work_aliases,
            )
        )
        self._spawn(self._keep(workspace, session, opening))
        await asyncio.shield(opening)
        self.sessions[workspace.id] = session
        return session

    async def _keep(
        self, workspace: WorkspaceRow, session: LiveSession, opening: asyncio.Task[object]
    ) -> None:
        await asyncio.wait([opening])
        if not opening.exception():
            self.sessions[workspace.id] = session
            if self._closing:
                await session.expire("shutdown")
            await session.ended.wait()
            if self.sessions.get(workspace.id) is session:
                del self.sessions[workspace.id]

    def session(self, workspace: WorkspaceRow, session_id: object) -> LiveSession | None:
        session = self.sessions.get(workspace.id)
        if session and session_id not in (None, session.id):
            raise NotFound(f"that session of {workspace.name} has ended")
        return session

    async def end_all_of(self, tenant: str) -> None:
        """End a tenant's commands and sessions, which hold its credentials as long as they run."""
        for command in [c for c in self.commands.values() if c.workspace.tenant == tenant]:
            command.cancel()
        for session in [s for s in self.sessions.values() if s.tenant == tenant]:
            await session.expire("cancelled")

    async def close(self, grace_s: float) -> None:
        """Shut down, giving durable commands `grace_s` to finish before they are cancelled.

        Their changes are committed either way, as are those of sessions set to commit on expiry.
        """
        self._closing = True
        durable = [c for c in self.commands.values() if not c.record.session]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                for command in durable:
                    await command.finished.wait()
        for command in durable:
            command.cancel("shutdown")
        await asyncio.gather(*(session.expire("shutdown") for session in [*self.sessions.values()]))
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self.executor.overlays.disks.close()
