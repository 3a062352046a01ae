"""One bound on what all connections keep in memory: half-sent requests and unread answers."""

import asyncio

_UNCOUNTED_BYTES = 65536  # the limit on connections bounds what is below this


class Holdings:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._held: dict[asyncio.Transport, int] = {}  # the longest-standing first

    def update(self, transport: asyncio.Transport, received_bytes: int = 0) -> None:
        """Past the bound, those that have held on longest are dropped; honest peers are quick."""
        size = received_bytes + transport.get_write_buffer_size()
        if size <= _UNCOUNTED_BYTES:
            self.forget(transport)
            return
        self._total_bytes += size - self._held.get(transport, 0)
        self._held[transport] = size
        while self._total_bytes > self._max_bytes and len(self._held) > 1:
            self.forget(oldest := next(iter(self._held)))
            oldest.abort()

    def forget(self, transport: asyncio.Transport) -> None:
        self._total_bytes -= self._held.pop(transport, 0)
