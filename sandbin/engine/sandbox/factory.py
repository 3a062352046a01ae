"""Builds sandboxes from specs, and cleans up after each one."""

import asyncio
import functools
import logging
import os
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from sandbin._native import CgroupFile, Launch, ReportReader, SpawnRequest
from sandbin.engine.host.host import Host
from sandbin.engine.sandbox.cgroup import Cgroup, background_file, counter_files, limit_files
from sandbin.engine.sandbox.cgroup_names import CgroupNames
from sandbin.engine.sandbox.pidfd import make_channel
from sandbin.engine.sandbox.rootfs import Root
from sandbin.engine.sandbox.sandbox import Sandbox, scratch_size
from sandbin.engine.sandbox.spawner import Spawner, SpawnerLost
from sandbin.engine.sandbox.spawners import Spawners, TemplateDiffers, TemplateUnavailable
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

_WARM_UP_TIMEOUT_S = 30
_STARVED_S = 0.25
_ATTEMPTS = 3

Build = Callable[[SandboxSpec, Limits], Awaitable[Sandbox]]


class InterpreterTest(Protocol):
    """Compares a warm interpreter with a plain one. `execution.self_test` implements it."""

    async def difference(self, spec: SandboxSpec, build_warm: Build) -> str | None:
        """Says how the sandboxes from `build_warm` answer differently, or returns None."""


async def _stop_if_starved(sandbox: Sandbox) -> None:
    """Stops a sandbox that hits its pids limit during warm-up and does not become ready.

    An interpreter that cannot create a thread as it starts may wait for ever.
    """
    refused = False
    while not (await asyncio.wait([sandbox.settled], timeout=_STARVED_S))[0]:
        if refused:
            sandbox.stop()
            return
        refused = sandbox.usage().pids_max_hits > 0


def _died_warming(sandbox: Sandbox, spec: SandboxSpec) -> Failure:
    """Returns the failure for an interpreter that exited during warm-up.

    It had its language's own limits, so the run is not at fault.
    """
    try:
        detail = os.read(sandbox.outputs["stderr"], 1000).decode(errors="replace").strip()
    except BlockingIOError:
        detail = "it said nothing"
    return Failure("spawn_failed", f"{spec.argv[0]} ended before it got the program: {detail}")


