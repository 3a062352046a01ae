"""A live session: a sandbox that keeps running while it holds the workspace's lease."""

import asyncio
import contextlib
import logging
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin._native import CommandLine, Streams
from sandbin._units import MIB, format_bytes
from sandbin.engine.overlay import OverlaySandbox
from sandbin.engine.sandbox.duplex import Duplex
from sandbin.engine.sandbox.session_process import SessionProcess
from sandbin.http.messages import HttpError
from sandbin.model.events import CommandResult
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure, Interruption
from sandbin.model.workspaces import Ending, SessionInfo
from sandbin.store.database import Transaction
from sandbin.workspace.egress.policy import Policy, Rules
from sandbin.workspace.egress.proxy import Proxy
from sandbin.workspace.execution.command import Interrupted, RunningCommand
from sandbin.workspace.execution.executor import Committed, WorkspaceExecutor, never_ran
from sandbin.workspace.execution.previews import Exposure, Previews
from sandbin.workspace.registry.workspaces import ForkPlan
from sandbin.workspace.versions.holders import now_ms
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_log = logging.getLogger("sandbin")

NO_TIMEOUT_MS = 1 << 40
ONLY_ONE_USER = "user is given, but only a workspace on an image has several"
_MEMORY_WAIT_S = 10
_LOGS_SHARE = 16
_GRACE_MS = 2000  # extra time for an extension in flight, and for an orderly shutdown


@contextlib.contextmanager
def _as_conflict() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise Conflict(failure.judgement.message, "failed") from None


