"""A bounded queue with one lane per caller, served round-robin. It does no I/O."""

import bisect
import itertools
from collections import Counter, OrderedDict
from typing import Generic, TypeVar

from sandbin.service.refusal import Refusal

T = TypeVar("T")


def queue_full(waiting: int) -> Refusal:
    return Refusal("queue_full", f"the queue is full, with {waiting} runs waiting")


def lane_full(most: int) -> Refusal:
    return Refusal("key_limit", f"this key already has {most} runs waiting or running")


class _Lane:
    """One caller's waiting items, as their serial numbers in rising order."""

    __slots__ = ("counted", "ready")

    def __init__(self) -> None:
        self.ready: list[int] = []  # those that could start now
        self.counted: list[int] = []  # those that wait for their first slot


def _discard(serials: list[int], serial: int) -> bool:
    index = bisect.bisect_left(serials, serial)
    if found := index < len(serials) and serials[index] == serial:
        del serials[index]
    return found


class FairQueue(Generic[T]):
    """No method walks over the waiting items, so a long queue is as quick as a short one."""

    def __init__(self, max_concurrency: int, max_length: int, max_per_lane: int) -> None:
        self.max_concurrency = max_concurrency
        self.max_length = max_length
        self.max_per_lane = max_per_lane
        self.running = 0
        self.waiting = 0
        # Lanes with waiting items, the next to be served first.
        self._lanes: OrderedDict[str, _Lane] = OrderedDict()
        self._load: Counter[str] = Counter()
        self._serials = itertools.count()
        self._items: dict[int, T] = {}
        self._places: dict[T, tuple[str, int]] = {}  # each waiting item's lane and serial number

    @property
    def lanes(self) -> int:
        return len(self._load)

    @property
    def is_full(self) -> bool:
        return self.waiting >= self.max_length and self.running >= self.max_concurrency

    def check_room(
        self, lane: str, *, unlimited: bool = False, can_start: bool = True, count: int = 1
    ) -> None:
        free_slots = max(0, self.max_concurrency - self.running) if can_start else 0
        if count > free_slots + max(0, self.max_length - self.waiting):
            raise queue_full(self.waiting)
        if not unlimited and self._load[lane] >= self.max_per_lane:
            raise lane_full(self.max_per_lane)

    def add(self, lane: str, item: T) -> None:
        serial = self._append(lane, item)
        self._lanes[lane].counted.append(serial)
        self._load[lane] += 1
        self.waiting += 1

    def ask_again(self, lane: str, item: T) -> None:
        """Queues a started item for another slot, at the back of its lane.

        It does not count towards the queue's length.
        """
        self._append(lane, item)

    def _append(self, lane: str, item: T) -> int:
        if lane not in self._lanes:
            self._lanes[lane] = _Lane()
        self._lanes[lane].ready.append(serial := next(self._serials))
        self._items[serial] = item
        self._places[item] = lane, serial
        return serial

    def hold(self, item: T) -> None:
        """Lets others pass a waiting item until it is released. It keeps its place."""
        lane, serial = self._places[item]
        _discard(self._lanes[lane].ready, serial)

    def release(self, item: T) -> None:
        if item in self._places:
            lane, serial = self._places[item]
            bisect.insort(self._lanes[lane].ready, serial)

    def take_next(self) -> T | None:
        if self.running >= self.max_concurrency:
            return None
        for name, lane in self._lanes.items():
            if lane.ready:
                self._lanes.move_to_end(name)
                self._take_out(item := self._items[lane.ready[0]])
                self.running += 1
                return item
        return None

    def _take_out(self, item: T) -> None:
        name, serial = self._places.pop(item)
        del self._items[serial]
        lane = self._lanes[name]
        _discard(lane.ready, serial)
        self.waiting -= _discard(lane.counted, serial)
        if not (lane.ready or lane.counted):
            del self._lanes[name]

    def free_slot(self) -> None:
        self.running -= 1

    def remove(self, lane: str, item: T) -> None:
        """Removes a finished or waiting item. Its slots must be freed separately."""
        if item in self._places:
            self._take_out(item)
        self._load[lane] -= 1
        if not self._load[lane]:
            del self._load[lane]

    def position(self, item: T) -> int | None:
        """Returns how many items would start before this one, or None if it is not waiting.

        It looks once at each lane that has waiting items.
        """
        if item not in self._places:
            return None
        name, serial = self._places[item]
        own = self._lanes[name]
        rounds = bisect.bisect_left(own.counted, serial)
        is_new_lane = not rounds and name == next(reversed(self._lanes))
        if is_new_lane and len(self._items) == self.waiting:  # then each lane has one item ahead
            return len(self._lanes) - 1
        # The lanes before its own get one more turn than the others.
        total, turns = 0, rounds + 1
        for lane in self._lanes.values():
            if lane is own:
                turns = rounds
            total += min(len(lane.counted), turns)
        return total
