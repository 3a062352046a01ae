"""Starts as many engine processes as the load calls for, and replaces those that die."""

import asyncio
import contextlib
import logging
import math
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from sandbin._command import COMMAND, ENGINE_PROCESS
from sandbin._errors import SandbinError
from sandbin._native import make_memory_file
from sandbin._settings import Settings
from sandbin._shared import NUMBER_BYTES, SharedNumbers
from sandbin.engine.host.host import Host, HostShare, cgroup_prefix
from sandbin.processes.channel import Channel, settle
from sandbin.processes.member import Member, Orders

_log = logging.getLogger("sandbin")

_REVIEW_S = 0.25
_AIM = 0.4  # of a core, for each process's own work; a busier event loop starts to add latency
_QUIET_S = 30  # how long fewer processes must have been enough, before the others may leave
_RETRY_S = 1
_EXIT_S = 30
_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


def allocate_numbers(count: int) -> int:
    """Returns a descriptor for `SharedNumbers`."""
    os.ftruncate(fd := make_memory_file(b"numbers"), count * NUMBER_BYTES)
    return fd


def cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process's own threads."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) * _TICK_S


class Child:
    """The coordinator's handle on one engine process."""

    channel: Channel
    process: subprocess.Popen[bytes]

    def __init__(self, index: int) -> None:
        self.index = index
        self.load = 0  # the runs that it has now
        self.is_ready = self.has_retired = False
        self.failure: SandbinError | None = None
        self.cpu_s = 0.0  # at the last review


class Role(Protocol):
    """What the processes are for: a server or a batch."""

    work: Callable[[Member], Awaitable[None]]
    shared_fds: list[int]

    def on_start(self, child: Child) -> Any:
        """Adds handlers to a new process's channel, and returns the details for its work."""

    def on_end(self, child: Child) -> None:
        """Called once a process has ended, before another takes its place."""


