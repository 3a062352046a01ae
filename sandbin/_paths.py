"""Tells whether a path still names the file that it did."""

import os


def identify(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Its device and inode, or None if it is gone. No other file has them while it is in use."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
