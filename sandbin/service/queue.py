"""A bounded queue with one lane per caller, served round-robin. It does no I/O."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

from sandbin.service.refusal import Refusal

T = TypeVar("T")


def queue_full(waiting: int) -> Refusal:
    return Refusal("queue_full", f"the queue is full, with {waiting} runs waiting")


def lane_full(most: int) -> Refusal:
    return Refusal("key_limit", f"this key already has {most} runs waiting or running")


class FairQueue(Generic[T]):
    def __init__(self, max_concurrency: int, max_length: int, max_per_lane: int) -> None:
        self.max_concurrency = max_concurrency
        self.max_length = max_length
        self.max_per_lane = max_per_lane
        self.running = 0
        self.waiting = 0
        # Lanes with waiting items, the next to be served first.
        self._lanes: dict[str, list[T]] = {}
        self._load: Counter[str] = Counter()
        self._returning: set[T] = set()  # already started, and waiting for another slot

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
        self._lanes.setdefault(lane, []).append(item)
        self._load[lane] += 1
        self.waiting += 1

    def take_next(self, can_start: Callable[[T], bool] = lambda _: True) -> T | None:
        if self.running >= self.max_concurrency:
            return None
        for lane, items in self._lanes.items():
            for item in filter(can_start, items):
                items.remove(item)
                del self._lanes[lane]
                if items:
                    self._lanes[lane] = items
                self.waiting -= item not in self._returning
                self._returning.discard(item)
                self.running += 1
                return item
        return None

    def ask_again(self, lane: str, item: T) -> None:
        """Queues a started item for another slot, at the back of its lane.

        It does not count towards the queue's length.
        """
        self._lanes.setdefault(lane, []).append(item)
        self._returning.add(item)

    def free_slot(self) -> None:
        self.running -= 1

    def remove(self, lane: str, item: T) -> None:
        """Removes a finished or waiting item. Its slots must be freed separately."""
        if item in self._lanes.get(lane, ()):
            self._lanes[lane].remove(item)
            if not self._lanes[lane]:
                del self._lanes[lane]
            self.waiting -= item not in self._returning
            self._returning.discard(item)
        self._load[lane] -= 1
        if not self._load[lane]:
            del self._load[lane]

    def order(self) -> list[T]:
        """Returns the waiting items in the order in which they would start if no more arrived."""
        rounds = itertools.zip_longest(*self._lanes.values())
        return [
            item
            for turn in rounds
            for item in turn
            if item is not None and item not in self._returning
        ]
