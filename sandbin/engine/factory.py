"""Builds sandboxes from blueprints, and clears away what each leaves behind."""

import asyncio
import functools
import itertools
import logging
import os
from collections.abc import Sequence

from sandbin._native import CgroupFile, Launch, ReportReader, SpawnRequest
from sandbin.engine.blueprint import Blueprint
from sandbin.engine.cgroup import Cgroup, background_file, counter_files, limit_files
from sandbin.engine.host import Host
from sandbin.engine.limits import Limits
from sandbin.engine.processes import make_channel
from sandbin.engine.sandbox import Sandbox, scratch_size
from sandbin.engine.self_test import SelfTest
from sandbin.engine.spawner import Spawner, SpawnerLost
from sandbin.engine.spawners import Spawners, TemplateDiffers, TemplateUnavailable
from sandbin.engine.verdict import Failure

_log = logging.getLogger("sandbin")

_WARM_UP_TIMEOUT_S = 30
_STARVED_S = 0.25
_ATTEMPTS = 3
_REMOVAL_DELAY_S = 0.05  # cgroups go in batches, which share one trip to a thread


async def _stop_if_starved(sandbox: Sandbox) -> None:
    """An interpreter that is refused a thread as it starts may wait for it for ever."""
    refused = False
    while not (await asyncio.wait([sandbox.settled], timeout=_STARVED_S))[0]:
        if refused:
            sandbox.stop()
            return
        refused = sandbox.usage().pids_max_hits > 0


def _died_warming(sandbox: Sandbox, blueprint: Blueprint) -> Failure:
    """Under its language's own limits, which leaves the run blameless."""
    try:
        said = os.read(sandbox.outputs["stderr"], 1000).decode(errors="replace").strip()
    except BlockingIOError:
        said = "it said nothing"
    return Failure("spawn_failed", f"{blueprint.argv[0]} ended before it got the program: {said}")


