"""Reads files out of a finished sandbox's working folder, which is hostile. These calls block."""

import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO


def _open_regular(folder: int, name: str) -> BinaryIO:
    # No process is left in the sandbox, so nothing can change between the look and the open.
    if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def read_file(folder: int, name: str) -> bytes:
    """Closes `folder`. The guest's limit on file size bounds what is read."""
    try:
        with _open_regular(folder, name) as file:
            return file.read()
    finally:
        os.close(folder)


def publish_files(folder: int, destination: Path) -> None:
    """Closes `folder`. The destination appears whole or not at all; a racing twin may win."""
    try:
        destination.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent) as staging:
            copy = Path(staging, "files")
            copy.mkdir()
            copy.chmod(0o755)
            for name in os.listdir(folder):
                with _open_regular(folder, name) as source, open(copy / name, "wb") as target:
                    shutil.copyfileobj(source, target)
                    os.fchmod(target.fileno(), 0o644)
                    target.flush()
                    os.fsync(target.fileno())
            try:
                copy.rename(destination)
            except OSError:
                if not destination.is_dir():
                    raise
    finally:
        os.close(folder)
