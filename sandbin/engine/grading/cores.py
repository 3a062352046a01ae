"""Gives each case a core of its own, out of the setting `case_cores`."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from sandbin.model.verdict import Failure

_POLL_S = 0.001


def keep_off(cores: Sequence[int]) -> None:
    """Moves this thread to the other cores, if there are any. What it starts later follows it."""
    if cores and (others := os.sched_getaffinity(0) - {*cores}):
        os.sched_setaffinity(0, others)


class Cores:
    """A core is taken by locking its file, so that all of a server's processes take turns."""

    def __init__(self, numbers: Sequence[int], folder: Path) -> None:
        self._numbers = numbers
        self._folder = folder
        self._free: dict[int, int] | None = None  # each core that is not taken here, and its file
        self._turn = asyncio.Lock()

    def _open(self) -> dict[int, int]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            return {n: os.open(self._folder / str(n), os.O_CREAT, 0o600) for n in self._numbers}
        except OSError as error:
            raise Failure("setup_failed", f"lock a core in cache_dir: {error}") from None

    def _lock_one(self, free: dict[int, int]) -> int | None:
        for number, fd in free.items():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return number
        return None

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[int]:
        async with self._turn:
            if self._free is None:
                self._free = await asyncio.to_thread(self._open)
            while (number := self._lock_one(self._free)) is None:
                await asyncio.sleep(_POLL_S)
        fd = self._free.pop(number)
        try:
            yield number
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)
            self._free[number] = fd

    def close(self) -> None:
        while self._free:
            os.close(self._free.popitem()[1])
