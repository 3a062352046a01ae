"""A run's standard input: kept in order until the guest starts, then fed as it reads."""

import asyncio
import os
from collections import deque
from collections.abc import Callable

from sandbin._errors import BadRequest
from sandbin._units import MIB

HIGH_WATER_BYTES = 8 * MIB
MAX_UNREAD_BYTES = 24 * MIB  # a hard cap, since many senders can each reach the high-water mark
_WRITTEN_INLINE_BYTES = MIB


def too_much_unread() -> BadRequest:
    return BadRequest(f"the program would have over {MAX_UNREAD_BYTES} bytes of stdin unread")


def _write_sealed(fd: int, data: bytes) -> None:
    from sandbin._native import seal_file  # not at import: a cluster's front end may lack it

    with open(fd, "wb") as file:
        file.write(data)
        file.flush()
        seal_file(fd)


class Stdin:
    def __init__(self, data: bytes = b"", *, closed: bool = False) -> None:
        """If `closed` is true, `data` is the whole input, and the guest gets it as a file."""
        self.open = not closed
        self._whole = data if closed else None
        self._pending = bytearray(b"" if closed else data)
        self._recent_ids: deque[str] = deque(maxlen=64)
        self._fd = -1
        self._close_pipe: Callable[[], None] | None = None
        self._blocked = False
        self._senders: list[Callable[[], None]] = []

    @property
    def full(self) -> bool:
        """Whether the buffer is past its high-water mark. Senders should wait while it is."""
        return len(self._pending) > HIGH_WATER_BYTES

    @property
    def ended(self) -> bool:
        """Whether it is closed, and all of it has been passed on."""
        return not self.open and not self._pending

    def when_room(self, callback: Callable[[], None]) -> None:
        self._senders.append(callback)
        self._wake_senders()

    def stop_waiting(self, callback: Callable[[], None]) -> None:
        self._senders = [sender for sender in self._senders if sender != callback]

    def offer(self, data: bytes, input_id: str | None = None) -> None:
        """Writes input from one of several senders. A recently seen `input_id` is ignored."""
        if input_id in self._recent_ids:
            return
        if self.full and len(self._pending) + len(data) > MAX_UNREAD_BYTES:
            raise too_much_unread()
        self.write(data)
        if input_id is not None:
            self._recent_ids.append(input_id)

    def write(self, data: bytes) -> None:
        """Queues input. It is dropped if stdin is closed or the program has stopped reading."""
        if self.open and data:
            self._pending += data
            self._flush()

    def close(self) -> None:
        self.open = False
        self._flush()

    async def fill(self, file: int) -> bool:
        """Writes whole input to a file in memory, seals that, and closes it.

        Returns whether the input was whole. If it was not, the file is only closed.
        """
        data, self._whole = self._whole, None
        if data is None:
            os.close(file)
        elif len(data) <= _WRITTEN_INLINE_BYTES:
            _write_sealed(file, data)
        else:  # shielded, because the thread is what closes the file
            loop = asyncio.get_running_loop()
            await asyncio.shield(loop.run_in_executor(None, _write_sealed, file, data))
        return data is not None

    def attach(self, fd: int, close_pipe: Callable[[], None]) -> None:
        """Sends the input to this pipe from now on, unless `fill` has written it to a file."""
        if self._whole:
            self._pending += self._whole
        self._whole = None
        self._fd, self._close_pipe = fd, close_pipe
        self._flush()

    def detach(self) -> None:
        self._whole = None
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