class LiveSession:
    _held: WorkspaceRow
    _overlay: OverlaySandbox
    _proxy: Proxy

    def __init__(
        self, executor: WorkspaceExecutor, previews: Previews, limits: Limits, on_expiry: Ending
    ) -> None:
        self.id = str(uuid.uuid4())
        self.limits = limits
        self.file_turns, self.reading_turns = asyncio.Semaphore(8), asyncio.Semaphore(16)
        self.processes: set[RunningCommand] = set()
        self.ended = asyncio.Event()
        self.unpaused = asyncio.Event()
        self.unpaused.set()
        self.on_end: list[Callable[[], object]] = []  # called before its processes are ended
        # Called inside each commit's transaction. It can raise to reject the commit.
        self.guard: Callable[[Transaction, Committed], object] | None = None
        self.loss: SandbinError | None = None  # why the commit on expiry failed, if it did
        self._executor = executor
        self._stores = executor.stores
        self._previews = previews
        self._on_expiry = on_expiry
        self._stack = contextlib.AsyncExitStack()
        self._changing = asyncio.Lock()  # serializes commits, ending and lease changes
        self._open = False
        self._committed: Committed | None = None
        self._exposed: dict[int, Exposure] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._expiring: set[asyncio.Task[None]] = set()

    async def open(
        self,
        workspace: WorkspaceRow,
        timeout_ms: int,
        policy: Policy,
        rules: Rules,
        spare_bytes: int,
        *,
        in_memory: bool,
        has_work_aliases: bool,
    ) -> None:
        executor, threads = self._executor, self._executor.threads
        self.tenant = workspace.tenant
        self.policy = policy.redacted
        self._expires_at = now_ms() + timeout_ms
        details = {"kind": "session", "id": self.id, "expiresAt": self._expires_at}
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.ended.set)
            self._held = await threads(self._stores.leases.take, workspace, details)
            stack.push_async_callback(threads, self._release)
            root = await stack.enter_async_context(executor.image_root(self._held))
            try:
                async with asyncio.timeout(_MEMORY_WAIT_S):
                    memory = executor.memory.for_session(self.limits.memory_bytes, spare_bytes)
                    await stack.enter_async_context(memory)
                overlay = executor.overlay(
                    self._held,
                    root,
                    self.limits,
                    session=True,
                    in_memory=in_memory,
                    has_work_aliases=has_work_aliases,
                )
                self._overlay = await stack.enter_async_context(overlay)
                self._proxy = await stack.enter_async_context(executor.proxy(self._overlay, rules))
            except TimeoutError:
                size = format_bytes(self.limits.memory_bytes)
                raise Conflict(
                    f"commands hold the memory, and this session needs {size}; "
                    "end one, or lower limits.memoryBytes",
                    "quota",
                ) from None
            except Failure as failure:
                raise Conflict(failure.judgement.message, "failed") from None
            self._stack = stack.pop_all()
        self._open = True
        self._overlay.sandbox.on_end = self._expire_soon  # for example, when it runs out of memory
        self._set_timer(self._expires_at - now_ms())

    def _release(self) -> None:
        with contextlib.suppress(SandbinError), self._stores.leases.ending(self._held):
            pass

    def info(self) -> SessionInfo:
        return SessionInfo(
            id=self.id,
            workspace=self._held.name,
            expires_at=self._expires_at,
            on_expiry=self._on_expiry,
            policy=self.policy,
            processes=[command.id for command in self.processes],
            paused=not self.unpaused.is_set(),
        )

    @property
    def output_bytes(self) -> int:
        """How much output this process may keep for the session's processes."""
        return max(MIB, self.limits.memory_bytes // _LOGS_SHARE)

    @property
    def oom_kills(self) -> int:
        return self._overlay.sandbox.usage().oom_kills

    def measure(self) -> tuple[float, int, int]:
        """Return its CPU time in ms, the memory that it uses, and what it has written, in bytes."""
        cgroup = self._overlay.sandbox.cgroup
        cpu_ms, memory_bytes = (cgroup.cpu_ms(), cgroup.memory_bytes()) if cgroup else (0, 0)
        return cpu_ms, memory_bytes, self._overlay.written_bytes

    @property
    def running_s(self) -> float:
        """How long its processes have run since they were last frozen. Negative while they are."""
        return time.monotonic() - self._overlay.thawed_at

    def check_open(self) -> None:
        if not self._open:
            raise NotFound(f"session {self.id} has ended")

    def check_running(self) -> None:
        self.check_open()
        if not self.unpaused.is_set():
            raise Conflict("the session is paused; resume it first", "busy")

    def admit(self, command: RunningCommand) -> None:
        """Add a command to the session, or raise Conflict if its output limit does not fit.

        Output is kept in this process, so it does not count towards the session's memory limit. Its
        total is capped in proportion to that limit instead.
        """
        self.check_running()
        most = self.output_bytes
        if sum(c.limits.output_bytes for c in (command, *self.processes)) > most:
            raise Conflict(
                f"this session's processes may keep {format_bytes(most)} of output together; "
                "end one, or lower limits.outputBytes",
                "quota",
            )
        self.processes.add(command)

    def _set_timer(self, ms: int) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(ms / 1000, self._expire_soon)
        self._set_deadline(ms)

    def _set_deadline(self, ms: int) -> None:
        if self.unpaused.is_set():  # a frozen init reads nothing, so it is told when it resumes
            self._overlay.sandbox.set_deadline(max(0, ms) + _GRACE_MS)

    async def set_paused(self, is_paused: bool) -> None:
        async with self._changing:
            self.check_open()
            if not self._overlay.sandbox.cgroup:
                raise BadRequest("this host has no cgroup to pause a session with")
            if is_paused:
                async with self._overlay.frozen():
                    self._overlay.set_paused(True)
                    self.unpaused.clear()
            else:
                self._resume()

    def _resume(self) -> None:
        if not self.unpaused.is_set():
            self.unpaused.set()
            self._set_deadline(self._expires_at - now_ms())  # first: the old one may have passed
            self._overlay.set_paused(False)

    async def extend(self, timeout_ms: int) -> None:
        # Move the deadline first, or init could kill the processes while this waits for the lock or
        # the database.
        self._set_deadline(max(timeout_ms, self._expires_at - now_ms()))
        try:
            async with self._changing:
                self.check_open()
                details = {"expiresAt": now_ms() + timeout_ms}
                await self._executor.threads(self._stores.leases.amend, self._held, details)
                self.check_open()
                self._expires_at = details["expiresAt"]
                self._set_timer(timeout_ms)
        finally:
            self._set_deadline(self._expires_at - now_ms())

    def follow(self, policy: Policy, rules: Rules) -> None:
        self.check_open()
        self.policy = policy.redacted
        self._proxy.follow(rules)

    async def run(self, command: RunningCommand, rules: Rules | None) -> CommandResult:
        """Run a command and return its result. If `rules` is given, it gets its own proxy."""
        executor = self._executor
        try:
            async with contextlib.AsyncExitStack() as stack:
                proxy = self._proxy
                if rules is not None:
                    proxy = await stack.enter_async_context(executor.proxy(self._overlay, rules))
                proxy.denials_by_command[command.id] = command.denied
                stack.callback(proxy.denials_by_command.pop, command.id)
                streams = Streams.TERMINAL if command.request.terminal else Streams.PIPES
                process = await self._overlay.open_process(command.limits, streams)
                stack.callback(process.dispose)
                outcome = await executor.execute(command, self._overlay, process, proxy)
        except Interrupted:
            outcome = command.interruption
        except Exception as error:
            outcome = never_ran(error, command.request.encoding)
        result = command.result_of(outcome, executor.limited_by, self._overlay)
        with contextlib.suppress(SandbinError):  # the caller still gets the result
            await executor.threads(self._record, result)
        return result

    async def start_duplex(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], user: str | None
    ) -> tuple[SessionProcess, Duplex]:
        """Start a process that answers requests, and has no record. The caller closes both."""
        self.check_running()
        if user and "image" not in self._held.settings:
            raise BadRequest(ONLY_ONE_USER)
        limits = self.limits._replace(wall_clock_ms=NO_TIMEOUT_MS)
        variables, usual_user = self._executor.environment(self._overlay, limits, self._proxy)
        variables |= {**self._held.settings.get("env", {}), **env}
        line = CommandLine((cwd, user or usual_user, *argv), variables, limits.stack_bytes)
        with _as_conflict(), contextlib.ExitStack() as stack:
            process = await self._overlay.open_process(limits, Streams.DUPLEX)
            assert process.duplex
            stack.callback(process.dispose)
            stack.callback(process.duplex.close)
            process.start(limits, (), line, keep_work=False, stdin_is_file=False)
            stack.pop_all()
        return process, process.duplex

    async def open_duplex(self) -> tuple[Duplex, Sequence[int]]:
        """Return new streams, and their other ends, to pass to a process that is running."""
        self.check_running()
        with _as_conflict():
            return await self._overlay.open_duplex()

    def _record(self, result: CommandResult) -> None:
        with self._stores.database.transaction() as sql:
            self._stores.records.finish(sql, self._held, result)

    def url(self, port: int, declared: list[int], known_as: str | None) -> str:
        self.check_open()
        if port not in declared:
            ports = ", ".join(map(str, declared)) or "none"
            raise BadRequest(f"port {port} is not among the workspace's ports ({ports}); add it")
        if port not in self._exposed:
            self._exposed[port] = self._previews.expose(port, self.open_socket)
        return self._previews.url(self._exposed[port], known_as)

    async def keep_only(self, ports: list[int]) -> None:
        while stale := self._exposed.keys() - ports:
            await self._previews.withdraw(self._exposed.pop(stale.pop()))

    async def open_socket(self) -> socket.socket:
        if not self.unpaused.is_set():
            raise HttpError(503, "the session is paused")
        try:
            return await self._overlay.open_socket()
        except Failure as failure:
            raise HttpError(502, str(failure)) from None

    async def commit(self, *, keep_open: bool) -> Committed:
        """Commit the session's changes, and end it unless `keep_open` is set.

        On a host with cgroups, a failed commit leaves the session as it was, so nothing is lost.
        """
        async with self._changing:
            self.check_open()
            if self._overlay.sandbox.cgroup:
                async with self._overlay.frozen():
                    committed = await self._commit()
                    self._open = keep_open
            elif keep_open:
                raise BadRequest("this host has no cgroup to hold a session still for a checkpoint")
            else:
                return await self._end("commit", "cancelled") or await self._commit()
            if not keep_open:
                await self._end("discard", "cancelled")
            return committed

    async def fork(self, plan: ForkPlan) -> WorkspaceRow:
        """Make a workspace of the session's files as they are now."""
        async with self._changing:
            self.check_open()
            if not self._overlay.sandbox.cgroup:
                raise BadRequest("this host has no cgroup to hold a session still for a fork")
            async with self._overlay.frozen():
                arguments = self._overlay, self._held, self._committed, plan
                return await self._executor.threads(self._executor.fork, *arguments)

    async def _commit(self) -> Committed:
        arguments = self._overlay, self._held, self._committed, self.guard
        self._committed = await self._executor.threads(self._executor.commit, *arguments)
        return self._committed

    async def discard(self) -> None:
        async with self._changing:
            self.check_open()
            await self._end("discard", "cancelled")

    async def abandon(self) -> None:
        """Discard the session, unless it has already ended."""
        async with self._changing:
            if self._open:
                await self._end("discard", "cancelled")

    def _expire_soon(self) -> None:
        self._expiring.add(task := asyncio.create_task(self.expire("cancelled", if_due=True)))
        task.add_done_callback(self._expiring.discard)

    async def expire(self, why: Interruption, *, if_due: bool = False) -> None:
        """End the session, committing or discarding it as `on_expiry` says."""
        timer = self._timer
        async with self._changing:
            extended = if_due and timer is not self._timer and not self._overlay.sandbox.ended
            if self._open and not extended:
                try:
                    await self._end(self._on_expiry, why)
                except SandbinError as error:
                    self.loss = error
                    _log.warning("the session of %s was not committed: %s", self._held.name, error)

    async def _end(self, ending: Ending, why: Interruption) -> Committed | None:
        self._open = False
        if self._timer:
            self._timer.cancel()
        async with self._stack:
            self._resume()
            for callback in self.on_end:
                callback()
            await self.keep_only([])
            if cgroup := self._overlay.sandbox.cgroup:
                cgroup.unthrottle()
            for command in (running := list(self.processes)):
                command.cancel(why)
            for command in running:
                await command.finished.wait()
            await self._overlay.end_processes()
            return await self._commit() if ending == "commit" else None
