"""Creates and locks the parent cgroup of an engine's sandboxes, and removes dead engines' ones."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from sandbin._errors import HostError
from sandbin._forks import close_on_fork, no_fork
from sandbin._native import remove_cgroups
from sandbin.engine.host.cgroup_mounts import Hierarchy
from sandbin.engine.host.delegation import give_back

_NAME = re.compile(r"sandbin-[0-9a-f]{12}")
_REMOVAL_TIMEOUT_S = 3


def _lock(folder: Path) -> int:
    """Locks a cgroup folder to show that its owner is alive, and returns the descriptor.

    The kernel releases the lock however the owner dies.
    """
    with no_fork:
        fd = close_on_fork(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        folder.stat()  # another engine may have removed it just before the lock
    except OSError:
        os.close(fd)
        raise
    return fd


def _remove_children(parents: Sequence[int], busy: list[str]) -> None:
    deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
    while (busy := remove_cgroups(parents, busy)) and time.monotonic() < deadline:
        time.sleep(0.002)


def _below(folder: Path, prefix: str = "") -> list[str]:
    """Lists the cgroups whose paths from `folder` start with `prefix`, children before parents."""
    paths = (os.path.relpath(path, folder) for path, _, _ in os.walk(folder, topdown=False))
    return [path for path in paths if path != "." and path.startswith(prefix)]


def _remove(folder: Path, fd: int) -> None:
    _remove_children([fd], _below(folder))
    folder.rmdir()


def _sweep(parent: Path) -> None:
    for folder in parent.iterdir():
        if _NAME.fullmatch(folder.name):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, fd := _lock(folder))
                _remove(folder, fd)


def memory_available(hierarchies: Sequence[Hierarchy]) -> int:
    """Returns the host's memory in bytes, or the limit of an enclosing cgroup if that is lower."""
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    for tree in hierarchies:
        for folder in (tree.folder, *tree.folder.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with contextlib.suppress(OSError, ValueError):
                    available = min(available, int((folder / name).read_text()))
    return available


class CgroupTree:
    """The parent cgroup of one engine's sandboxes, in every hierarchy. Its methods block."""

    def __init__(
        self, hierarchies: Sequence[Hierarchy], budget_bytes: int, borrowed: Sequence[Path] = ()
    ) -> None:
        """With `borrowed`, it uses those folders of another process's tree, and leaves them."""
        self.hierarchies = hierarchies
        self.index = {name: n for n, tree in enumerate(hierarchies) for name in tree.controllers}
        self.folders: list[Path] = []
        self.fds: list[int] = []  # separate from the locks, so that no spawner holds one
        self._locks: list[int] = []
        self._borrowed = borrowed
        try:
            if borrowed:
                self.fds = [os.open(folder, os.O_PATH) for folder in borrowed]
                self.memory_files = frozenset(os.listdir(borrowed[self.index["memory"]]))
                return
            for tree in hierarchies:
                _sweep(tree.folder)
            self._make()
            self._configure(budget_bytes)
        except OSError as error:
            self.close()
            raise HostError(f"sandbin cannot set up its cgroup: {error}") from None
        except HostError:
            self.close()
            raise

    def _make(self) -> None:
        name = f"sandbin-{os.urandom(6).hex()}"
        for tree in self.hierarchies:
            folder = tree.folder / name
            while len(self._locks) == len(self.folders):
                folder.mkdir(0o700, exist_ok=True)
                with contextlib.suppress(BlockingIOError, FileNotFoundError):
                    self._locks.append(_lock(folder))
            self.folders.append(folder)
            self.fds.append(os.open(folder, os.O_PATH))

    def _configure(self, budget_bytes: int) -> None:
        if controllers := self.hierarchies[0].controllers:
            enable = " ".join(f"+{name}" for name in controllers)
            (self.folders[0] / "cgroup.subtree_control").write_text(enable)
        memory = self.folders[self.index["memory"]]
        self.memory_files = frozenset(os.listdir(memory))
        if self.index["memory"] == 0:
            (memory / "memory.max").write_text(str(budget_bytes))
            swap_file, no_swap = "memory.swap.max", "0"
        else:
            (memory / "memory.limit_in_bytes").write_text(str(budget_bytes))
            if (sockets := memory / "memory.kmem.tcp.limit_in_bytes").exists():
                sockets.write_text(str(budget_bytes))
            (memory / "memory.swappiness").write_text("0")
            swap_file, no_swap = "memory.memsw.limit_in_bytes", str(budget_bytes)
        if swap_file in self.memory_files:
            (memory / swap_file).write_text(no_swap)
        elif re.search(r"(?m)^SwapTotal:\s*[1-9]", Path("/proc/meminfo").read_text()):
            raise HostError(
                "this host has swap that cgroups do not count, so guests could pass their limit",
                "sudo swapoff -a  # or boot with swapaccount=1",
            )

    def limit_group(self, name: str, memory_bytes: int) -> None:
        """Makes or changes a child cgroup whose own children share `memory_bytes`."""
        folders = [folder / name for folder in self._borrowed or self.folders]
        for folder in folders:
            folder.mkdir(0o700, exist_ok=True)
        if controllers := self.hierarchies[0].controllers:
            enable = " ".join(f"+{name}" for name in controllers)
            (folders[0] / "cgroup.subtree_control").write_text(enable)
        # The parent's limit on swap applies here too.
        file = "memory.limit_in_bytes" if self.index["memory"] else "memory.max"
        (folders[self.index["memory"]] / file).write_text(str(memory_bytes))

    def group_memory_bytes(self, name: str) -> int:
        """Returns what a child cgroup uses, apart from cached files, which the kernel can drop."""
        v1 = self.index["memory"]
        folder = (self._borrowed or self.folders)[v1] / name
        used = int((folder / ("memory.usage_in_bytes" if v1 else "memory.current")).read_text())
        cached = rf"(?m)^{'total_' if v1 else ''}(?:in)?active_file (\d+)"
        return used - sum(map(int, re.findall(cached, (folder / "memory.stat").read_text())))

    def remove(self, names: Sequence[str], *, only_memory: bool = False) -> list[str]:
        """Removes the named child cgroups, and returns those that are still busy."""
        return remove_cgroups([self.fds[self.index["memory"]]] if only_memory else self.fds, names)

    def remove_all(self, prefix: str) -> None:
        """Removes the child cgroups whose names have this prefix, as their processes end."""
        names = {name for folder in self.folders for name in _below(folder, prefix)}
        _remove_children(self.fds, list(names))

    def close(self) -> None:
        for folder, lock in zip(self.folders, self._locks, strict=True):
            with contextlib.suppress(OSError):  # the next engine to start removes it
                _remove(folder, lock)
        for fd in self._locks + self.fds:
            os.close(fd)
        self.folders, self._locks, self.fds = [], [], []
        if not self._borrowed:
            give_back(self.hierarchies[0])
