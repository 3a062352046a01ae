"""One bound on what all connections keep in memory: half-sent requests and unread answers."""

import asyncio
import time

_UNCOUNTED_BYTES = 65536  # the limit on connections bounds what is below this
_PROMPT_S = 2
_HARD_BOUND = 4  # times the usual one, for readers that keep up


class BufferBudget:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._held: dict[asyncio.Transport, int] = {}  # the longest-standing first
        self._last_read: dict[asyncio.Transport, float] = {}
        self._review: asyncio.TimerHandle | None = None

    def update(self, transport: asyncio.Transport, other_bytes: int = 0) -> None:
        """Past the bound, those that have held on longest are dropped; honest peers are quick."""
        size = other_bytes + transport.get_write_buffer_size()
        if size <= _UNCOUNTED_BYTES:
            self.forget(transport)
            return
        self._total_bytes += size - self._held.get(transport, 0)
        self._held[transport] = size
        if self._total_bytes > self._max_bytes:
            self._make_room()

    def note_progress(self, transport: asyncio.Transport) -> None:
        """Its peer has made room for another piece of a large answer."""
        if transport in self._held:
            self._held[transport] = self._held.pop(transport)
            self._last_read[transport] = time.monotonic()

    def _make_room(self) -> None:
        recent = time.monotonic() - _PROMPT_S
        for transport in list(self._held)[:-1]:
            is_prompt = self._last_read.get(transport, 0) > recent
            if self._total_bytes > self._max_bytes * (_HARD_BOUND if is_prompt else 1):
                self.forget(transport)
                transport.abort()
        # Those that were spared may never read again, and then nothing else would call this.
        if self._total_bytes > self._max_bytes and len(self._held) > 1 and not self._review:
            self._review = asyncio.get_running_loop().call_later(_PROMPT_S, self._look_again)

    def _look_again(self) -> None:
        self._review = None
        self._make_room()

    def forget(self, transport: asyncio.Transport) -> None:
        self._total_bytes -= self._held.pop(transport, 0)
        self._last_read.pop(transport, None)
