"""Names sandboxes' cgroups, and removes them after use.

A name is used again, since the kernel would cache an entry for each new one. On a hybrid host a
sandbox has up to four cgroups. Only its memory cgroup still holds anything once its processes have
gone, so under load the others are kept for the next sandbox, which writes their limits anew.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence

from sandbin.engine.host.cgroup_tree import CgroupTree

_DELAY_S = 0.05  # cgroups go in batches, which share one trip to a thread
_KEPT_S = 0.5


class CgroupNames:
    def __init__(self, tree: CgroupTree | None, prefix: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._tree = tree
        self._new = (f"{prefix}{n}" for n in itertools.count())
        self._free: set[str] = set()
        self._kept: deque[tuple[float, str]] = deque()  # the oldest first
        self._to_keep: list[str] = []
        self._to_remove: list[str] = []
        self._remover: asyncio.Task[None] | None = None

    def take(self, *, may_be_kept: bool) -> str:
        if may_be_kept and self._kept:
            return self._kept.pop()[1]
        return self._free.pop() if self._free else next(self._new)

    def give_back(self, name: str, *, is_reusable: bool) -> None:
        """Takes the name of a cgroup whose processes have gone."""
        if self._tree:
            is_hybrid = self._tree.index["memory"] > 0
            (self._to_keep if is_reusable and is_hybrid else self._to_remove).append(name)
            if self._remover is None or self._remover.done():
                self._remover = self._loop.create_task(self._remove_in_batches(self._tree))

    async def _remove_in_batches(self, tree: CgroupTree) -> None:
        while self._to_keep or self._to_remove or self._kept:
            await asyncio.sleep(_DELAY_S)
            while self._kept and self._kept[0][0] < self._loop.time() - _KEPT_S:
                self._to_remove.append(self._kept.popleft()[1])
            kept, removed = self._to_keep, self._to_remove
            if not (kept or removed):
                continue
            self._to_keep, self._to_remove = [], []
            try:
                busy = await asyncio.to_thread(_remove, tree, kept, removed)
            except RuntimeError:  # the host allows no more threads
                busy = _remove(tree, kept, removed)
            self._to_remove += busy
            self._kept += ((self._loop.time(), name) for name in kept if name not in busy)
            self._free |= {*removed} - busy

    def close(self) -> None:
        if self._remover:
            self._remover.cancel()  # the host's own close removes the rest


def _remove(tree: CgroupTree, kept: Sequence[str], removed: Sequence[str]) -> set[str]:
    """Returns the names that are still busy."""
    return {*tree.remove(kept, only_memory=True), *tree.remove(removed)}
