"""The host resources that an engine holds: a parent cgroup, user ids and a memory budget."""

from sandbin._errors import HostError
from sandbin._settings import EngineSettings
from sandbin.engine.host.cgroup_tree import CgroupTree, memory_available
from sandbin.engine.host.delegation import take_cgroups
from sandbin.engine.host.uids import UidAllocator, is_root

_BUDGET_SHARE = 0.75  # the rest is for the supervisor, its templates and the kernel
RLIMIT_HINT = "# or accept weaker limits: --rlimit-only (SANDBIN_RLIMIT_ONLY=true)"


class Host:
    """Acquires and releases an engine's host resources. Its methods block."""

    def __init__(self, settings: EngineSettings, *, owns_process: bool) -> None:
        self.uid_allocator = UidAllocator(settings.guest_uids) if is_root() else None
        self.cgroups: CgroupTree | None = None
        try:
            hierarchies = take_cgroups(settings.cgroup, owns_process=owns_process)
        except HostError as error:
            if not settings.rlimit_only:
                raise HostError(error.problem, f"{error.fix}\n{RLIMIT_HINT}") from None
            hierarchies = []
        available = memory_available(hierarchies)
        self.budget_bytes = settings.memory_budget_bytes or int(available * _BUDGET_SHARE)
        if hierarchies:
            self.cgroups = CgroupTree(hierarchies, self.budget_bytes)

    def close(self) -> None:
        if self.cgroups:
            self.cgroups.close()
        if self.uid_allocator:
            self.uid_allocator.close()
