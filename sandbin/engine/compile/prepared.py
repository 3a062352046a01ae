"""Keeps what `prepare` built, and precompiled headers, with a list that shows if any of it is lost.

Every function blocks.
"""

import contextlib
import errno
import json
import math
import os
import shutil
import tempfile
import time
from pathlib import Path

from sandbin.engine.execution.guest_files import open_file

FOLDER = "prepared-v2"  # the format's version
_SIZES = ".sizes.json"
_UNUSED_S = 30 * 86400
_MOST_BYTES = 1 << 30
_LEAST_BYTES_EACH = 64 << 10


def _names_in(folder: int) -> list[str]:
    """Lists the files, unless they are too large. An image's own program may have made them."""
    names, room_bytes = [], _MOST_BYTES
    with os.scandir(folder) as entries:
        for entry in entries:
            names.append(entry.name)
            room_bytes -= max(entry.stat(follow_symlinks=False).st_size, _LEAST_BYTES_EACH)
            if room_bytes < 0:
                raise OSError(errno.EFBIG, "it made too many files, or too large ones")
    return names


def publish(folder: int, destination: Path, parent_mode: int = 0o700) -> None:
    """Copies the files in a sandbox's `folder` to `destination` atomically, and closes `folder`.

    If another process publishes at the same time, its copy may be the one that is kept.
    """
    try:
        destination.parent.mkdir(0o700, parents=True, exist_ok=True)
        destination.parent.chmod(parent_mode)
        with tempfile.TemporaryDirectory(dir=destination.parent) as staging:
            copy, sizes = Path(staging, "files"), {}
            copy.mkdir()
            copy.chmod(0o755)
            for name in _names_in(folder):
                with open_file(folder, name) as source, open(copy / name, "wb") as target:
                    shutil.copyfileobj(source, target)
                    sizes[name] = target.tell()
                    os.fchmod(target.fileno(), 0o644)
                    target.flush()
                    os.fsync(target.fileno())
            (copy / _SIZES).write_text(json.dumps(sizes))
            if not is_whole(destination):
                with contextlib.suppress(FileNotFoundError):
                    destination.rename(Path(staging, "damaged"))
            try:
                copy.rename(destination)
            except OSError:
                if not destination.is_dir():
                    raise
    finally:
        os.close(folder)


def is_whole(folder: Path) -> bool:
    """Whether every file that was published is there, at its size."""
    try:
        sizes = json.loads((folder / _SIZES).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def mark_used(folder: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder)


def trim(parent: Path, max_bytes: float = math.inf) -> None:
    """Deletes the folders in `parent` that have long been unused, or that do not fit.

    The most recently used are kept first.
    """
    found = []
    for folder in parent.glob("*"):
        with contextlib.suppress(OSError):  # another process may be trimming too
            size = sum(file.stat().st_size for file in folder.iterdir())
            found.append((folder.stat().st_mtime, size, folder))
    for used_at, size, folder in sorted(found, reverse=True):
        max_bytes -= size
        if max_bytes < 0 or used_at < time.time() - _UNUSED_S:
            shutil.rmtree(folder, ignore_errors=True)
