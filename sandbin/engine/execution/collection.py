"""Collects a run's requested files from its untrusted working folder. It blocks."""

import contextlib
import fnmatch
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence

from sandbin.engine.execution.guest_files import open_file, open_folder
from sandbin.model.events import File
from sandbin.model.files import SCRATCH_FOLDERS

MAX_FILES = 256
_MAX_ENTRIES = 10_000  # counts only entries that match or lead to a match
_MAX_DEPTH = 32
_MAX_SECONDS = 2

_Segment = re.Pattern[str] | None  # None is `**`
_Place = tuple[int, int]  # a glob's index, and how many of its segments have matched


def _parse(glob: str) -> list[_Segment]:
    parts = re.sub(r"(?:(?<![^/])\*\*/)+", "**/", glob + "/").split("/")[:-1]
    if parts[-1] == "**":
        parts.append("*")
    return [None if part == "**" else re.compile(fnmatch.translate(part)) for part in parts]


class _Collector:
    def __init__(self, globs: Sequence[str], max_bytes: int) -> None:
        self.files: list[File] = []
        self.truncated = False
        self._globs = [_parse(glob) for glob in globs]
        self._bytes_left = max_bytes
        self._entries_left = _MAX_ENTRIES
        self._deadline = time.monotonic() + _MAX_SECONDS

    def walk(self, folder: int, prefix: str, places: set[_Place]) -> None:
        for entry in sorted(os.listdir(folder)):
            name = os.fsencode(entry).decode(errors="surrogateescape")
            matched, deeper = self._after(name, places)
            self._entries_left -= bool(matched or deeper)
            if self._entries_left < 0 or time.monotonic() > self._deadline:
                self.truncated = True
                return
            try:
                if matched or deeper:
                    self._visit(folder, entry, prefix + name, matched, deeper)
            except (OSError, UnicodeError):
                self.truncated = True

    def _after(self, name: str, places: set[_Place]) -> tuple[bool, set[_Place]]:
        """Returns whether a glob ends at `name`, and the positions to match from inside it."""
        matched, deeper = False, set()
        for number, behind in places:
            segments = self._globs[number]
            if segments[behind] is None:
                deeper.add((number, behind))
                behind += 1
            if (segment := segments[behind]) and segment.match(name):
                if behind + 1 == len(segments):
                    matched = True
                else:
                    deeper.add((number, behind + 1))
        return matched, deeper

    def _visit(
        self, folder: int, entry: str, path: str, matched: bool, deeper: set[_Place]
    ) -> None:
        status = os.stat(entry, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode) and deeper:
            if path.count("/") >= _MAX_DEPTH:
                raise OSError("it is too deep")
            with open_folder(folder, entry) as below:
                self.walk(below, f"{path}/", deeper)
        elif stat.S_ISREG(status.st_mode) and matched:
            path.encode()
            if status.st_size > self._bytes_left or len(self.files) >= MAX_FILES:
                raise OSError("there is no room for it")
            with open_file(folder, entry) as file:
                self.files.append(File(path, file.read(status.st_size)))
            self._bytes_left -= status.st_size


@contextlib.contextmanager
def _open_scratch(work: int, path: str) -> Iterator[int]:
    """Opens another of the sandbox's writable folders, by way of its read-only root."""
    root = os.open("..", os.O_PATH, dir_fd=work)
    try:
        # Once the sandbox's mounts are gone, `..` stays among the guest's own files and links.
        if os.fstat(root).st_dev == os.fstat(work).st_dev:
            raise OSError("the sandbox is gone")
        with open_folder(root, path[1:]) as scratch:
            yield scratch
    finally:
        os.close(root)


def collect(folder: int, globs: Sequence[str], max_bytes: int) -> tuple[tuple[File, ...], bool]:
    """Closes `folder`. Returns regular files only, and whether a match may have been left out.

    An absolute glob matches only below one of the sandbox's writable folders.
    """
    if folder < 0:  # the guest never started
        return (), False
    collector = _Collector(globs, max_bytes)
    try:
        os.fchmod(folder, 0o700)
        relative = {(number, 0) for number, glob in enumerate(globs) if not glob.startswith("/")}
        collector.walk(folder, "", relative)
        for path in SCRATCH_FOLDERS:
            numbers = [n for n, glob in enumerate(globs) if glob.startswith(f"{path}/")]
            if places := {(number, path.count("/") + 1) for number in numbers}:
                with _open_scratch(folder, path) as scratch:
                    collector.walk(scratch, f"{path}/", places)
    except OSError:
        collector.truncated = True
    finally:
        os.close(folder)
    return tuple(collector.files), collector.truncated
