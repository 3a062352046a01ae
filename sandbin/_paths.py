"""Tells whether a path still names the file that it did, and whether that may be trusted."""

import functools
import os


def identify(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Returns the file's device and inode, or None if it is gone.

    No other file has the same pair while this one is in use.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


@functools.cache
def boot_id() -> str:
    """Names this boot of the machine. Files that were never synced are trusted only within one."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
