"""Shares the workspaces' part of the memory budget among commands and live sessions.

A command reserves its whole limit. Sessions are mostly idle, so together they reserve at most a
fixed share, which a cgroup around them enforces. Past that, they count by what they use.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from sandbin._errors import Conflict
from sandbin._units import format_bytes
from sandbin.engine.engine import Engine
from sandbin.engine.host.budget import MemoryBudget

_FULL = 0.9


class WorkspaceMemory:
    def __init__(self, engine: Engine, memory_bytes: int | None, command_bytes: int) -> None:
        """`command_bytes` is a command's usual limit, for which sessions leave room."""
        whole = engine.budget.total_bytes
        self.total_bytes = total = min(memory_bytes or whole // 2, whole)
        # Commands have their own budget, so that those waiting for memory do not block runs.
        self._budgets = MemoryBudget(total), engine.budget
        self._host = engine.host
        self.sessions_bytes = (
            total - min(command_bytes, total // 4) if self._host.cgroups else total
        )
        self._cap_bytes = self.sessions_bytes  # more only while one session's own limit is
        self._limits_bytes = 0  # of all sessions
        self._reserved_bytes = 0  # for them
        self._opening = asyncio.Lock()

    @property
    def commands_bytes(self) -> int:
        """What sessions leave for a command; or the total, if that is too little to use."""
        left = self.total_bytes - self._reserved_bytes
        return left if left >= self.total_bytes // 8 else self.total_bytes

    async def _reserve(self, size: int) -> None:
        await self._budgets[0].reserve(size)
        try:
            await self._budgets[1].reserve(size)
        except BaseException:
            self._budgets[0].release(size)
            raise

    def _release(self, size: int) -> None:
        for budget in self._budgets:
            budget.release(size)

    def _check_room(self, size: int, spare_bytes: int = 0) -> None:
        """Raises Conflict rather than wait for sessions, which may last a day."""
        if self._reserved_bytes + size > max(size, self.total_bytes - spare_bytes):
            held, needed, whole = map(format_bytes, (self._reserved_bytes, size, self.total_bytes))
            raise Conflict(
                f"this needs {needed}, and live sessions hold {held} of the {whole} in "
                "workspace_memory_bytes; end one, or lower limits.memoryBytes",
                "quota",
            )

    @contextlib.asynccontextmanager
    async def for_command(self, size: int) -> AsyncIterator[None]:
        self._check_room(size)
        await self._reserve(size)
        try:
            yield
        finally:
            self._release(size)

    @contextlib.asynccontextmanager
    async def for_session(self, size: int, spare_bytes: int) -> AsyncIterator[None]:
        """Without cgroups a session reserves its whole limit, and leaves `spare_bytes`."""
        self._limits_bytes += size
        try:
            async with self._opening:
                await self._admit(size, spare_bytes)
            yield
        finally:
            self._limits_bytes -= size
            if not self._limits_bytes:
                self._cap_bytes = self.sessions_bytes
            self._release(excess := max(0, self._reserved_bytes - self._limits_bytes))
            self._reserved_bytes -= excess

    async def _admit(self, size: int, spare_bytes: int) -> None:
        tree, group = self._host.cgroups, self._host.sessions_cgroup
        if not tree:
            self._check_room(size, spare_bytes)
            await self._reserve(size)
            self._reserved_bytes += size
            return
        cap = max(self._cap_bytes, size)
        if self._reserved_bytes and self._limits_bytes > cap:
            used = await asyncio.to_thread(tree.group_memory_bytes, group)
            if used > _FULL * cap:
                raise Conflict(
                    f"live sessions use {format_bytes(used)} of the {format_bytes(cap)} that they "
                    "may; end one, or raise workspace_memory_bytes",
                    "quota",
                )
        while (more := min(self._limits_bytes, cap) - self._reserved_bytes) > 0:
            await self._reserve(more)
            self._reserved_bytes += more
        await asyncio.to_thread(tree.limit_group, group, cap)  # only once it is reserved
        self._cap_bytes = cap
