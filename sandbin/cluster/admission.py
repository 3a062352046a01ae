"""Sends a front end's submissions to Redis, many in one call when the cluster is busy."""

import asyncio
import time
from typing import Any

from sandbin.cluster.link import RedisLink

_HOLD_S = 0.02
_FRESH_S = 0.1  # an older position says nothing about the queue


class Admission:
    """Holds submissions back for a moment if they would only wait in the queue.

    They then share a call and a sync. It holds fewer than half as many as were last seen waiting,
    so that no worker runs out of work.
    """

    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._position = 0
        self._seen_at = 0.0

    def submit(self, terms: str, blobs: list[bytes], *, may_wait: bool) -> asyncio.Future[Any]:
        """Returns a future of the outcome, followed by its details."""
        is_fresh = time.monotonic() < self._seen_at + _FRESH_S
        enough = self._position // 2 if may_wait and is_fresh else 0
        return self._link.call_together("submit", (terms, *blobs), enough, _HOLD_S)

    def note_position(self, position: int | None) -> None:
        self._position, self._seen_at = position or 0, time.monotonic()
