"""Stores one permalink file for each finished run. Every method blocks and is thread-safe."""

import contextlib
import os
import re
import threading
import time
from pathlib import Path

from sandbin._shared import SharedNumbers
from sandbin.store.eviction import NO_OWNER, Stored, choose_evicted, owner_number
from sandbin.store.permalink_format import START, Permalink, read, with_checksum

RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_OWNER = "user.sandbin.owner"  # an xattr; without xattr support, the oldest are evicted first
_BLOCK_BYTES = 4096
_AFTER_SWEEP = 0.9  # evict down to this fraction of the cap, so the next save needs no sweep


def _owner_of(path: str) -> int:
    try:
        return int(os.getxattr(path, _OWNER))
    except (OSError, ValueError):
        return NO_OWNER


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


class Permalinks:
    def __init__(
        self, folder: Path, lifetime_ms: int, max_bytes: int, used: SharedNumbers | None = None
    ) -> None:
        """`used` counts the folder's bytes for all the processes that write to it."""
        self._folder = str(folder)
        self._lifetime_ms = lifetime_ms
        self._max_bytes = max_bytes
        self._used_bytes = used or SharedNumbers()
        self._counting = threading.Lock()

    @property
    def over_cap(self) -> bool:
        return self._used_bytes.total > self._max_bytes

    def save(self, run_id: str, document: bytes, caller: str = "") -> None:
        """Write a permalink's file.

        A crash can leave a partial file, which is treated as missing. No one has been given its
        link at that point.
        """
        if _on_disk(len(document)) > self._max_bytes * _AFTER_SWEEP:
            raise OSError("it is larger than permalink_bytes allows")
        path = f"{self._folder}/{run_id}.json"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            fd = os.open(path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            fd = os.open(path, flags, 0o600)
        try:
            for rest in with_checksum(document):
                while rest:
                    rest = rest[os.write(fd, rest) :]
            with contextlib.suppress(OSError):
                os.setxattr(fd, _OWNER, b"%d" % owner_number(caller))
        except OSError:
            os.unlink(path)
            raise
        finally:
            os.close(fd)
        with self._counting:
            self._used_bytes.own += _on_disk(len(document))

    def load(self, run_id: str) -> Permalink | None:
        """Return the permalink, or None if it is unknown, expired or damaged."""
        if not RUN_ID.fullmatch(run_id):
            return None
        try:
            permalink = read(Path(self._folder, f"{run_id}.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        return permalink if permalink and self._is_alive(permalink.created_at_ms) else None

    def has(self, run_id: str) -> bool:
        """Return whether the permalink exists, reading only the start of its file if possible."""
        start = None
        if RUN_ID.fullmatch(run_id):
            with contextlib.suppress(OSError), open(f"{self._folder}/{run_id}.json", "rb") as file:
                start = START.match(file.read(128))
        return self._is_alive(int(start["at"])) if start else self.load(run_id) is not None

    def _is_alive(self, created_at_ms: float) -> bool:
        return time.time() * 1000 - created_at_ms < self._lifetime_ms

    def sweep(self) -> None:
        """Delete expired permalinks, then evict others if the folder is over its cap."""
        with self._used_bytes.try_lock() as is_only_sweep:
            if is_only_sweep:
                self._sweep()

    def _sweep(self) -> None:
        counted_before = self._used_bytes.total
        files = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(".json") and RUN_ID.fullmatch(entry.name[:-5]):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat()
                        files.append(
                            Stored(status.st_mtime, entry.path, _on_disk(status.st_size), NO_OWNER)
                        )
        expired_before = time.time() - self._lifetime_ms / 1000
        doomed = [file for file in files if file.created_at < expired_before]
        files = [file for file in files if file.created_at >= expired_before]
        if (total := sum(file.size for file in files)) > self._max_bytes:
            owned = (file._replace(owner=_owner_of(file.name)) for file in files)
            doomed += (evicted := choose_evicted(owned, self._max_bytes * _AFTER_SWEEP))
            total -= sum(file.size for file in evicted)
        for file in doomed:
            with contextlib.suppress(OSError):
                os.unlink(file.name)
        with self._counting:
            self._used_bytes.own += total - counted_before
