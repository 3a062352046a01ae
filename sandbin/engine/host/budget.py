"""Makes each run wait until the memory that its limit allows is available."""

import asyncio
from collections import deque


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
