"""Provides a sandbox for one execution: reserves memory, claims it, and disposes of it after."""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandbin.engine.host.budget import MemoryBudget
from sandbin.engine.sandbox.factory import Build
from sandbin.engine.sandbox.pool import Pool
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.limits import Limits

# Long enough for the reply to leave first, or for a compile's short run to end.
_TEARDOWN_DELAY_S = 0.003


class Launcher:
    def __init__(self, pool: Pool, budget: MemoryBudget, build: Build) -> None:
        self.build = build  # for sandbin's own programs, which need no pool
        self._loop = asyncio.get_running_loop()
        self._pool = pool
        self._budget = budget
        self._used: list[Sandbox] = []

    @asynccontextmanager
    async def sandbox(
        self, spec: SandboxSpec, limits: Limits, *, is_reserved: bool = False
    ) -> AsyncIterator[tuple[Sandbox, float]]:
        """Yields a sandbox, and the number of seconds spent waiting for memory."""
        asked, size = self._loop.time(), 0 if is_reserved else limits.memory_bytes
        if size:
            await self._budget.reserve(size)
        waited_s = self._loop.time() - asked
        release = functools.partial(self._budget.release, size)
        try:
            sandbox = await self._pool.claim(spec, limits)
        except BaseException:
            release()
            raise
        sandbox.on_gone.append(release)
        try:
            yield sandbox, waited_s
        finally:
            if sandbox.ended:
                if not self._used:
                    self._loop.call_later(_TEARDOWN_DELAY_S, self._tear_down)
                self._used.append(sandbox)
            else:
                sandbox.dispose()

    @asynccontextmanager
    async def reserve(self, size: int) -> AsyncIterator[None]:
        """Reserves memory for sandboxes that must run together. Apart, they could deadlock."""
        await self._budget.reserve(size)
        try:
            yield
        finally:
            self._budget.release(size)

    def expect(self, spec: SandboxSpec, count: int) -> None:
        self._pool.expect(spec, count)

    def discard(self, spec: SandboxSpec) -> None:
        """Destroys the parked sandboxes with this spec, and stops parking new ones."""
        self._pool.discard(spec)

    def _tear_down(self) -> None:
        used, self._used = self._used, []
        self._pool.refill()
        for sandbox in used:
            sandbox.dispose()
