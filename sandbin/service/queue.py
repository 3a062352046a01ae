"""A bounded queue in which lanes take turns. No I/O: it only says who goes next."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

from sandbin.service.refusal import Refusal

T = TypeVar("T")


class FairQueue(Generic[T]):
    def __init__(self, max_concurrency: int, max_length: int, max_per_lane: int) -> None:
        self.max_concurrency = max_concurrency
        self.max_length = max_length
        self.max_per_lane = max_per_lane
        self.running = 0
        self.waiting = 0
        self._lanes: dict[str, list[T]] = {}  # those with something waiting, next turn first
        self._load: Counter[str] = Counter()

    @property
    def lanes(self) -> int:
        return len(self._load)

    @property
    def is_full(self) -> bool:
        return self.waiting >= self.max_length and self.running >= self.max_concurrency

    def check_room(self, lane: str, *, unlimited: bool = False, can_start: bool = True) -> None:
        if self.is_full or (not can_start and self.waiting >= self.max_length):
            raise Refusal("queue_full", f"the queue is full, with {self.waiting} runs waiting")
        if not unlimited and self._load[lane] >= self.max_per_lane:
            raise Refusal(
                "key_limit", f"this key already has {self.max_per_lane} runs waiting or running"
            )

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
                self.waiting -= 1
                self.running += 1
                return item
        return None

    def remove(self, lane: str, item: T) -> None:
        """For an item that has finished, or that leaves while it waits."""
        if item in self._lanes.get(lane, ()):
            self._lanes[lane].remove(item)
            if not self._lanes[lane]:
                del self._lanes[lane]
            self.waiting -= 1
        else:
            self.running -= 1
        self._load[lane] -= 1
        if not self._load[lane]:
            del self._load[lane]

    def order(self) -> list[T]:
        """The waiting, as they would start if no one else came."""
        rounds = itertools.zip_longest(*self._lanes.values())
        return [item for turn in rounds for item in turn if item is not None]
