"""A deadline that moves with every request, without a new timer each time."""

import asyncio
from collections.abc import Callable


class Deadline:
    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_expiry = on_expiry
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def set(self, seconds: float) -> None:
        self._due = self._loop.time() + seconds
        if self._timer is None or self._due < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(self._due, self._check, self._due)

    def clear(self) -> None:
        self._due = None

    def close(self) -> None:
        self._due = None
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self, was_due: float) -> None:
        self._timer = None
        if self._due is not None and self._due > was_due:
            self._timer = self._loop.call_at(self._due, self._check, self._due)
        elif self._due is not None:
            self._due = None
            self._on_expiry()
