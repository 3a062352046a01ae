"""One sandbox's life: it runs, is paused, runs again, and is killed."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable

from sandbin._errors import Conflict, NotFound, SandbinError
from sandbin._units import MIB
from sandbin.api.compat.e2b.guest import Guest
from sandbin.api.compat.e2b.network import policy_of
from sandbin.api.compat.e2b.record import Record, derive
from sandbin.api.compat.e2b.wire import as_time, gone
from sandbin.model.operations import A, Operation
from sandbin.model.operations import workspaces as api
from sandbin.model.wire import Json
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.service import OperationCall, answer_to
from sandbin.workspace.versions.holders import now_ms

_log = logging.getLogger("sandbin")

DEFAULT_TIMEOUT_MS = 300_000
_ENVD_VERSION = "0.6.4"  # by which the SDKs tell what they may ask for
_READY_S = 50  # the SDKs wait a minute for a sandbox
_UNTIL_READY = 'until /bin/bash -l -c "$0"; do sleep 0.1; done'
_MAX_SAMPLES = 64


async def perform(operations: Operations, tenant: Tenant, operation: Operation[A]) -> A:
    return await answer_to(operation, operations.perform, OperationCall(tenant, operation))


class Sandbox:
    def __init__(
        self,
        operations: Operations,
        tenant: Tenant,
        name: str,
        record: Record,
        on_kill: Callable[["Sandbox"], object],
    ) -> None:
        # The id comes from the secret, so a tenant cannot claim another's by writing a record.
        self.id = derive("id", tenant.name, record.secret)
        self.access_token = derive("access", tenant.name, record.secret)
        self.traffic_token = derive("traffic", tenant.name, record.secret)
        self.tenant = tenant
        self.name = name
        self.record = record
        self._operations = operations
        self._service = operations.service
        self._on_kill = on_kill
        self._guest: Guest | None = None
        self._changing = asyncio.Lock()
        self._is_gone = False
        self._timer: asyncio.TimerHandle | None = None
        self._expiring: asyncio.Task[None] | None = None
        self._resuming: asyncio.Task[bool] | None = None
        self._samples: deque[Json] = deque(maxlen=_MAX_SAMPLES)
        self._last_cpu = (0, 0.0)  # when, and the CPU time until then

    async def _perform(self, operation: Operation[A]) -> A:
        return await perform(self._operations, self.tenant, operation)

    @property
    def _live(self) -> Guest | None:
        """The guest, even if it is frozen."""
        return self._guest if self._guest and not self._guest.has_ended else None

    @property
    def running(self) -> Guest | None:
        return None if self.record.is_paused or self._is_gone else self._live

    async def guest(self) -> Guest:
        """Returns the guest for a request to it, which resumes it if it was made to."""
        if not self.running and self.record.auto_resume and not self._is_gone:
            # A visitor who hangs up must not leave it half resumed.
            if not self._resuming or self._resuming.done():
                self._resuming = asyncio.create_task(self.connect(DEFAULT_TIMEOUT_MS))
            await asyncio.shield(self._resuming)
        if not self.running:
            raise gone()
        return self.running

    def _check_there(self) -> None:
        if self._is_gone:
            raise NotFound(f"the sandbox {self.id} was not found")

    async def _save(self, **changes: object) -> None:
        record = self.record.replace(**changes)
        await self._perform(api.UpdateWorkspace(name=self.name, metadata=record.as_metadata()))
        self.record = record
        self.set_timer()

    def set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self.record.is_paused and not self._is_gone:
            wait_s = max(0, self.record.end_at - now_ms()) / 1000
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._expire_soon)

    def _expire_soon(self) -> None:
        self._expiring = asyncio.create_task(self._expire(self._timer))

    async def _expire(self, timer: asyncio.TimerHandle | None) -> None:
        async with self._changing:
            if timer and not timer.cancelled():
                try:
                    if (action := self.record.on_timeout) == "kill":
                        await self._kill()
                    else:
                        await self._pause(keep_memory=action == "pause")
                except SandbinError as error:
                    _log.warning("%s did not end at its timeout: %s", self.name, error)
                    if self._live:  # its files may not fit, but its time is up
                        await self._live.session.set_paused(True)
                    self.record = self.record.replace(is_paused=True)

    async def _boot(self) -> None:
        service, record = self._service, self.record
        _, row = await service.find(OperationCall(self.tenant, api.GetWorkspace(name=self.name)))
        registry, longest_ms = await service.command_registry(), service.settings.max_session_ms
        session = await registry.open_session(
            self.tenant, row, longest_ms, None, {}, "commit", has_work_aliases=True
        )
        guest = Guest(service, self.tenant, row, session)
        try:
            await guest.enter(record.working_dir)
            home: Json = {"cwd": guest.usual_user.home}
            if record.start_command:
                arguments = ["-l", "-c", record.start_command]
                await guest.start(home | {"command": "/bin/bash", "args": arguments})
            if record.ready_command:
                home |= {"command": "/bin/sh", "timeoutMs": _READY_S * 1000}
                ready = await guest.start(
                    home | {"args": ["-c", _UNTIL_READY, record.ready_command]}
                )
                await ready.finished.wait()
                if not ready.result or ready.result.verdict != "ok":
                    raise Conflict(f"the template was not ready within {_READY_S} s", "failed")
        except BaseException:
            await session.abandon()
            raise
        self._guest, self._last_cpu = guest, (now_ms(), 0.0)

    async def start(self) -> None:
        async with self._changing:
            await self._boot()
            if self.record.ready_command:  # the timeout counts from when it is ready
                await self._renew(self.record.end_at - self.record.started_at)
            self.set_timer()

    async def _renew(self, timeout_ms: int) -> None:
        if guest := self._live:
            await guest.session.extend(self._service.settings.max_session_ms)
        await self._save(end_at=now_ms() + timeout_ms, is_paused=False)

    async def set_timeout(self, timeout_ms: int) -> None:
        async with self._changing:
            if not self.running:
                raise NotFound(f"the sandbox {self.id} is paused; connect to it first")
            await self._renew(timeout_ms)

    async def connect(self, timeout_ms: int, *, keep_memory: bool = True) -> bool:
        """Resumes it, or else makes sure of the timeout. Returns whether it resumed it."""
        async with self._changing:
            self._check_there()
            if self.running:
                if now_ms() + timeout_ms > self.record.end_at:
                    await self._renew(timeout_ms)
                return False
            if self._live and not keep_memory:
                await self._live.session.commit(keep_open=False)
            if self._live:
                await self._live.session.set_paused(False)
            else:
                if self._guest:
                    await self._guest.session.ended.wait()  # for its commit
                await self._boot()
            await self._renew(timeout_ms)
            return True

    async def pause(self, *, keep_memory: bool) -> None:
        async with self._changing:
            self._check_there()
            if not self.running:
                raise Conflict(f"the sandbox {self.id} is already paused", "busy")
            await self._pause(keep_memory=keep_memory)

    async def _pause(self, *, keep_memory: bool) -> None:
        """Commits either way, so that the files outlast this process."""
        if guest := self._live:
            await guest.session.commit(keep_open=keep_memory)
            if keep_memory:
                await guest.session.extend(self._service.settings.max_session_ms)
                await guest.session.set_paused(True)
        await self._save(is_paused=True)

    async def kill(self) -> None:
        async with self._changing:
            self._check_there()
            await self._kill()

    async def _kill(self) -> None:
        self.forget()
        self._on_kill(self)
        if self._guest:
            await self._guest.session.abandon()
        with contextlib.suppress(NotFound):
            await self._perform(api.DeleteWorkspace(name=self.name))

    def forget(self) -> None:
        """Stops looking after it, and leaves what is stored."""
        self._is_gone = True
        self.set_timer()

    async def set_network(self, network: Json, allows_internet: bool | None) -> None:
        async with self._changing:
            self._check_there()
            fields = {"name": self.name, "policy": policy_of(network, allows_internet)}
            await self._perform(api.UpdateWorkspace.from_fields(fields))
            if self._live:
                await self._perform(api.ChangeSession.from_fields(fields))
            await self._save(network=network, allows_internet=allows_internet)

    async def copy(self, to: str, record: Record) -> None:
        """Makes a workspace of its files as they are now."""
        async with self._changing:
            self._check_there()
            kind = api.ForkSession if self._live else api.Fork
            await self._perform(kind(name=self.name, to=to, metadata=record.as_metadata()))

    def _size(self) -> tuple[int, int, int]:
        """Returns its processors, and its memory and disk in bytes."""
        if not self._guest:
            return 0, 0, 0
        limits = self._guest.session.limits
        return -(-limits.cpu_percent // 100), limits.memory_bytes, self._guest.row.quota_bytes

    def metrics(self) -> list[Json]:
        """Takes a sample, and returns it with the last ones."""
        if (guest := self.running) and (elapsed_ms := (now := now_ms()) - self._last_cpu[0]):
            cpu_ms, memory_bytes, written_bytes = guest.session.measure()
            count, most_memory, most_disk = self._size()
            share = (cpu_ms - self._last_cpu[1]) / elapsed_ms / count
            self._last_cpu = now, cpu_ms
            self._samples.append(
                {
                    "timestamp": as_time(now),
                    "timestampUnix": now // 1000,
                    "cpuCount": count,
                    "cpuUsedPct": round(min(100, 100 * share), 2),
                    "memUsed": memory_bytes,
                    "memTotal": most_memory,
                    "memCache": 0,
                    "diskUsed": guest.row.bytes + written_bytes,
                    "diskTotal": most_disk,
                }
            )
        return [*self._samples]

    def describe(self, domain: str, *, with_tokens: bool) -> Json:
        record, (count, memory_bytes, disk_bytes) = self.record, self._size()
        on_timeout = "kill" if record.on_timeout == "kill" else "pause"
        tokens = {"envdAccessToken": self.access_token, "trafficAccessToken": self.traffic_token}
        return (tokens if with_tokens else {}) | {
            "sandboxID": self.id,
            "templateID": record.template,
            "alias": record.template,
            "clientID": "sandbin",
            "envdVersion": _ENVD_VERSION,
            "domain": domain,  # without it, the SDKs would turn to their vendor's
            "state": "running" if self.running else "paused",
            "startedAt": as_time(record.started_at),
            "endAt": as_time(record.end_at),
            "cpuCount": count,
            "memoryMB": memory_bytes // MIB,
            "diskSizeMB": disk_bytes // MIB,
            "metadata": record.labels,
            "network": record.network,
            "allowInternetAccess": record.allows_internet,
            "lifecycle": {"onTimeout": on_timeout, "autoResume": record.auto_resume},
            "pausedRetentionSeconds": None,
            "expiresAt": None,
        }
