"""Keeps sandboxes built ahead of requests ("parked"), in one bucket for each spec.

A bucket grows when a run finds it empty, and shrinks when it is idle. One that was not stocked goes
altogether after a minute with no run.
"""

import asyncio
import contextlib
import functools
from collections import deque

from sandbin._units import MIB
from sandbin.engine.sandbox.factory import SandboxFactory
from sandbin.engine.sandbox.rootfs import Root
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_MAX_BUCKET = 32
_REVIEW_S = 5
_IDLE_S = 60
# A refill competes with the run that caused it, so it waits for a short run to end.
_REFILL_DELAY_S = 0.01
_UNMEASURED_BYTES = 8 * MIB


class _Bucket:
    def __init__(self, spec: SandboxSpec, now: float) -> None:
        self.spec = spec
        self.used_at = now
        self.parked: deque[Sandbox] = deque()
        self.building: deque[asyncio.Task[Sandbox]] = deque()
        self.floor = 0
        self.target = 0
        self.fewest = 0  # the fewest parked at any moment since the last review
        self.bytes_each = spec.expected_bytes or _UNMEASURED_BYTES

    def __len__(self) -> int:
        return len(self.parked) + len(self.building)


class Pool:
    def __init__(self, factory: SandboxFactory, size: int, memory_bytes: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._factory = factory
        self._size = size
        self._memory_bytes = memory_bytes
        self._buckets: dict[SandboxSpec, _Bucket] = {}
        self._refill_timer: asyncio.TimerHandle | None = None
        self._review_timer: asyncio.TimerHandle | None = None

    def parked(self, spec: SandboxSpec) -> int:
        return len(self._buckets[spec].parked) if spec in self._buckets else 0

    def idle_s(self, spec: SandboxSpec) -> float | None:
        """Returns how long ago a run last wanted this kind, or None if the pool keeps none."""
        return self._loop.time() - self._buckets[spec].used_at if spec in self._buckets else None

    def expect(self, spec: SandboxSpec, count: int) -> None:
        """Starts parking sandboxes for `count` runs that are about to come."""
        if self._size:
            bucket = self._bucket(spec)
            bucket.target, bucket.used_at = max(bucket.target, count), self._loop.time()
            self._review_later()
            self.refill()

    async def stock(self, spec: SandboxSpec) -> None:
        """Keeps sandboxes of this kind parked from now on, and waits for the first of them."""
        bucket = self._bucket(spec)
        bucket.floor = self._size
        bucket.target = max(bucket.target, bucket.floor)
        self.refill()
        if bucket.building:
            await asyncio.wait(list(bucket.building))

    async def claim(self, spec: SandboxSpec, limits: Limits) -> Sandbox:
        bucket = self._bucket(spec)
        bucket.used_at = self._loop.time()
        if self._size and self._refill_timer is None:
            self._refill_timer = self._loop.call_later(_REFILL_DELAY_S, self.refill)
        if not bucket.parked:
            self._grow(bucket)
            if bucket.building and _no_tighter(limits, spec.limits):
                with contextlib.suppress(Failure):  # its cause may have passed since it began
                    return await _take_over(bucket.building.popleft())
        elif _fits(bucket.parked[0], limits):
            sandbox = bucket.parked.popleft()
            bucket.fewest = min(bucket.fewest, len(bucket.parked))
            if sandbox.start_kind == "cold":
                sandbox.start_kind = "parked"
            return sandbox
        # Warm up with the spec's CPU quota. The run's own quota applies only to its program.
        warm_up = spec.limits._replace(memory_bytes=limits.memory_bytes, pids=limits.pids)
        return _as_cold(await self._factory.build(spec, warm_up))

    def refill(self) -> None:
        if self._refill_timer:
            self._refill_timer.cancel()
            self._refill_timer = None
        for bucket in self._buckets.values():
            while len(bucket) < bucket.target and bucket.bytes_each <= self._room_bytes():
                build = self._factory.build(bucket.spec, bucket.spec.limits)
                bucket.building.append(task := self._loop.create_task(build))
                task.add_done_callback(functools.partial(self._park, bucket))

    def _room_bytes(self) -> int:
        room = self._memory_bytes
        for it in self._buckets.values():
            room -= (len(it.parked) + len(it.building)) * it.bytes_each + it.spec.template_bytes
        return room

    def _bucket(self, spec: SandboxSpec) -> _Bucket:
        if spec not in self._buckets:
            self._buckets[spec] = _Bucket(spec, self._loop.time())
        return self._buckets[spec]

    def _grow(self, bucket: _Bucket) -> None:
        if self._size:
            most = _MAX_BUCKET
            if bucket.spec.expected_bytes:  # a large kind must leave room for the others
                most = max(1, min(most, self._memory_bytes // 2 // bucket.bytes_each))
            bucket.target = max(bucket.target, min(bucket.target + 1, most))
            bucket.fewest = 0
            self._review_later()

    def _park(self, bucket: _Bucket, task: asyncio.Task[Sandbox]) -> None:
        if task not in bucket.building:
            return  # a run took it over
        bucket.building.remove(task)
        try:
            sandbox = task.result()
        except Failure:
            return  # the next run meets the same failure, and reports it
        if sandbox.ended:
            sandbox.dispose()
            return
        if sandbox.cgroup:
            bucket.bytes_each = sandbox.cgroup.memory_bytes()
        sandbox.on_end = functools.partial(self._drop, bucket, sandbox)
        bucket.parked.append(sandbox)
        # Builds were started using the previous size estimate, which may just have grown.
        while bucket.parked and self._room_bytes() < 0:
            bucket.parked.pop().dispose()

    def _drop(self, bucket: _Bucket, sandbox: Sandbox) -> None:
        if sandbox in bucket.parked:
            bucket.parked.remove(sandbox)
            sandbox.dispose()
            self._review_later()

    def _review_later(self) -> None:
        if self._review_timer is None:
            self._review_timer = self._loop.call_later(_REVIEW_S, self._review)

    def _review(self) -> None:
        """Shrinks each bucket by half the sandboxes that it did not need since the last review."""
        self._review_timer = None
        for bucket in list(self._buckets.values()):
            if not bucket.floor and self._loop.time() > bucket.used_at + _IDLE_S:
                self.discard(bucket.spec)
                continue
            spare = bucket.fewest if bucket.parked else bucket.target - 1
            floor = max(bucket.floor, min(bucket.target, 1))
            bucket.target = max(floor, bucket.target - (spare + 1) // 2)
            while len(bucket.parked) > bucket.target:
                bucket.parked.popleft().dispose()
            bucket.fewest = len(bucket.parked)
            if bucket.target > bucket.floor:
                self._review_later()
        self.refill()

    def close(self) -> None:
        self._size = 0
        for timer in (self._refill_timer, self._review_timer):
            if timer:
                timer.cancel()
        for spec in list(self._buckets):
            self.discard(spec)

    def specs_on(self, root: Root) -> list[SandboxSpec]:
        return [spec for spec in self._buckets if spec.root is root]

    def discard(self, spec: SandboxSpec) -> None:
        if (bucket := self._buckets.pop(spec, None)) is not None:
            while bucket.building:
                _abandon(bucket.building.pop())
            while bucket.parked:
                bucket.parked.pop().dispose()
        if spec.template_bytes:
            self._factory.stop_template(spec)


def _no_tighter(limits: Limits, parked_with: Limits) -> bool:
    return limits.memory_bytes >= parked_with.memory_bytes and limits.pids >= parked_with.pids


def _fits(sandbox: Sandbox, limits: Limits) -> bool:
    try:
        return sandbox.cgroup is None or sandbox.cgroup.fits(limits)
    except OSError:
        return False


def _as_cold(sandbox: Sandbox) -> Sandbox:
    sandbox.start_kind = "cold"
    return sandbox


def _abandon(build: asyncio.Task[Sandbox]) -> None:
    def dispose(_: object) -> None:
        if not build.cancelled() and not build.exception():
            build.result().dispose()

    build.cancel()
    build.add_done_callback(dispose)


async def _take_over(build: asyncio.Task[Sandbox]) -> Sandbox:
    """Waits for a build that is in progress, which is never slower than starting a new one."""
    try:
        return _as_cold(await build)
    except asyncio.CancelledError:
        _abandon(build)
        raise
