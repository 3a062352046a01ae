"""Sandboxes over a workspace's checkout or an image, for one command or for a live session."""

import asyncio
import contextlib
import functools
import math
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Literal

from sandbin._errors import Conflict
from sandbin._native import (
    Launch,
    Overlays,
    Purpose,
    ReportReader,
    Streams,
    ask_for_process,
    ask_for_socket,
    sync_disk,
)
from sandbin.engine.engine import Engine
from sandbin.engine.execution.guest_files import open_folder
from sandbin.engine.host.disks import Disks
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.engine.languages.interpreters import interpreter_files
from sandbin.engine.languages.search_path import plan_search_path
from sandbin.engine.languages.toolchains import SYSTEM_PATH
from sandbin.engine.sandbox.duplex import Duplex
from sandbin.engine.sandbox.pidfd import failure_of
from sandbin.engine.sandbox.rootfs import IMAGE_FOLDER, Root
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.engine.sandbox.session_process import SessionProcess
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

# `csrc/include/common.h` has these two as well.
HOME_FOLDER = "/home/sandbox"
_WORK_ALIASES = ("/home/user", "/workspace")  # in `csrc/init/overlay.c` too
_CHECKOUTS = "/checkouts"  # init unmounts it before any guest exists
# A file's inode, owner and change time differ from one command to the next, so git must not compare
# them, or its plumbing would take every file for changed.
GIT_CONFIG = GuestFile(
    "/etc/gitconfig", b"[core]\ncheckStat = minimal\ntrustctime = false\n", 0o444
)
_PROGRAMS = ("bin", "node_modules/.bin")
_FREEZE_S = 5
_MOUNT_STEP = "mount workspace: "
_FIXES = {
    (
        Purpose.WORKSPACE,
        "Operation not supported",
    ): "workspaces need sandbin to be root, or Linux 6.6 or later",
    (
        Purpose.IMAGE,
        "Operation not supported",
    ): "an image needs a scratch disk, or Linux 6.6 or later",
    (
        Purpose.IMAGE,
        "Invalid argument",
    ): "an image needs Linux 5.19 or later, and data_dir on ext4, XFS or Btrfs",
}
_NEARLY_FULL_BYTES = 1 << 20  # ext4 refuses a write while a few blocks are still free


