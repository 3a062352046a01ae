"""Keeps warm interpreters of the kinds that runs keep asking for.

A variant differs from its language's usual interpreter in what is fixed at start-up: its size, its
source file's name, or the modules that it has imported. Parked JVMs and Rubies are variants too,
since they are too large to keep on an idle host. A variant is started in the background, and only
serves once it has passed its test. No run ever waits for one.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from sandbin._native import Launch
from sandbin.engine.execution.probe import StartUp, probe
from sandbin.engine.host.budget import MemoryBudget
from sandbin.engine.sandbox.factory import SandboxFactory
from sandbin.engine.sandbox.pool import Pool
from sandbin.engine.sandbox.spawners import TemplateUnavailable
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

_MAX_VARIANTS = 12
_MAX_REMEMBERED = 1024
_WINDOW_S = 60  # a kind gets a variant when it is wanted twice within this time
_RETRY_S = 600  # for a kind that failed its tests, such as one whose package is not installed
_REPLACEABLE_S = 5  # how long a variant must have been idle to lose its place to another

_Key = tuple[Hashable, frozenset[str]]
MakeSpec = Callable[[], Awaitable[SandboxSpec]]
Test = Callable[[SandboxSpec], Awaitable[str | None]]  # says what is wrong, or returns None


def parking_limits(limits: Limits) -> Limits | None:
    """Returns the limits to start a large interpreter with, ahead of a run that has `limits`.

    Returns None if they are so low that what a parked one needs extra might decide the verdict.
    """
    usual = Limits()
    if limits.memory_bytes < usual.memory_bytes or limits.pids < usual.pids:
        return None
    if limits.cpu_percent < usual.cpu_percent:
        return None
    return usual._replace(
        memory_bytes=limits.memory_bytes,
        cpu_percent=limits.cpu_percent,
        stack_bytes=limits.stack_bytes,
        pids=limits.pids,
    )


class Variant(NamedTuple):
    spec: SandboxSpec
    start_up: StartUp | None  # for a template


class Variants:
    def __init__(
        self, factory: SandboxFactory, pool: Pool, budget: MemoryBudget, memory_bytes: int
    ) -> None:
        """`memory_bytes` bounds the templates together."""
        self._loop = asyncio.get_running_loop()
        self._factory = factory
        self._pool = pool
        self._budget = budget
        self._memory_bytes = memory_bytes
        self._ready: dict[_Key, Variant] = {}
        self._wanted_at: dict[Hashable, float] = {}  # the oldest first
        self._starting: asyncio.Task[None] | None = None  # one at a time, to spare the runs
        self._closed = False

    def find(self, kind: Hashable, imports: frozenset[str]) -> list[Variant]:
        """Returns the variants of this kind that have imported nothing beyond `imports`."""
        return [
            variant
            for (own_kind, own_imports), variant in self._ready.items()
            if own_imports <= imports and own_kind == kind
            if self._pool.idle_s(variant.spec) is not None
        ]

    def find_or_want(self, kind: Hashable, make: MakeSpec, test: Test) -> SandboxSpec | None:
        """Returns the spec of a variant that imports nothing, if it is ready."""
        if self._has(key := (kind, frozenset[str]())):
            return self._ready[key].spec
        self.want(*key, make, test)
        return None

    def want(
        self, kind: Hashable, imports: frozenset[str], make: MakeSpec, test: Test | None = None
    ) -> None:
        """Notes that a run would have used this variant, and starts it if that keeps happening.

        By default its test is the language's self-test.
        """
        key, now = (kind, imports), self._loop.time()
        if (last := self._wanted_at.get(key, now - _WINDOW_S)) > now:
            return  # it failed, or is starting
        self._remember(key, now)
        is_free = not self._closed and (not self._starting or self._starting.done())
        if now - last < _WINDOW_S and is_free and not self._has(key) and self._make_room(0):
            self._remember(key, now + _RETRY_S)
            self._starting = self._loop.create_task(self._start(key, make, test or self._self_test))

    def _has(self, key: _Key) -> bool:
        return key in self._ready and self._pool.idle_s(self._ready[key].spec) is not None

    def _remember(self, key: Hashable, at: float) -> None:
        self._wanted_at.pop(key, None)
        self._wanted_at[key] = at
        if len(self._wanted_at) > _MAX_REMEMBERED:
            del self._wanted_at[next(iter(self._wanted_at))]

    def _make_room(self, size: int) -> bool:
        """Drops idle variants until one more of `size` bytes fits. Returns whether it does."""
        self._ready = {key: it for key, it in self._ready.items() if self._has(key)}
        while size <= self._memory_bytes:
            held = sum(variant.spec.template_bytes for variant in self._ready.values())
            if len(self._ready) < _MAX_VARIANTS and held + size <= self._memory_bytes:
                return True
            idle = {key: self._pool.idle_s(it.spec) or 0 for key, it in self._ready.items()}
            if idle[idlest := max(idle, key=idle.__getitem__)] < _REPLACEABLE_S:
                break
            self._pool.discard(self._ready.pop(idlest).spec)
        return False

    @contextlib.asynccontextmanager
    async def _reserving(self, spec: SandboxSpec) -> AsyncIterator[None]:
        """Reserves memory for a trial's sandbox, so that it takes none that a run was promised."""
        await self._budget.reserve(spec.limits.memory_bytes)
        try:
            yield
        finally:
            self._budget.release(spec.limits.memory_bytes)

    async def _self_test(self, spec: SandboxSpec) -> str | None:
        async with self._reserving(spec):
            return await self._factory.difference(spec)

    async def _start(self, key: _Key, make: MakeSpec, test: Test) -> None:
        start_up = None
        try:
            spec = await make()
            if spec.launch is Launch.FORKED:
                async with self._reserving(spec):
                    start_up = await probe(self._factory.build, spec, spec.preload)
                if not start_up:
                    return
                if not self._make_room(start_up.memory_bytes):
                    self._remember(key, self._loop.time() + _WINDOW_S)
                    return
                spec = replace(spec, template_bytes=start_up.memory_bytes)
            if difference := await test(spec):
                self._pool.discard(spec)
                raise TemplateUnavailable(difference)
        except (Failure, TemplateUnavailable, OSError) as why:
            _log.warning("some runs will go on starting cold: %s", why)
            return
        self._ready[key] = Variant(spec, start_up)
        self._wanted_at.pop(key, None)
        self._pool.expect(spec, 2)

    async def settle(self) -> None:
        """Waits for the variant that is starting, if there is one."""
        if self._starting:
            await asyncio.wait([self._starting])

    async def close(self) -> None:
        self._closed = True
        if self._starting:
            self._starting.cancel()
        await self.settle()
