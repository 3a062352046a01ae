"""A run's standard input: kept in order until the guest starts, then fed as it reads."""

import asyncio
import os
from collections import deque
from collections.abc import Callable

from sandbin._errors import BadRequest
from sandbin._units import MIB

HIGH_WATER_BYTES = 8 * MIB
MAX_UNREAD_BYTES = 24 * MIB  # for senders that each keep to the high-water mark, but are many


def too_much_unread() -> BadRequest:
    return BadRequest(f"the program would have over {MAX_UNREAD_BYTES} bytes of stdin unread")


class Stdin:
    def __init__(self) -> None:
        self.open = True
        self._pending = bytearray()
        self._recent_ids: deque[str] = deque(maxlen=64)
        self._fd = -1
        self._close_pipe: Callable[[], None] | None = None
        self._blocked = False
        self._senders: list[Callable[[], None]] = []

    @property
    def full(self) -> bool:
        """Senders wait while this holds."""
        return len(self._pending) > HIGH_WATER_BYTES

    def when_room(self, callback: Callable[[], None]) -> None:
        self._senders.append(callback)
        self._wake_senders()

    def stop_waiting(self, callback: Callable[[], None]) -> None:
        self._senders = [sender for sender in self._senders if sender != callback]

    def offer(self, data: bytes, input_id: str | None = None) -> None:
        """Writes for a sender that is one of any number. What it sends again is known by its id."""
        if input_id in self._recent_ids:
            return
        if self.full and len(self._pending) + len(data) > MAX_UNREAD_BYTES:
            raise too_much_unread()
        self.write(data)
        if input_id is not None:
            self._recent_ids.append(input_id)

    def write(self, data: bytes) -> None:
        """Input after the end, or for a program that stopped reading, goes nowhere."""
        if self.open and data:
            self._pending += data
            self._flush()

    def close(self) -> None:
        self.open = False
        self._flush()

    def attach(self, fd: int, close_pipe: Callable[[], None]) -> None:
        self._fd, self._close_pipe = fd, close_pipe
        self._flush()

    def detach(self) -> None:
        self._pending.clear()
        self.close()
        self._wake_senders()

    def _flush(self) -> None:
        if self._close_pipe is None:
            return
        try:
            if self._pending:
                del self._pending[: os.write(self._fd, self._pending)]
        except BlockingIOError:
            pass
        except OSError:  # a broken pipe, or a terminal that was hung up
            self.open = False
            self._pending.clear()
        if self._blocked != bool(self._pending):
            self._blocked = not self._blocked
            if self._blocked:
                asyncio.get_running_loop().add_writer(self._fd, self._flush)
            else:
                asyncio.get_running_loop().remove_writer(self._fd)
        if not self.open and not self._pending:
            self._close_pipe()
            self._close_pipe = None
        self._wake_senders()

    def _wake_senders(self) -> None:
        while self._senders and not self.full:
            self._senders.pop(0)()
