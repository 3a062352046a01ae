"""Keeps warm interpreters of the kinds that runs keep asking for.

A variant differs from its language's usual interpreter in what is fixed at start-up: its size, its
source file's name, or the modules that it has imported. It is started in the background, and only
serves once it has passed the self-test. No run ever waits for one.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from sandbin._native import Launch
from sandbin.engine.execution.probe import StartUp, probe
from sandbin.engine.sandbox.factory import SandboxFactory
from sandbin.engine.sandbox.pool import Pool
from sandbin.engine.sandbox.spawners import TemplateUnavailable
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

_MAX_VARIANTS = 12
_MAX_REMEMBERED = 1024
_WINDOW_S = 60  # a kind gets a variant when it is wanted twice within this time
_RETRY_S = 600  # for a kind that failed its tests, such as one whose package is not installed
_REPLACEABLE_S = 5  # how long a variant must have been idle to lose its place to another


class Variant(NamedTuple):
    spec: SandboxSpec
    start_up: StartUp | None  # for a template


class Variants:
    def __init__(self, factory: SandboxFactory, pool: Pool, memory_bytes: int) -> None:
        """`memory_bytes` bounds the templates together."""
        self._loop = asyncio.get_running_loop()
        self._factory = factory
        self._pool = pool
        self._memory_bytes = memory_bytes
        self._ready: dict[tuple[Hashable, frozenset[str]], Variant] = {}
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

    def want(
        self, kind: Hashable, imports: frozenset[str], make: Callable[[], SandboxSpec]
    ) -> None:
        """Notes that a run would have used this variant, and starts it if that keeps happening."""
        key, now = (kind, imports), self._loop.time()
        if (last := self._wanted_at.get(key, now - _WINDOW_S)) > now:
            return  # it failed, or is starting
        self._remember(key, now)
        is_free = not self._closed and (not self._starting or self._starting.done())
        if now - last < _WINDOW_S and is_free and not self._has(key) and self._make_room(0):
            self._remember(key, now + _RETRY_S)
            self._starting = self._loop.create_task(self._start(key, make()))

    def _has(self, key: tuple[Hashable, frozenset[str]]) -> bool:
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

    async def _start(self, key: tuple[Hashable, frozenset[str]], spec: SandboxSpec) -> None:
        start_up = None
        try:
            if spec.launch is Launch.FORKED:
                if not (start_up := await probe(self._factory.build, spec, spec.preload)):
                    return
                if not self._make_room(start_up.memory_bytes):
                    self._remember(key, self._loop.time() + _WINDOW_S)
                    return
                spec = replace(spec, template_bytes=start_up.memory_bytes)
            if difference := await self._factory.difference(spec):
                raise TemplateUnavailable(difference)
        except (Failure, TemplateUnavailable) as why:
            _log.debug("%s got no warm variant: %s", spec.argv[0], why)
            return
        self._ready[key] = Variant(spec, start_up)
        self._wanted_at.pop(key, None)
        self._pool.expect(spec, 2)

    async def close(self) -> None:
        self._closed = True
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