class Factory:
    def __init__(self, host: Host) -> None:
        self._loop = asyncio.get_running_loop()
        self._host = host
        self._spawners = Spawners(host, self._test_template)
        self._self_test = SelfTest(self.build)
        self._reader = ReportReader()
        self._serials = itertools.count()
        self._free_names: set[str] = set()  # the kernel would cache an entry for each new name
        self._encode = functools.lru_cache(maxsize=128)(self._encode_request)
        self._cannot_fork: set[Blueprint] = set()
        self._live: set[Sandbox] = set()
        self._none_live = asyncio.Event()
        self._used_cgroups: list[str] = []
        self._remover: asyncio.Task[None] | None = None

    async def build(self, blueprint: Blueprint, limits: Limits) -> Sandbox:
        """Returns a sandbox that is ready, or whose guest `limits` ended while it warmed up."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return await self._build_on(*await self._spawner_for(blueprint), blueprint, limits)
            except SpawnerLost:
                if not attempts_left:
                    raise
            except OSError as error:
                raise Failure("spawn_failed", f"ask for a sandbox: {error.strerror}") from None
        raise AssertionError

    async def start_template(self, blueprint: Blueprint) -> None:
        """Raises TemplateUnavailable, which a build would work around."""
        await self._spawners.template(blueprint)

    async def difference(self, blueprint: Blueprint) -> str | None:
        """How this kind of waiting interpreter answers unlike a plain one, if it does."""
        if blueprint.launch is not Launch.FORKED:
            return await self._self_test.difference(blueprint, self.build)
        try:
            await self.start_template(blueprint)
        except TemplateDiffers as how:
            return str(how)
        return None

    async def _test_template(self, blueprint: Blueprint, template: Spawner) -> str | None:
        fork = functools.partial(self._build_on, template, Launch.FORKED)
        return await self._self_test.difference(blueprint, fork)

    async def _spawner_for(self, blueprint: Blueprint) -> tuple[Spawner, Launch]:
        if blueprint.launch is not Launch.FORKED:
            return await self._spawners.for_root(blueprint.root), blueprint.launch
        if blueprint not in self._cannot_fork:
            try:
                return await self._spawners.template(blueprint), Launch.FORKED
            except TemplateUnavailable as why:
                if blueprint not in self._cannot_fork:
                    _log.warning("%s starts fresh for each run: %s", blueprint.argv[0], why)
                self._cannot_fork.add(blueprint)
        return await self._spawners.for_root(blueprint.root), Launch.PARKED

    async def _build_on(
        self, spawner: Spawner, launch: Launch, blueprint: Blueprint, limits: Limits
    ) -> Sandbox:
        request = self._encode(blueprint, launch, limits)
        name = self._free_names.pop() if self._free_names else f"run-{next(self._serials)}"
        ours, theirs = make_channel()
        sandbox = Sandbox(ours, self._reader, limits, functools.partial(self._adopt, name, limits))
        sandbox.takes_stdin_file = blueprint.takes_stdin_file
        self._live.add(sandbox)
        sandbox.on_gone.append(functools.partial(self._forget, sandbox, name))
        try:
            try:
                uid = blueprint.host_uid or self._lend_uid(sandbox)
                sandbox.on_first_report = spawner.expect_answer(sandbox.give_up)
                await spawner.send(request, [theirs], name, uid)
            finally:
                os.close(theirs)
            async with asyncio.timeout(_WARM_UP_TIMEOUT_S):
                if limits.pids < blueprint.limits.pids:
                    await _stop_if_starved(sandbox)
                await sandbox.settled
            if sandbox.ended and not sandbox.usage().oom_kills:
                if not sandbox.exit:
                    raise sandbox.failure or SpawnerLost
                if limits == blueprint.limits:
                    raise _died_warming(sandbox, blueprint)
        except BaseException as error:
            sandbox.dispose()
            if isinstance(error, TimeoutError):
                raise Failure("setup_failed", f"not ready after {_WARM_UP_TIMEOUT_S} s") from None
            raise
        sandbox.on_gone.append(spawner.hold())
        if launch is Launch.FORKED:
            sandbox.start_kind = "forked"
        return sandbox

    def _encode_request(self, blueprint: Blueprint, launch: Launch, limits: Limits) -> SpawnRequest:
        tree = self._host.cgroups
        settings: list[CgroupFile] = limit_files(tree, limits) if tree else []
        if tree and blueprint.background:
            settings.append(background_file(tree))
        scratch_bytes, scratch_inodes = scratch_size(limits)
        return SpawnRequest(
            launch,
            blueprint.argv,
            blueprint.environment,
            stack_bytes=blueprint.limits.stack_bytes,
            scratch_bytes=scratch_bytes,
            scratch_inodes=scratch_inodes,
            carried=blueprint.root.binds_under_scratch,
            tracing=blueprint.tracing,
            takes_stdin_file=blueprint.takes_stdin_file,
            checkout=blueprint.checkout,
            hierarchy_count=len(tree.fds) if tree else 0,
            settings=settings,
            counters=counter_files(tree) if tree else [],
        )

    def _lend_uid(self, sandbox: Sandbox) -> int:
        if not (identities := self._host.identities):
            return 0
        uid = identities.take()
        sandbox.on_gone.append(functools.partial(identities.give_back, uid))
        return uid

    def _adopt(self, name: str, limits: Limits, counters: Sequence[int]) -> Cgroup | None:
        return Cgroup(self._host.cgroups, name, limits, counters) if self._host.cgroups else None

    def _forget(self, sandbox: Sandbox, cgroup: str) -> None:
        self._live.remove(sandbox)
        if not self._live:
            self._none_live.set()
        if self._host.cgroups:
            self._used_cgroups.append(cgroup)
            if self._remover is None or self._remover.done():
                self._remover = self._loop.create_task(self._remove_cgroups())

    async def _remove_cgroups(self) -> None:
        while self._used_cgroups and self._host.cgroups:
            await asyncio.sleep(_REMOVAL_DELAY_S)
            batch, self._used_cgroups = self._used_cgroups, []
            try:
                busy = await asyncio.to_thread(self._host.cgroups.remove, batch)
            except RuntimeError:  # no thread to be had, as when the interpreter is exiting
                busy = self._host.cgroups.remove(batch)
            self._used_cgroups += busy
            self._free_names |= {*batch} - {*busy}

    async def close(self) -> None:
        for sandbox in list(self._live):
            sandbox.dispose()
        await self._spawners.close()
        while self._live:
            self._none_live.clear()
            await self._none_live.wait()
        if self._remover:
            self._remover.cancel()  # the host's own close removes the rest