class Group:
    def __init__(self, settings: Settings, host: Host, role: Role) -> None:
        self.children: dict[int, Child] = {}
        self.active: list[Child] = []  # those that are ready and needed
        self._loop = asyncio.get_running_loop()
        self._settings = settings
        self._host = host
        self._role = role
        self._budget_fds = [allocate_numbers(settings.processes) for _ in range(2)]
        self._budget_numbers = [SharedNumbers(fd).all for fd in self._budget_fds]
        self._wanted = 1
        self._wanted_at = self._reviewed_at = 0.0
        self._review_timer: asyncio.TimerHandle | None = None
        self._started: asyncio.Future[Any] = self._loop.create_future()
        self._endings: set[asyncio.Task[None]] = set()
        self._closed_places: set[int] = set()  # in which no process may start yet
        self._owed: set[int] = set()  # which need one even without load, to answer for lost runs
        self._is_stopping = False

    async def open(self) -> Any:
        """Returns the first process's greeting, once `min_processes` are ready."""
        self._start_missing()
        greeting = await self._started  # alone, so that a wrong setting is reported once
        self._want(self._settings.min_processes)
        await self.until_active(self._settings.min_processes)
        return greeting

    async def until_active(self, count: int = 1) -> list[Child]:
        """Waits until that many processes are ready. Raises if one fails to start meanwhile."""
        while len(self.active) < count:
            if self._started.done():
                self._started = self._loop.create_future()
            await asyncio.shield(self._started)
        return self.active

    def note_demand(self) -> None:
        """Starts reviewing the load. An idle group has no timer."""
        if not self._review_timer and not self._is_stopping:
            self._measure()
            self._review_timer = self._loop.call_later(_REVIEW_S, self._review)

    def _measure(self) -> float:
        """Returns how many cores the processes have used for their own work since the last call."""
        used_s, since, self._reviewed_at = 0.0, self._reviewed_at, self._loop.time()
        for child in self.children.values():
            if child.is_ready:
                before, child.cpu_s = child.cpu_s, cpu_seconds(child.process.pid)
                used_s += child.cpu_s - before
        return used_s / (self._reviewed_at - since)

    def _review(self) -> None:
        self._review_timer, least = None, self._settings.min_processes
        needed = max(least, min(math.ceil(self._measure() / _AIM), self._settings.processes))
        if needed >= self._wanted or self._loop.time() > self._wanted_at + _QUIET_S:
            self._want(needed)
        if self._wanted > least:
            self._review_timer = self._loop.call_later(_REVIEW_S, self._review)

    def _want(self, count: int) -> None:
        before, self._wanted, self._wanted_at = self._wanted, count, self._loop.time()
        if count != before:
            for child in self.children.values():
                child.channel.send("set needed", child.index < count)
            self._start_missing()

    def _start_missing(self) -> None:
        places = set() if self._is_stopping else {*range(self._wanted), *self._owed}
        for index in places - self.children.keys() - self._closed_places:
            try:
                self._start(index)
            except OSError as error:
                self._report(SandbinError(f"an engine process cannot start: {error.strerror}"))
                self._closed_places.add(index)
                self._loop.call_later(_RETRY_S, self._reopen, index, True)
        self.active = [c for c in self.children.values() if c.is_ready and c.index < self._wanted]

    def _reopen(self, index: int, is_owed: bool) -> None:
        self._closed_places.remove(index)
        if is_owed:
            self._owed.add(index)
        self._start_missing()

    def _start(self, index: int) -> None:
        child, (ours, theirs) = Child(index), socket.socketpair()
        child.channel = Channel(ours, lambda: self._on_end(child))
        child.channel.handlers |= {
            "ready": lambda greeting: self._on_ready(child, greeting),
            "failed": lambda error: setattr(child, "failure", error),
            "leaving": lambda: setattr(child, "has_retired", True),
        }
        with theirs:
            try:
                child.process = self._launch(index, theirs.fileno(), self._role.on_start(child))
            except OSError:
                child.channel.close()
                self._role.on_end(child)
                raise
        self.children[index] = child
        self._owed.discard(index)
        child.channel.send("set needed", index < self._wanted)
        child.channel.start_reading()

    def _launch(self, index: int, channel: int, details: object) -> subprocess.Popen[bytes]:
        fds = [channel, *self._budget_fds, *self._role.shared_fds]
        # The child imports from where this process did, and not from its working folder.
        paths = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
        usual = {name: os.environ.get(name) for name in paths}
        work, share = self._role.work, self._share(index)
        with open(make_memory_file(b"orders"), "w+b") as stdin:
            pickle.dump(Orders(work, self._settings, share, channel, fds, usual, details), stdin)
            stdin.seek(0)
            return subprocess.Popen(
                [*COMMAND, ENGINE_PROCESS],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                pass_fds=fds,
                env=os.environ | paths,
                process_group=0,  # so that Ctrl-C reaches only the coordinator
            )

    def _share(self, index: int) -> HostShare:
        tree, (reserved, waiting) = self._host.cgroups, self._budget_fds
        hierarchies, folders = (tree.hierarchies, tree.folders) if tree else ((), ())
        total, count = self._host.budget_bytes, self._settings.processes
        return HostShare(hierarchies, folders, total, reserved, waiting, count, index)

    def _on_ready(self, child: Child, greeting: object) -> None:
        child.is_ready, child.cpu_s = True, cpu_seconds(child.process.pid)
        self._start_missing()
        settle(self._started, greeting)

    def _report(self, error: SandbinError) -> None:
        if self._started.done():
            _log.error("%s", error)
        settle(self._started, error)

    def _on_end(self, child: Child) -> None:
        del self.children[child.index]
        self._closed_places.add(child.index)
        self._start_missing()
        self._role.on_end(child)
        self._endings.add(task := self._loop.create_task(self._clean_up_after(child)))
        task.add_done_callback(self._endings.discard)

    async def _clean_up_after(self, child: Child) -> None:
        status = await asyncio.to_thread(_reap, child.process)
        if tree := self._host.cgroups:
            with contextlib.suppress(OSError):  # then they go with the parent cgroup
                await asyncio.to_thread(tree.remove_all, cgroup_prefix(child.process.pid))
        for numbers in self._budget_numbers:  # only now is its sandboxes' memory free
            numbers[child.index] = 0
        if not child.has_retired and not self._is_stopping:
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            failure = child.failure or SandbinError(f"an engine process ended {how}")
            if child.is_ready:
                _log.error("%s; another takes its place", failure)
            else:
                self._report(failure)
                await asyncio.sleep(_RETRY_S)
        self._reopen(child.index, not child.has_retired)

    def stop_growing(self) -> None:
        self._is_stopping = True
        if self._review_timer:
            self._review_timer.cancel()

    async def close(self) -> None:
        self.stop_growing()
        for child in self.children.values():
            child.channel.send("stop")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_S):
                while self.children:
                    await asyncio.sleep(0.005)
        for child in self.children.values():
            child.process.kill()
        while self.children or self._endings:
            await asyncio.sleep(0.005)
        for fd in self._budget_fds:
            os.close(fd)


def _reap(process: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(_EXIT_S)
    process.kill()
    return process.wait()
