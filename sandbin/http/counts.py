"""Counts a server's connections against its limits. No I/O."""

from collections import Counter

from sandbin.http.messages import HttpError


class ConnectionCounts:
    def __init__(self, most: int, most_per_address: int) -> None:
        self._most = most
        self._most_per_address = most_per_address
        self._total = 0
        self._per_address: Counter[str | None] = Counter()

    def add(self, address: str | None) -> None:
        """Counts a new connection, or raises HttpError. A proxy's has no address."""
        if self._total >= self._most:
            raise HttpError(503, "this server has all the connections that it allows")
        if address and self._per_address[address] >= self._most_per_address:
            raise HttpError(429, "this address has all the connections that it is allowed")
        self._total += 1
        self._per_address[address] += 1

    def remove(self, address: str | None) -> None:
        self._total -= 1
        self._per_address[address] -= 1
        if not self._per_address[address]:
            del self._per_address[address]
