"""Makes each run wait until the memory that its limit allows is available."""

import asyncio
import time
from collections import deque

from sandbin._shared import SharedNumbers

_FIRST_POLL_S, _SLOWEST_POLL_S = 0.001, 0.016


class MemoryBudget:
    """Reserves memory for runs in arrival order, so that small runs cannot starve a large one."""

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self._free_bytes = total_bytes
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def reserve(self, size: int) -> None:
        """Waits for `size` bytes and reserves them. A size above the total takes it all."""
        size = min(size, self.total_bytes)
        if not self._waiting and size <= self._free_bytes:
            self._free_bytes -= size
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
        try:
            await turn
        except asyncio.CancelledError:
            self.release(0 if turn.cancelled() else size)
            raise

    def release(self, size: int) -> None:
        self._free_bytes += min(size, self.total_bytes)
        while self._waiting:
            wanted, turn = self._waiting[0]
            if not turn.cancelled():
                if wanted > self._free_bytes:
                    return
                self._free_bytes -= wanted
                turn.set_result(None)
            self._waiting.popleft()


class SharedBudget(MemoryBudget):
    """One budget for several processes. While memory is free, a reservation costs only a lock."""

    def __init__(self, total_bytes: int, reserved: SharedNumbers, waiting: SharedNumbers) -> None:
        """`waiting` has the time at which each process's oldest waiting run arrived, or 0."""
        super().__init__(total_bytes)
        self._reserved = reserved
        self._waiting_since = waiting
        self._turn = asyncio.Lock()

    async def reserve(self, size: int) -> None:
        size, arrived_ns, pause_s = min(size, self.total_bytes), time.monotonic_ns(), _FIRST_POLL_S
        async with self._turn:
            try:
                while not self._take(size, arrived_ns):
                    self._waiting_since.own = arrived_ns
                    await asyncio.sleep(pause_s)
                    pause_s = min(2 * pause_s, _SLOWEST_POLL_S)
            finally:
                self._waiting_since.own = 0

    def _take(self, size: int, arrived_ns: int) -> bool:
        if min(filter(None, self._waiting_since.all), default=arrived_ns) < arrived_ns:
            return False
        with self._reserved.try_lock() as is_locked:
            if fits := is_locked and self._reserved.total + size <= self.total_bytes:
                self._reserved.own += size
        return fits

    def release(self, size: int) -> None:
        self._reserved.own -= min(size, self.total_bytes)
