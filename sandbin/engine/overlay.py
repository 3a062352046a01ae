"""Sandboxes over a workspace's checkout, for one command or for a live session."""

import asyncio
import contextlib
import functools
import os
import socket
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from sandbin._errors import Conflict
from sandbin._native import Launch, ReportReader, ask_for_process, ask_for_socket
from sandbin.engine.engine import Engine
from sandbin.engine.host.budget import MemoryBudget
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.search_path import plan_search_path
from sandbin.engine.languages.toolchains import SYSTEM_PATH
from sandbin.engine.sandbox.pidfd import failure_of
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.engine.sandbox.session_process import SessionProcess
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_CHECKOUTS = "/checkouts"  # init unmounts it before any guest exists
# A file's inode, owner and change time differ from one command to the next, so git must not compare
# them, or its plumbing would take every file for changed.
_GIT_CONFIG = GuestFile(
    "/etc/gitconfig", b"[core]\ncheckStat = minimal\ntrustctime = false\n", 0o444
)
_PROGRAMS = ("bin", "node_modules/.bin")
_FREEZE_S = 5
_NO_XATTRS = "mount workspace: Operation not supported"


class OverlaySandbox:
    """One sandbox. `changes` is its overlay's upper layer, which lasts until it is closed."""

    def __init__(self, sandbox: Sandbox, reader: ReportReader) -> None:
        self.sandbox = sandbox
        self.changes = sandbox.take_work_folder()
        self._reader = reader
        self._gone = asyncio.Event()
        sandbox.on_gone.append(self._gone.set)

    @property
    def is_full(self) -> bool:
        room = os.fstatvfs(self.changes)
        return not room.f_bavail or not room.f_favail

    async def open_socket(self) -> socket.socket:
        """Returns an unbound TCP socket in the sandbox's network, with IPv6 if the host has it."""
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        channel = await self.sandbox.ask(ask_for_socket)
        try:
            loop.add_reader(channel, answered.set)
            await answered.wait()
            report = self._reader.read(channel)
        finally:
            loop.remove_reader(channel)
            os.close(channel)
        if not report or not report.fds:
            raise failure_of(report) if report else Failure("spawn_failed", "the sandbox has ended")
        inside = socket.socket(fileno=report.fds[0])
        inside.setblocking(False)
        return inside

    async def open_process(self, limits: Limits, *, terminal: bool) -> SessionProcess:
        channel = await self.sandbox.ask(functools.partial(ask_for_process, terminal=terminal))
        process = SessionProcess(channel, self._reader, limits, self.sandbox)
        try:
            await process.settled
            if process.ended:
                raise process.failure or Failure("spawn_failed", "the sandbox has ended")
        except BaseException:
            process.dispose()
            raise
        return process

    @contextlib.asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """Freezes every process, if the host has cgroups. Raises Conflict if that times out."""
        if not (cgroup := self.sandbox.cgroup):
            yield
            return
        cgroup.freeze(True)
        try:
            deadline = time.monotonic() + _FREEZE_S
            while not cgroup.is_frozen():
                if time.monotonic() > deadline:
                    cause = f"the session's processes did not hold still within {_FREEZE_S} s"
                    raise Conflict(f"{cause}, so nothing was committed; try again", "failed")
                await asyncio.sleep(0.001)
            yield
        finally:
            cgroup.freeze(False)

    async def end_processes(self) -> None:
        if cgroup := self.sandbox.cgroup:
            cgroup.unthrottle()
        self.sandbox.dispose()
        await self._gone.wait()


class OverlaySandboxFactory:
    def __init__(
        self,
        engine: Engine,
        checkouts: Path,
        files: Sequence[GuestFile],
        tools: Sequence[Path],
        memory_bytes: int | None,
        *,
        tracing: bool,
    ) -> None:
        """Plans the root, which blocks. `files` are added to it, and `tools` folders mounted."""
        self.engine = engine
        total = engine.budget.total_bytes
        # Commands have their own budget, so that those waiting for memory do not block runs.
        self.budget = MemoryBudget(min(memory_bytes or total // 2, total))
        self._reader = ReportReader()
        self.tracing = tracing
        languages = [
            language
            for language in engine.catalog.available.values()
            if not language.toolchain.program.startswith("/work/")  # which the workspace covers
        ]
        own = [str(tool / b) for tool in tools for b in _PROGRAMS if (tool / b).is_dir()]
        own += [os.path.dirname(language.toolchain.program) for language in languages]
        # The built-in language comes first, and keeps a name that a copy of it also has.
        commands = {n: path for each in reversed(languages) for n, path in each.commands.items()}
        system = SYSTEM_PATH.split(":")
        self.path, scripts = plan_search_path([p for p in own if p not in system], commands)
        folders = [folder for language in languages for folder in language.toolchain.folders]
        self._root = functools.cache(
            functools.partial(
                engine.roots.plan,
                [*folders, *map(str, tools)],
                files=(*scripts, _GIT_CONFIG, *files),
                binds={_CHECKOUTS: checkouts},
            )
        )

    @contextlib.asynccontextmanager
    async def memory(self, size: int) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for budget in (self.budget, self.engine.budget):
                await budget.reserve(size)
                stack.callback(budget.release, size)
            yield

    @contextlib.asynccontextmanager
    async def open(
        self, checkout: str, host_uid: int, limits: Limits, *, session: bool
    ) -> AsyncIterator[OverlaySandbox]:
        """Builds a sandbox over a checkout, and destroys it on exit. Call this inside `memory`.

        `checkout` is relative to the folder of checkouts.
        """
        launch = Launch.SESSION if session else Launch.ON_START
        spec = SandboxSpec(
            self._root(count_processors(limits)),
            launch,
            ("",),
            {},
            limits,
            tracing=self.tracing,
            checkout=f"{_CHECKOUTS}/{checkout}",
            host_uid=host_uid,
        )
        try:
            overlay = OverlaySandbox(await self.engine.factory.build(spec, limits), self._reader)
        except Failure as failure:
            if str(failure) == _NO_XATTRS:
                fix = "workspaces need sandbin to be root, or Linux 6.6 or later"
                raise Failure("setup_failed", f"{failure}; {fix}") from None
            raise
        try:
            yield overlay
        finally:
            try:
                await overlay.end_processes()
            finally:  # the last close frees the scratch, which can take long
                try:
                    await asyncio.to_thread(os.close, overlay.changes)
                except RuntimeError:  # no thread to be had, as when the interpreter is exiting
                    os.close(overlay.changes)
