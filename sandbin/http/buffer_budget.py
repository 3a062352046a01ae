"""Limits the total memory that connections hold in partial requests and unread responses."""

import asyncio
import time

_UNCOUNTED_BYTES = 65536  # smaller buffers are bounded by the limit on connections
_RECENT_READ_S = 2
_HARD_BOUND = 4  # a multiple of max_bytes, for peers that are still reading


class BufferBudget:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._held: dict[asyncio.Transport, int] = {}  # oldest first
        self._last_read: dict[asyncio.Transport, float] = {}
        self._review: asyncio.TimerHandle | None = None

    def update(self, transport: asyncio.Transport, other_bytes: int = 0) -> None:
        """Records how much a connection buffers, and drops connections if the total is too high.

        Those that have held memory longest are dropped first, since well-behaved peers are quick.
        """
        size = other_bytes + transport.get_write_buffer_size()
        if size <= _UNCOUNTED_BYTES:
            self.forget(transport)
            return
        self._total_bytes += size - self._held.get(transport, 0)
        self._held[transport] = size
        if self._total_bytes > self._max_bytes:
            self._make_room()

    def note_progress(self, transport: asyncio.Transport) -> None:
        """Records that the peer has read another piece of a large response."""
        if transport in self._held:
            self._held[transport] = self._held.pop(transport)
            self._last_read[transport] = time.monotonic()

    def _make_room(self) -> None:
        recent = time.monotonic() - _RECENT_READ_S
        for transport in list(self._held)[:-1]:
            is_prompt = self._last_read.get(transport, 0) > recent
            if self._total_bytes > self._max_bytes * (_HARD_BOUND if is_prompt else 1):
                self.forget(transport)
                transport.abort()
        # Check again later: the spared peers may stop reading, and then nothing else calls this.
        if self._total_bytes > self._max_bytes and len(self._held) > 1 and not self._review:
            self._review = asyncio.get_running_loop().call_later(_RECENT_READ_S, self._look_again)

    def _look_again(self) -> None:
        self._review = None
        self._make_room()

    def forget(self, transport: asyncio.Transport) -> None:
        self._total_bytes -= self._held.pop(transport, 0)
        self._last_read.pop(transport, None)
