"""Numbers that several processes share without messages, in memory that they all map."""

import contextlib
import mmap
import os
from collections.abc import Iterator

NUMBER_BYTES = 8


class SharedNumbers:
    """One number for each process. Each changes only its own, and can read them all."""

    def __init__(self, fd: int | None = None, index: int = 0) -> None:
        """`fd` is a file of zeros. Without one, there is one number, for a process alone."""
        self._fd = fd
        self._index = index
        memory = bytearray(NUMBER_BYTES) if fd is None else mmap.mmap(fd, 0)
        self.all = memoryview(memory).cast("q")

    @property
    def own(self) -> int:
        return self.all[self._index]

    @own.setter
    def own(self, value: int) -> None:
        self.all[self._index] = value

    @property
    def total(self) -> int:
        return sum(self.all)

    @contextlib.contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Yields whether this process got the lock. The kernel frees it if the process dies."""
        if self._fd is None:
            yield True
            return
        try:
            os.lockf(self._fd, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            yield False
            return
        try:
            yield True
        finally:
            os.lockf(self._fd, os.F_ULOCK, 0)
