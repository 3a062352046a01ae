"""Parks sandboxes ahead of requests. A shelf grows when found empty, and shrinks when idle."""

import asyncio
import contextlib
import functools
from collections import deque

from sandbin._units import MIB
from sandbin.engine.blueprint import Blueprint
from sandbin.engine.factory import Factory
from sandbin.engine.limits import Limits
from sandbin.engine.sandbox import Sandbox
from sandbin.engine.verdict import Failure

_MAX_SHELF = 32
_REVIEW_S = 5
# A refill competes with the run that caused it, so it waits for a short run to end.
_REFILL_DELAY_S = 0.01
_UNMEASURED_BYTES = 8 * MIB


class _Shelf:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.parked: deque[Sandbox] = deque()
        self.building: deque[asyncio.Task[Sandbox]] = deque()
        self.floor = 0
        self.target = 0
        self.fewest = 0  # parked at any moment since the last review
        self.bytes_each = _UNMEASURED_BYTES

    def __len__(self) -> int:
        return len(self.parked) + len(self.building)


class Pool:
    def __init__(self, factory: Factory, size: int, memory_bytes: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._factory = factory
        self._size = size
        self._memory_bytes = memory_bytes
        self._shelves: dict[Blueprint, _Shelf] = {}
        self._refill_timer: asyncio.TimerHandle | None = None
        self._review_timer: asyncio.TimerHandle | None = None

    def parked(self, blueprint: Blueprint) -> int:
        return len(self._shelf(blueprint).parked)

    async def stock(self, blueprint: Blueprint) -> None:
        """Keeps sandboxes of this kind parked from now on, and waits for the first of them."""
        shelf = self._shelf(blueprint)
        shelf.floor = self._size
        shelf.target = max(shelf.target, shelf.floor)
        self.refill()
        if shelf.building:
            await asyncio.wait(list(shelf.building))

    async def claim(self, blueprint: Blueprint, limits: Limits) -> Sandbox:
        shelf = self._shelf(blueprint)
        if self._size and self._refill_timer is None:
            self._refill_timer = self._loop.call_later(_REFILL_DELAY_S, self.refill)
        if not shelf.parked:
            self._grow(shelf)
            if shelf.building and _no_tighter(limits, blueprint.limits):
                with contextlib.suppress(Failure):  # its cause may have passed since it began
                    return await _take_over(shelf.building.popleft())
        elif _fits(shelf.parked[0], limits):
            sandbox = shelf.parked.popleft()
            shelf.fewest = min(shelf.fewest, len(shelf.parked))
            if sandbox.start_kind == "cold":
                sandbox.start_kind = "parked"
            return sandbox
        # A low CPU quota is the program's to live with, not the interpreter's start.
        warm_up = blueprint.limits._replace(memory_bytes=limits.memory_bytes, pids=limits.pids)
        return _as_cold(await self._factory.build(blueprint, warm_up))

    def refill(self) -> None:
        if self._refill_timer:
            self._refill_timer.cancel()
            self._refill_timer = None
        for shelf in self._shelves.values():
            while len(shelf) < shelf.target and shelf.bytes_each <= self._room_bytes():
                build = self._factory.build(shelf.blueprint, shelf.blueprint.limits)
                shelf.building.append(task := self._loop.create_task(build))
                task.add_done_callback(functools.partial(self._park, shelf))

    def _room_bytes(self) -> int:
        held = sum(len(shelf) * shelf.bytes_each for shelf in self._shelves.values())
        return self._memory_bytes - held

    def _shelf(self, blueprint: Blueprint) -> _Shelf:
        if blueprint not in self._shelves:
            self._shelves[blueprint] = _Shelf(blueprint)
        return self._shelves[blueprint]

    def _grow(self, shelf: _Shelf) -> None:
        if self._size:
            shelf.target = max(shelf.target, min(shelf.target + 1, _MAX_SHELF))
            shelf.fewest = 0
            self._review_later()

    def _park(self, shelf: _Shelf, task: asyncio.Task[Sandbox]) -> None:
        if task not in shelf.building:
            return  # a run took it over
        shelf.building.remove(task)
        try:
            sandbox = task.result()
        except Failure:
            return  # the next run meets the same failure, and reports it
        if sandbox.ended:
            sandbox.dispose()
            return
        if sandbox.cgroup:
            shelf.bytes_each = sandbox.cgroup.memory_bytes()
        sandbox.on_end = functools.partial(self._drop, shelf, sandbox)
        shelf.parked.append(sandbox)
        # Builds were started on the last measure, which this one may have just raised.
        while shelf.parked and self._room_bytes() < 0:
            shelf.parked.pop().dispose()

    def _drop(self, shelf: _Shelf, sandbox: Sandbox) -> None:
        if sandbox in shelf.parked:
            shelf.parked.remove(sandbox)
            sandbox.dispose()
            self._review_later()

    def _review_later(self) -> None:
        if self._review_timer is None:
            self._review_timer = self._loop.call_later(_REVIEW_S, self._review)

    def _review(self) -> None:
        """Gives up half of what each shelf did not need."""
        self._review_timer = None
        for shelf in self._shelves.values():
            spare = shelf.fewest if shelf.parked else shelf.target - 1
            floor = max(shelf.floor, min(shelf.target, 1))
            shelf.target = max(floor, shelf.target - (spare + 1) // 2)
            while len(shelf.parked) > shelf.target:
                shelf.parked.popleft().dispose()
            shelf.fewest = len(shelf.parked)
            if shelf.target > floor:
                self._review_later()
        self.refill()

    def close(self) -> None:
        self._size = 0
        for timer in (self._refill_timer, self._review_timer):
            if timer:
                timer.cancel()
        for blueprint in list(self._shelves):
            self.discard(blueprint)

    def discard(self, blueprint: Blueprint) -> None:
        if (shelf := self._shelves.pop(blueprint, None)) is not None:
            while shelf.building:
                _abandon(shelf.building.pop())
            while shelf.parked:
                shelf.parked.pop().dispose()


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
    """A sandbox that is on its way is never later than a new one."""
    try:
        return _as_cold(await build)
    except asyncio.CancelledError:
        _abandon(build)
        raise
