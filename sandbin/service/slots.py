"""The queue slots that one run holds: the one that it starts in, and one for each case."""

import asyncio
from collections.abc import Callable
from typing import Protocol


class SlotQueue(Protocol):
    """A `FairQueue`, or a stand-in for one that is in another process."""

    def add(self, lane: str, item: "QueueSlots") -> None: ...
    def ask_again(self, lane: str, item: "QueueSlots") -> None: ...
    def free_slot(self) -> None: ...
    def remove(self, lane: str, item: "QueueSlots") -> None: ...


class QueueSlots:
    def __init__(self, queue: SlotQueue, lane: str, dispatch: Callable[[], None]) -> None:
        self._queue = queue
        self._lane = lane
        self._dispatch = dispatch
        self._holds_first = False
        self._asked: asyncio.Future[None] | None = None
        self.run_id = ""
        queue.add(lane, self)

    def grant(self) -> bool:
        """Gives the run the slot that the queue just allotted. Returns whether it is its first."""
        if self._asked is None:
            self._holds_first = True
        elif self._asked.cancelled():
            self._queue.free_slot()
        else:
            self._asked.set_result(None)
        return self._asked is None

    def release_first(self) -> None:
        if self._holds_first:
            self._holds_first = False
            self._queue.free_slot()

    async def take(self) -> None:
        asked = self._asked = asyncio.get_running_loop().create_future()
        self._queue.ask_again(self._lane, self)
        self._dispatch()
        try:
            await asked
        except asyncio.CancelledError:
            if not asked.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._queue.free_slot()
        self._dispatch()

    def leave(self) -> None:
        self.release_first()
        self._queue.remove(self._lane, self)
