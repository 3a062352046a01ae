"""Keeps stored problems' large tests as files on this machine. Every method blocks.

A file is checked against its hash once, as it is fetched. Several processes may share the folder.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path

_PARTIAL = ".partial"


class ProblemCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(
        self, tenant: str, content: str, fetch: Callable[[], Iterable[bytes]], most_bytes: int
    ) -> io.FileIO:
        path = self._folder / f"{content}-{tenant}"
        while True:
            with contextlib.suppress(FileNotFoundError):
                file = io.FileIO(path)
                os.utime(file.fileno())  # the least recently used go first
                return file
            if fetched := self._fetch(path, fetch):
                self._shrink(most_bytes)
                return fetched

    def _fetch(self, path: Path, fetch: Callable[[], Iterable[bytes]]) -> io.FileIO | None:
        """Returns None if another has fetched it meanwhile."""
        import fcntl  # the shell opens the same stores on Windows, which has no such module

        self._folder.mkdir(0o700, exist_ok=True)
        with (partial := path.with_suffix(_PARTIAL)).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not partial.exists() or not os.path.samestat(
                partial.stat(), os.fstat(file.fileno())
            ):
                return None
            try:
                file.truncate(0)
                file.writelines(fetch())
                file.flush()
                os.fsync(file.fileno())
                fetched = io.FileIO(partial)
                partial.rename(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
        return fetched

    def _shrink(self, most_bytes: int) -> None:
        found = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.suffix != _PARTIAL:
                    found.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(found, reverse=True):
            if (most_bytes := most_bytes - size) < 0:
                path.unlink(missing_ok=True)  # those who have it open can still read it

    def keep_only(self, is_stored: Callable[[str, bytes], bool]) -> None:
        for path in self._folder.glob("*-*"):
            content, _, tenant = path.stem.partition("-")
            if not is_stored(tenant, bytes.fromhex(content)):
                path.unlink(missing_ok=True)
