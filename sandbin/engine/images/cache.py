"""Keeps unpacked layers on disk, for every process that has the same data folder. It blocks.

Each layer is a folder with its files in `f`, and a `state` file. A shared lock on the folder shows
that it is in use. Nothing is synced, so each boot of the machine starts anew.
"""

import contextlib
import fcntl
import json
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from sandbin._forks import close_on_fork, no_fork
from sandbin._paths import boot_id, identify
from sandbin.engine.execution.guest_files import remove_tree
from sandbin.model.wire import Json

FOLDER = "layers-v1"
EMPTY = "empty"  # the key of a layer with no files
_UNUSED_S = 7 * 86_400
_REVIEW_S = 60


def _lock(folder: Path, kind: int) -> int | None:
    """Returns a descriptor that holds the lock, or None if the folder is locked or gone."""
    try:
        with no_fork:
            fd = close_on_fork(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    except FileNotFoundError:
        return None
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), folder.stat()):
            return fd
    os.close(fd)
    return None


def _read_state(folder: Path) -> Json:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads((folder / "state").read_bytes()))
    return {}


def _erase(folder: Path, lock: int) -> None:
    try:
        # Free its name first, so that nobody finds half a layer there, or waits for the rest.
        folder = folder.rename(folder.with_name(f"erased-{secrets.token_hex(8)}"))
        for name in ("state", *os.listdir(lock)):
            remove_tree(lock, name)
        folder.rmdir()
    except FileNotFoundError:
        pass
    finally:
        os.close(lock)


def _drop(folder: Path) -> bool:
    if (lock := _lock(folder, fcntl.LOCK_EX)) is not None:
        _erase(folder, lock)
    return lock is not None


def _each(data_dir: Path) -> Iterator[tuple[float, Path, Json]]:
    for folder in (data_dir / FOLDER).glob("*/*"):
        with contextlib.suppress(FileNotFoundError):
            if folder.name != EMPTY:
                yield folder.stat().st_mtime, folder, _read_state(folder)


def erase_layers(data_dir: Path, is_stored: Callable[[str, bytes], bool]) -> None:
    """Erases the unused layers for whose tenant and hash `is_stored` is false."""
    for _, folder, state in _each(data_dir):
        if state.get("tenant") and not is_stored(state["tenant"], bytes.fromhex(state["sha256"])):
            _drop(folder)


class Draft:
    """A layer that is being made. If its process dies, the next review of the cache erases it."""

    def __init__(self, parent: Path, owner: int) -> None:
        lock = None
        while lock is None:  # a review may take it before it is locked
            (folder := parent / f"draft-{secrets.token_hex(8)}").mkdir(0o700)
            lock = _lock(folder, fcntl.LOCK_EX)
        self.folder = folder
        self.fd = lock
        for made in (folder, folder / "f", folder / "work"):
            made.mkdir(0o755, exist_ok=True)
            if owner:
                os.chown(made, owner, owner)

    def publish(self, key: str, state: Json) -> None:
        remove_tree(self.fd, "work")
        (self.folder / "state").write_text(json.dumps(state))
        with contextlib.suppress(OSError):  # another process has made the same
            self.folder.rename(self.folder.with_name(key))

    def close(self) -> None:
        """Erases it, unless it was published."""
        _erase(self.folder, self.fd)


class LayerCache:
    def __init__(self, data_dir: Path, most_bytes: int, owner: int) -> None:
        """`owner` is the host id of an image's root, or 0 if sandbin is rootless."""
        self.folder = data_dir / FOLDER / f"{boot_id()}-{owner}"
        self.owner = owner
        self._data_dir = data_dir
        self._most_bytes = most_bytes
        self._mutex = threading.Lock()
        self._locks: dict[str, tuple[int, Json]] = {}
        self._users: Counter[str] = Counter()
        self._added_bytes = 0
        self._reviewed = 0.0
        self._make_folder()

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(0o700, exist_ok=True)
        for folder in (self.folder, self.folder / EMPTY, self.folder / EMPTY / "f"):
            folder.mkdir(0o755, exist_ok=True)
            if self.owner:  # even root cannot enter a folder whose owner a mapped mount lacks
                os.chown(folder, self.owner, self.owner)

    def draft(self) -> Draft:
        self._make_folder()
        return Draft(self.folder, self.owner)

    def lock(self, key: str) -> Json | None:
        """Marks a layer as in use until `unlock`, and returns its state, if it is here."""
        folder = self.folder / key
        with self._mutex:
            if key in self._locks:
                status = os.fstat(self._locks[key][0])
                if identify(folder) != (status.st_dev, status.st_ino):  # someone deleted it
                    os.close(self._locks.pop(key)[0])
            if key not in self._locks:
                if (lock := _lock(folder, fcntl.LOCK_SH)) is None:
                    return None
                if not (state := _read_state(folder)):
                    _erase(folder, lock)
                    return None
                self._locks[key] = lock, state
            self._users[key] += 1
            os.utime(self._locks[key][0])
            return self._locks[key][1]

    def unlock(self, key: str) -> None:
        with self._mutex:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                if key in self._locks:
                    os.close(self._locks.pop(key)[0])

    def review(self, added_bytes: int) -> None:
        """Now and then, erases what is left over or long unused, and the oldest past the bound."""
        self._added_bytes += added_bytes
        is_due = time.monotonic() > self._reviewed + _REVIEW_S
        if not is_due and self._added_bytes <= self._most_bytes // 16:
            return
        self._added_bytes, self._reviewed = 0, time.monotonic()
        found = sorted(_each(self._data_dir), key=lambda item: item[0])
        total = sum(state.get("bytes", 0) for _, _, state in found)
        for used_at, folder, state in found:
            is_stale = (
                not state or folder.parent != self.folder or used_at < time.time() - _UNUSED_S
            )
            if (is_stale or total > self._most_bytes) and _drop(folder):
                total -= state.get("bytes", 0)
        for old in self.folder.parent.iterdir():
            if not old.name.startswith(boot_id()):
                with contextlib.suppress(OSError):
                    for folder in (old / EMPTY / "f", old / EMPTY, old):
                        folder.rmdir()
