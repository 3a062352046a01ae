"""Gathers the files that a run asked to have back, from its hostile working folder. It blocks."""

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Sequence

from sandbin.engine.events import File

MAX_FILES = 256
_MAX_ENTRIES = 10_000  # looked at
_MAX_DEPTH = 32

# What is left of a glob: a matcher for each segment, and None for `**`.
_Rest = tuple[re.Pattern[str] | None, ...]


def _parse(glob: str) -> _Rest:
    segments = glob.split("/")
    if segments[-1] == "**":
        segments.append("*")
    return tuple(None if part == "**" else re.compile(fnmatch.translate(part)) for part in segments)


def _after(name: str, globs: Iterable[_Rest]) -> set[_Rest]:
    """What is left of each glob below `name`. An empty one has matched it."""
    left = set()
    for rest in globs:
        while rest and rest[0] is None:
            left.add(rest)
            rest = rest[1:]
        if rest and rest[0] and rest[0].match(name):
            left.add(rest[1:])
    return left


def _open(folder: int, name: str, mode: int, flags: int) -> int:
    """A guest may have taken its own permissions away, which binds a rootless supervisor too."""
    place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if stat.S_IFMT(os.fstat(place).st_mode) != stat.S_IFMT(mode):
            raise OSError("it has changed")
        os.chmod(f"/proc/self/fd/{place}", 0o700)
        return os.open(f"/proc/self/fd/{place}", os.O_RDONLY | flags)
    finally:
        os.close(place)


class _Collector:
    def __init__(self, max_bytes: int) -> None:
        self.files: list[File] = []
        self.truncated = False
        self._bytes_left = max_bytes
        self._entries_left = _MAX_ENTRIES

    def walk(self, folder: int, prefix: str, globs: set[_Rest]) -> None:
        for name in sorted(os.listdir(folder)):
            self._entries_left -= 1
            if self._entries_left < 0:
                self.truncated = True
                return
            if left := _after(name, globs):
                try:
                    self._visit(folder, name, prefix + name, left)
                except (OSError, UnicodeError):
                    self.truncated = True

    def _visit(self, folder: int, name: str, path: str, left: set[_Rest]) -> None:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode) and (deeper := left - {()}):
            if path.count("/") >= _MAX_DEPTH:
                raise OSError("it is too deep")
            with contextlib.ExitStack() as stack:
                stack.callback(
                    os.close, below := _open(folder, name, status.st_mode, os.O_DIRECTORY)
                )
                self.walk(below, f"{path}/", deeper)
        elif stat.S_ISREG(status.st_mode) and () in left:
            path.encode()
            if status.st_size > self._bytes_left or len(self.files) >= MAX_FILES:
                raise OSError("there is no room for it")
            with open(_open(folder, name, status.st_mode, 0), "rb") as file:
                self.files.append(File(path, file.read(status.st_size)))
            self._bytes_left -= status.st_size


def collect(folder: int, globs: Sequence[str], max_bytes: int) -> tuple[tuple[File, ...], bool]:
    """Closes `folder`. Returns regular files only, and whether a match may have been left out."""
    collector = _Collector(max_bytes)
    if folder < 0:  # the guest never started
        return (), False
    try:
        os.fchmod(folder, 0o700)
        collector.walk(folder, "", set(map(_parse, globs)))
    except OSError:
        collector.truncated = True
    finally:
        os.close(folder)
    return tuple(collector.files), collector.truncated
