"""One sandbox's cgroup: which files carry its limits, and what its counters say."""

import contextlib
import os
from collections.abc import Sequence

from sandbin._native import CgroupFile
from sandbin._units import MIB
from sandbin.engine.host.cgroup_tree import CgroupTree
from sandbin.model.limits import Limits
from sandbin.model.verdict import Usage

# v1 keeps TCP and UDP buffers apart, and does not count them at all until they have a limit.
_V1_MEMORY_LIMITS = (
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    "memory.kmem.tcp.limit_in_bytes",
)
_V1_SOCKET_BYTES = "memory.kmem.tcp.usage_in_bytes"
_CPU_PERIOD_US = 100_000  # the kernel's default, so it is never written
_INIT = 1  # the sandbox's init is in the cgroup, and is not one of the guest's pids
# The kernel charges in batches, so the peak at an OOM kill can fall a little short of the limit.
_CHARGE_SLACK_BYTES = 2 * MIB


def _field(text: bytes, name: bytes) -> int:
    words = text.split()
    return int(words[words.index(name) + 1])


def _cpu_quota(tree: CgroupTree, percent: int | None) -> CgroupFile:
    v1 = tree.index["cpu"]
    unlimited = "-1" if v1 else "max"
    quota = unlimited if percent is None else str(percent * _CPU_PERIOD_US // 100)
    return CgroupFile(v1, "cpu.cfs_quota_us" if v1 else "cpu.max", quota)


def limit_files(tree: CgroupTree, limits: Limits) -> list[CgroupFile]:
    """Returns the cgroup files and values that set these limits, in the order for lowering them.

    In v1, the memory limit must never exceed the memory-and-swap limit, even between writes.
    """
    v1 = tree.index["memory"]
    memory = _V1_MEMORY_LIMITS if v1 else ["memory.max"]
    return [
        *(
            CgroupFile(v1, name, str(limits.memory_bytes))
            for name in memory
            if name in tree.memory_files
        ),
        CgroupFile(tree.index["pids"], "pids.max", str(limits.pids + _INIT)),
        _cpu_quota(tree, limits.cpu_percent),
    ]


def background_file(tree: CgroupTree) -> CgroupFile:
    """Returns the setting that gives a sandbox a lower CPU priority than all others."""
    v1 = tree.index["cpu"]
    return CgroupFile(v1, "cpu.shares", "10") if v1 else CgroupFile(v1, "cpu.weight", "1")


def counter_files(tree: CgroupTree) -> list[CgroupFile]:
    v1 = tree.index["memory"]
    if v1:
        memory = ["memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"]
    else:
        # Before Linux 5.19 the peak is the highest sample.
        peak = "memory.peak" if "memory.peak" in tree.memory_files else "memory.current"
        memory = ["memory.current", peak, "memory.events"]
    return [
        CgroupFile(0, "cpu.stat"),
        *(CgroupFile(v1, name) for name in memory),
        CgroupFile(tree.index["pids"], "pids.events"),
    ]


class Cgroup:
    def __init__(self, tree: CgroupTree, name: str, limits: Limits, counters: Sequence[int]):
        """Owns `counters`, which are the files of `counter_files`, opened."""
        self._tree = tree
        self._name = name
        self._limits = limits
        self._counters = counters
        self._cpu, self._memory, self._peak, self._memory_events, self._pid_events = counters
        self._sampled_peak = 0
        self._warm_up_us = self._cpu_us()  # which an earlier sandbox may have used

    def _open(self, hierarchy: int, name: str, flags: int) -> int:
        return os.open(f"{self._name}/{name}", flags, dir_fd=self._tree.fds[hierarchy])

    def _write(self, file: CgroupFile) -> None:
        fd = self._open(file.hierarchy, file.name, os.O_WRONLY)
        try:
            os.write(fd, file.value.encode())
        finally:
            os.close(fd)

    def _read_number(self, controller: str, name: str) -> int:
        fd = self._open(self._tree.index[controller], name, os.O_RDONLY)
        try:
            return int(os.read(fd, 32))
        finally:
            os.close(fd)

    def _guest_pids(self) -> int:
        return self._read_number("pids", "pids.current") - _INIT

    def sockets_pass_limit(self) -> bool:
        """Returns whether socket buffers exceed the memory limit.

        v1 lets each socket have one packet past the limit, and never kills for the total.
        """
        if _V1_SOCKET_BYTES not in self._tree.memory_files:
            return False
        with contextlib.suppress(OSError):
            held = self._read_number("memory", _V1_SOCKET_BYTES)
            return held > self._limits.memory_bytes + _CHARGE_SLACK_BYTES
        return False

    def fits(self, limits: Limits) -> bool:
        """Whether what is already running here is within `limits`."""
        lower_memory = limits.memory_bytes < self._limits.memory_bytes
        if lower_memory and self.memory_bytes() + _CHARGE_SLACK_BYTES > limits.memory_bytes:
            return False
        return limits.pids >= self._limits.pids or self._guest_pids() <= limits.pids

    def begin(self, limits: Limits) -> None:
        """Writes the limits that differ from the warm-up's, and starts counting CPU time."""
        if limits != self._limits:
            before = limit_files(self._tree, self._limits)
            changed = [file for file in limit_files(self._tree, limits) if file not in before]
            raising = limits.memory_bytes > self._limits.memory_bytes
            for file in reversed(changed) if raising else changed:
                self._write(file)
            self._limits = limits
        self._warm_up_us = self._cpu_us()

    def unthrottle(self) -> None:
        """Removes the CPU quota. Exiting takes CPU time, which a low quota spreads over seconds."""
        with contextlib.suppress(OSError):
            self._write(_cpu_quota(self._tree, None))

    def freeze(self, frozen: bool) -> None:
        self._write(CgroupFile(0, "cgroup.freeze", str(int(frozen))))

    def is_frozen(self) -> bool:
        fd = self._open(0, "cgroup.events", os.O_RDONLY)
        try:
            return bool(_field(os.read(fd, 128), b"frozen"))
        finally:
            os.close(fd)

    def _cpu_us(self) -> int:
        return _field(os.pread(self._cpu, 64, 0), b"usage_usec")

    def cpu_ms(self) -> float:
        return (self._cpu_us() - self._warm_up_us) / 1000

    def memory_bytes(self) -> int:
        used = int(os.pread(self._memory, 32, 0))
        self._sampled_peak = max(self._sampled_peak, used)
        return used

    def oom_kills(self) -> int:
        return _field(os.pread(self._memory_events, 512, 0), b"oom_kill")

    def usage(self) -> Usage:
        peak = max(self._sampled_peak, int(os.pread(self._peak, 32, 0)))
        oom_kills = self.oom_kills()
        pids_max_hits = _field(os.pread(self._pid_events, 128, 0), b"max")
        reached_limit = bool(oom_kills) and self._reached_memory_limit(peak)
        return Usage(self.cpu_ms(), peak, oom_kills, pids_max_hits, reached_limit)

    def _reached_memory_limit(self, peak: int) -> bool:
        if self._tree.index["memory"]:
            return peak + _CHARGE_SLACK_BYTES >= self._limits.memory_bytes
        return _field(os.pread(self._memory_events, 512, 0), b"oom") > 0

    def close(self) -> None:
        for fd in self._counters:
            os.close(fd)
