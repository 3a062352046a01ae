"""Safely opens files and folders that a guest made. Always use this for them. It blocks."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def _opened(folder: int, name: str | bytes, kind: int, needed: int) -> Iterator[int]:
    # The name is looked up once, without opening anything, so a guest that is still running
    # cannot put a link, a device or a pipe in its place between the steps.
    place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, place)
        path, mode = f"/proc/self/fd/{place}", os.fstat(place).st_mode
        if stat.S_IFMT(mode) != kind:
            raise OSError(errno.EINVAL, "it is another kind of file")
        # A guest may have removed its own permissions, which also blocks a rootless supervisor.
        if mode & needed != needed:
            os.chmod(path, needed)
            stack.callback(os.chmod, path, stat.S_IMODE(mode))
        stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
        yield fd


def remove_tree(folder: int, name: bytes | str) -> None:
    """Removes a file, or a folder with all that is in it. It follows no link."""
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        os.chmod(name, 0o700, dir_fd=folder)  # permissions apply to a rootless supervisor
        below = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for child in os.listdir(below):
                remove_tree(below, child)
        finally:
            os.close(below)
        os.rmdir(name, dir_fd=folder)


def get_xattr(fd: int, name: str) -> bytes | None:
    try:
        return os.getxattr(fd, name)
    except OSError:
        return None


def open_folder(folder: int, name: str | bytes) -> contextlib.AbstractContextManager[int]:
    """Opens a guest's folder. Raises OSError if `name` is anything else, such as a link to one."""
    return _opened(folder, name, stat.S_IFDIR, 0o500)


@contextlib.contextmanager
def open_file(folder: int, name: str | bytes) -> Iterator[BinaryIO]:
    """Opens a guest's file for reading. Raises OSError if `name` is not a regular file."""
    with _opened(folder, name, stat.S_IFREG, 0o400) as fd, open(fd, "rb", closefd=False) as file:
        yield file


def names_in(folder: int) -> Iterator[str]:
    """Yields a folder's names one at a time, since a guest may have made millions."""
    with os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)
