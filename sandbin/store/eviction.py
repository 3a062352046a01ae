"""Chooses which permalinks to evict, so that a caller who saves many does not push out others'."""

import heapq
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

NO_OWNER = 0
_SHARE = 0.1  # a caller who uses less than this fraction of the cap is not singled out


class Stored(NamedTuple):
    created_at: float
    name: str
    size: int
    owner: int


def owner_number(caller: str) -> int:
    """Return a short hash of the caller. It is too short to identify an address."""
    return zlib.crc32(caller.encode(errors="replace")) % 65_535 + 1 if caller else NO_OWNER


def choose_evicted(stored: Iterable[Stored], goal_bytes: float) -> list[Stored]:
    """Return the permalinks to evict to bring the total size down to `goal_bytes`.

    First takes the oldest permalinks of the caller who uses the most space, as long as that caller
    has a large share. Then takes the oldest overall.
    """
    ordered, evicted = sorted(stored), []
    owned: defaultdict[int, deque[Stored]] = defaultdict(deque)
    used = Counter[int]()
    for each in ordered:
        owned[each.owner].append(each)
        used[each.owner] += each.size
    excess = used.total() - goal_bytes
    heaviest = [(-size, owner) for owner, size in used.items() if owner != NO_OWNER]
    heapq.heapify(heaviest)
    while excess > 0 and heaviest and -heaviest[0][0] > goal_bytes * _SHARE:
        less_size, owner = heaviest[0]
        if len(owned[owner]) == 1:  # a caller's newest permalink is only evicted by age
            heapq.heappop(heaviest)
            continue
        evicted.append(oldest := owned[owner].popleft())
        excess -= oldest.size
        heapq.heapreplace(heaviest, (less_size + oldest.size, owner))
    gone = set(evicted)
    for each in ordered:
        if excess > 0 and each not in gone:
            evicted.append(each)
            excess -= each.size
    return evicted