class SandboxFactory:
    def __init__(self, host: Host, make_test: Callable[[Build], InterpreterTest]) -> None:
        self._loop = asyncio.get_running_loop()
        self._host = host
        self._spawners = Spawners(host, self._test_template)
        self._self_test = make_test(self.build)
        self._reader = ReportReader()
        self._names = CgroupNames(host.cgroups, host.cgroup_prefix)
        self._session_names = CgroupNames(host.cgroups, f"{host.sessions_cgroup}/")
        self._encode = functools.lru_cache(maxsize=128)(self._encode_request)
        self._cannot_fork = weakref.WeakSet[SandboxSpec]()
        self._live: set[Sandbox] = set()
        self._none_live = asyncio.Event()

    async def build(self, spec: SandboxSpec, limits: Limits) -> Sandbox:
        """Returns a sandbox that is ready, or one that `limits` killed during warm-up."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return await self._build_on(*await self._spawner_for(spec), spec, limits)
            except SpawnerLost:
                if not attempts_left:
                    raise
            except OSError as error:
                raise Failure("spawn_failed", f"ask for a sandbox: {error.strerror}") from None
        raise AssertionError

    async def start_template(self, spec: SandboxSpec) -> None:
        """Starts the spec's template. Raises TemplateUnavailable, where `build` would fall back."""
        await self._spawners.template(spec)

    def stop_template(self, spec: SandboxSpec) -> None:
        self._spawners.stop_template(spec)

    def stop_spawner(self, root: Root) -> None:
        self._spawners.stop_spawner(root)

    async def difference(self, spec: SandboxSpec) -> str | None:
        """Returns how this spec's warm interpreter differs from a plain one, or None."""
        if spec.launch is not Launch.FORKED:
            return await self._self_test.difference(spec, self.build)
        try:
            await self.start_template(spec)
        except TemplateDiffers as how:
            return str(how)
        return None

    async def _test_template(self, spec: SandboxSpec, template: Spawner) -> str | None:
        fork = functools.partial(self._build_on, template, Launch.FORKED)
        return await self._self_test.difference(spec, fork)

    async def _spawner_for(self, spec: SandboxSpec) -> tuple[Spawner, Launch]:
        if spec.launch is not Launch.FORKED:
            return await self._spawners.for_root(spec.root), spec.launch
        if spec not in self._cannot_fork:
            try:
                return await self._spawners.template(spec), Launch.FORKED
            except TemplateUnavailable as why:
                if spec not in self._cannot_fork:
                    _log.warning("%s starts fresh for each run: %s", spec.argv[0], why)
                self._cannot_fork.add(spec)
        return await self._spawners.for_root(spec.root), Launch.PARKED

    async def _build_on(
        self, spawner: Spawner, launch: Launch, spec: SandboxSpec, limits: Limits
    ) -> Sandbox:
        request = self._encode(spec, launch, limits)
        is_ordinary = not (spec.background or spec.overlays.purpose)  # they change more than limits
        names = self._session_names if launch is Launch.SESSION else self._names
        name = names.take(may_be_kept=is_ordinary)
        ours, theirs = make_channel()
        sandbox = Sandbox(ours, self._reader, limits, functools.partial(self._adopt, name, limits))
        sandbox.on_unused_network = spawner.keep_network
        sandbox.takes_stdin_file = spec.takes_stdin_file
        sandbox.has_terminal = spec.has_terminal
        self._live.add(sandbox)
        sandbox.on_gone.append(functools.partial(self._forget, sandbox, names, name, is_ordinary))
        fds = [theirs, *spawner.take_network()]
        try:
            try:
                uid = spec.host_uid or self._lend_uid(sandbox)
                sandbox.on_answered = spawner.expect_answer(sandbox.give_up, sandbox.lose_spawner)
                disk = [] if spec.overlays.disk is None else [spec.overlays.disk]
                await spawner.send(request, fds + disk, name, uid)
            finally:
                for fd in fds:
                    os.close(fd)
            async with asyncio.timeout(_WARM_UP_TIMEOUT_S):
                if limits.pids < spec.limits.pids:
                    await _stop_if_starved(sandbox)
                await sandbox.settled
            if sandbox.ended and not sandbox.usage().oom_kills:
                if not sandbox.exit:
                    raise sandbox.failure or SpawnerLost
                if limits == spec.limits:
                    raise _died_warming(sandbox, spec)
        except BaseException as error:
            sandbox.dispose()
            if isinstance(error, TimeoutError):
                raise Failure("setup_failed", f"not ready after {_WARM_UP_TIMEOUT_S} s") from None
            raise
        sandbox.on_gone.append(spawner.hold())
        if launch is Launch.FORKED:
            sandbox.start_kind = "forked"
        return sandbox

    def _encode_request(self, spec: SandboxSpec, launch: Launch, limits: Limits) -> SpawnRequest:
        tree = self._host.cgroups
        settings: list[CgroupFile] = limit_files(tree, limits) if tree else []
        if tree and spec.background:
            settings.append(background_file(tree))
        scratch_bytes, scratch_inodes = scratch_size(limits)
        return SpawnRequest(
            launch,
            spec.argv,
            spec.environment,
            stack_bytes=spec.limits.stack_bytes,
            scratch_bytes=scratch_bytes,
            scratch_inodes=scratch_inodes,
            scratch_binds=spec.root.binds_under_scratch,
            tracing=spec.tracing,
            has_fixed_cores=self._host.has_fixed_cores,
            takes_stdin_file=spec.takes_stdin_file,
            has_terminal=spec.has_terminal,
            overlays=spec.overlays,
            hierarchy_count=len(tree.fds) if tree else 0,
            settings=settings,
            counters=counter_files(tree) if tree else [],
        )

    def _lend_uid(self, sandbox: Sandbox) -> int:
        if not (uid_allocator := self._host.uid_allocator):
            return 0
        uid = uid_allocator.take()
        sandbox.on_gone.append(functools.partial(uid_allocator.give_back, uid))
        return uid

    def _adopt(self, name: str, limits: Limits, counters: Sequence[int]) -> Cgroup | None:
        return Cgroup(self._host.cgroups, name, limits, counters) if self._host.cgroups else None

    def _forget(self, sandbox: Sandbox, names: CgroupNames, cgroup: str, is_ordinary: bool) -> None:
        self._live.remove(sandbox)
        if not self._live:
            self._none_live.set()
        names.give_back(cgroup, is_reusable=is_ordinary and sandbox.hit_no_limit)

    async def close(self) -> None:
        for sandbox in list(self._live):
            sandbox.dispose()
        await self._spawners.close()
        while self._live:
            self._none_live.clear()
            await self._none_live.wait()
        self._names.close()
        self._session_names.close()
