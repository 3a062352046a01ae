"""The host resources that an engine holds: a parent cgroup, user ids and a memory budget."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sandbin._errors import HostError
from sandbin._settings import EngineSettings
from sandbin._shared import SharedNumbers
from sandbin.engine.host.budget import MemoryBudget, SharedBudget
from sandbin.engine.host.cgroup_mounts import Hierarchy
from sandbin.engine.host.cgroup_tree import CgroupTree, memory_available
from sandbin.engine.host.delegation import take_cgroups
from sandbin.engine.host.uids import UidAllocator, is_root

_BUDGET_SHARE = 0.75  # the rest is for the supervisor, its templates and the kernel
RLIMIT_HINT = "# or accept weaker limits: --rlimit-only (SANDBIN_RLIMIT_ONLY=true)"


class HostShare(NamedTuple):
    """What an engine needs to share another process's parent cgroup and memory budget."""

    hierarchies: Sequence[Hierarchy]
    folders: Sequence[Path]
    budget_bytes: int
    reserved_fd: int  # this and the next are for `SharedBudget`
    waiting_fd: int
    processes: int  # the most that there can be
    process: int  # which one this is


def cgroup_prefix(pid: int) -> str:
    """Returns how the names of a process's sandboxes' cgroups begin."""
    return f"run-{pid}-"


def _find_cgroups(settings: EngineSettings, owns_process: bool) -> Sequence[Hierarchy]:
    try:
        return take_cgroups(settings.cgroup, owns_process=owns_process)
    except HostError as error:
        if not settings.rlimit_only:
            raise HostError(error.problem, f"{error.fix}\n{RLIMIT_HINT}") from None
        return []


class Host:
    """Acquires and releases an engine's host resources. Its methods block."""

    def __init__(
        self, settings: EngineSettings, *, owns_process: bool, share: HostShare | None = None
    ) -> None:
        self.uid_allocator = UidAllocator(settings.guest_uids) if is_root() else None
        self.cgroup_prefix = cgroup_prefix(os.getpid())
        self.sessions_cgroup = f"{self.cgroup_prefix}sessions"  # the parent of live sessions'
        self._share = share
        self.has_fixed_cores = bool(settings.case_cores)
        hierarchies = share.hierarchies if share else _find_cgroups(settings, owns_process)
        available = int(memory_available(hierarchies) * _BUDGET_SHARE)
        self.budget_bytes = (
            share.budget_bytes if share else settings.memory_budget_bytes or available
        )
        self._processes = share.processes if share else 1
        # Parked sandboxes take at most a quarter of the budget, and runs share the rest.
        self.pool_bytes = min(settings.pool_memory_bytes, self.budget_bytes // 4 // self._processes)
        self._has_pool = settings.pool_size > 0
        self.cgroups: CgroupTree | None = None
        if hierarchies:
            self.cgroups = CgroupTree(
                hierarchies, self.budget_bytes, share.folders if share else ()
            )

    def make_budget(self) -> MemoryBudget:
        total = self.budget_bytes - self._has_pool * self._processes * self.pool_bytes
        if not (share := self._share):
            return MemoryBudget(total)
        numbers = (SharedNumbers(fd, share.process) for fd in (share.reserved_fd, share.waiting_fd))
        return SharedBudget(total, *numbers)

    def close(self) -> None:
        if self.cgroups:
            self.cgroups.close()
        if self.uid_allocator:
            self.uid_allocator.close()