class OverlaySandbox:
    """One sandbox. `scratch` has its overlays' upper layers, which last until it is closed."""

    def __init__(self, sandbox: Sandbox, reader: ReportReader, disk_bytes: int | None) -> None:
        self.sandbox = sandbox
        self.scratch = sandbox.take_work_folder()
        self.disk_bytes = disk_bytes  # or None if it writes to memory
        self.is_paused = False
        self.thawed_at = 0.0  # on the monotonic clock, or infinity while it is frozen
        self._reader = reader
        self._write_error: OSError | None = None
        self._gone = asyncio.Event()
        sandbox.on_gone.append(self._gone.set)

    @property
    def written_bytes(self) -> int:
        room = os.fstatvfs(self.scratch)
        return (room.f_blocks - room.f_bfree) * room.f_frsize

    @property
    def is_full(self) -> bool:
        room = os.fstatvfs(self.scratch)
        least_bytes = _NEARLY_FULL_BYTES if self.disk_bytes else 0
        return room.f_bavail * room.f_frsize <= least_bytes or not room.f_favail

    def upper(
        self, name: Literal["files", "home", "root"]
    ) -> contextlib.AbstractContextManager[int]:
        """Opens an overlay's upper layer. It blocks."""
        return open_folder(self.scratch, name)

    def check_written(self) -> None:
        """Raises OSError if the host's disk lost any of the guest's writes. It blocks.

        Call it after reading them: a scratch disk is sparse, so the host may have run out of room.
        """
        if self.disk_bytes and not self._write_error:
            try:
                sync_disk(self.scratch)
            except OSError as error:  # which the kernel reports only once
                self._write_error = error
        if self._write_error:
            raise self._write_error

    async def _ask_for_descriptors(self, send: Callable[[int, int], None]) -> Sequence[int]:
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        channel = await self.sandbox.ask(send)
        try:
            loop.add_reader(channel, answered.set)
            await answered.wait()
            report = self._reader.read(channel)
        finally:
            loop.remove_reader(channel)
            os.close(channel)
        if not report or not report.fds:
            raise failure_of(report) if report else Failure("spawn_failed", "the sandbox has ended")
        return report.fds

    async def open_socket(self) -> socket.socket:
        """Returns an unbound TCP socket in the sandbox's network, with IPv6 if the host has it."""
        inside = socket.socket(fileno=(await self._ask_for_descriptors(ask_for_socket))[0])
        inside.setblocking(False)
        return inside

    async def open_duplex(self) -> tuple[Duplex, Sequence[int]]:
        """Returns new streams, and their other ends, to pass to a guest that is already running.

        Init makes them, since a socket that was made here would belong to the host's network.
        """
        ask = functools.partial(ask_for_process, streams=Streams.BOTH_ENDS)
        fds = await self._ask_for_descriptors(ask)
        return Duplex(fds[:4]), fds[4:]

    async def open_process(self, limits: Limits, streams: Streams) -> SessionProcess:
        channel = await self.sandbox.ask(functools.partial(ask_for_process, streams=streams))
        process = SessionProcess(channel, self._reader, limits, self.sandbox)
        try:
            await process.settled
            if process.ended:
                raise process.failure or Failure("spawn_failed", "the sandbox has ended")
        except BaseException:
            process.dispose()
            if process.duplex:
                process.duplex.close()
            raise
        return process

    @contextlib.asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """Freezes every process, if the host has cgroups. Raises Conflict if that times out."""
        if not (cgroup := self.sandbox.cgroup):
            yield
            return
        self._freeze(True)
        try:
            deadline = time.monotonic() + _FREEZE_S
            while not cgroup.is_frozen():
                if time.monotonic() > deadline:
                    cause = f"the session's processes did not hold still within {_FREEZE_S} s"
                    raise Conflict(f"{cause}, so nothing was done; try again", "failed")
                await asyncio.sleep(0.001)
            yield
        finally:
            self._freeze(self.is_paused)

    def set_paused(self, is_paused: bool) -> None:
        """Freezes every process, or lets them go on. It needs cgroups."""
        if self.sandbox.cgroup and is_paused != self.is_paused:
            self.is_paused = is_paused
            self._freeze(is_paused)

    def _freeze(self, is_frozen: bool) -> None:
        assert self.sandbox.cgroup
        self.thawed_at = math.inf if is_frozen else time.monotonic()
        self.sandbox.cgroup.freeze(is_frozen)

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
        *,
        tracing: bool,
    ) -> None:
        """Plans the root, which blocks. `files` are added to it, and `tools` folders mounted."""
        self.engine = engine
        files = (*files, *interpreter_files())
        self.disks = Disks(checkouts.parent, is_root=bool(engine.host.uid_allocator))
        self._reader = ReportReader()
        self.tracing = tracing
        languages = [
            language
            for language in engine.catalog.available.values()
            if not language.toolchain.program.startswith("/work/")  # which the workspace covers
            if not (language.entry.image or language.entry.on_demand)
        ]
        own = [str(tool / b) for tool in tools for b in _PROGRAMS if (tool / b).is_dir()]
        own += [os.path.dirname(language.toolchain.program) for language in languages]
        # The built-in language comes first, and keeps a name that a copy of it also has.
        commands = {n: path for each in reversed(languages) for n, path in each.commands.items()}
        system = SYSTEM_PATH.split(":")
        self.path, scripts = plan_search_path([p for p in own if p not in system], commands)
        folders = [folder for language in languages for folder in language.toolchain.folders]
        # An alias must not cover software that the host keeps at that path.
        folders += map(str, tools)
        is_taken = any(Path(folder).is_relative_to(_WORK_ALIASES[-1]) for folder in folders)
        self.work_aliases = _WORK_ALIASES[:-1] if is_taken else _WORK_ALIASES
        own_folders = [("folder", path, "") for path in (HOME_FOLDER, *self.work_aliases)]
        self._root = functools.cache(
            functools.partial(
                engine.roots.adding(*own_folders).plan,
                folders,
                files=(*scripts, GIT_CONFIG, *files),
                binds={_CHECKOUTS: checkouts},
            )
        )
        # In an image, the tools cannot be at their own paths, where it may have links.
        moved = {f"{SUPPORT_FOLDER}/tools/{n}": tool for n, tool in enumerate(tools)}
        self.tools_in_images = [
            f"{at}/{b}" for at, tool in moved.items() for b in _PROGRAMS if (tool / b).is_dir()
        ]

        @functools.cache
        def image_root(layers: Path, processors: int) -> Root:
            roots = engine.roots.for_images(layers, ("folder", IMAGE_FOLDER, ""))
            return roots.plan((), processors, files=files, binds={_CHECKOUTS: checkouts, **moved})

        self._image_root = image_root

    @contextlib.asynccontextmanager
    async def open(
        self,
        overlays: Overlays,
        host_uid: int,
        limits: Limits,
        *,
        session: bool,
        disk_bytes: int | None,
        layers: Path | None = None,
    ) -> AsyncIterator[OverlaySandbox]:
        """Builds a sandbox, and destroys it on exit. Its memory must be reserved.

        It writes to a disk with room for `disk_bytes` if the host can make one, and otherwise to
        memory. On an image it needs the folder of `layers`, and takes host ids of its own.
        """
        launch, processors = (
            Launch.SESSION if session else Launch.ON_START,
            count_processors(limits),
        )
        root = self._image_root(layers, processors) if layers else self._root(processors)
        async with contextlib.AsyncExitStack() as stack:
            if layers and (uid_allocator := self.engine.host.uid_allocator):
                host_uid, claim = uid_allocator.claim_range()
                stack.callback(claim.close)
            disk = await self.disks.take(disk_bytes) if disk_bytes else None
            spec = SandboxSpec(
                root,
                launch,
                ("",),
                {},
                limits,
                tracing=self.tracing,
                overlays=overlays._replace(disk=disk),
                host_uid=host_uid,
            )
            if disk is not None:
                stack.push_async_callback(self.disks.give_back, disk)
            try:
                sandbox = await self.engine.factory.build(spec, limits)
            except Failure as failure:
                if fix := _FIXES.get((overlays.purpose, str(failure).removeprefix(_MOUNT_STEP))):
                    raise Failure("setup_failed", f"{failure}; {fix}") from None
                raise
            disk_bytes = None if disk is None else disk_bytes
            overlay = OverlaySandbox(sandbox, self._reader, disk_bytes)
            stack.push_async_callback(_close_slowly, overlay.scratch)
            stack.push_async_callback(overlay.end_processes)
            if disk_bytes:  # not sooner, since it would slow this sandbox's own mounts
                self.disks.prepare(disk_bytes)
            yield overlay


async def _close_slowly(fd: int) -> None:
    """Closes a scratch folder in a thread. The last close frees it, which can take long."""
    try:
        await asyncio.to_thread(os.close, fd)
    except RuntimeError:  # the host allows no more threads
        os.close(fd)
