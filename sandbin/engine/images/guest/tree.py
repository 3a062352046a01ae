"""Changes an image's files. Runs in a sandbox, as root of the image's own users.

Every path is resolved as if the image were the root, so no link leads out of it. This works on any
Python from 3.9, since the single-file build uses the host's.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Mapping
from typing import IO, NamedTuple

NOBODY = 65534
_MAX_LINKS = 40
_MAX_DEPTH = 128
_MAX_PATH_BYTES = 2000


class Refusal(Exception):
    """The input cannot be used. The message says why."""


def quote(text: str) -> str:
    return ascii(text if len(text) <= 200 else text[:200] + "...")


def clean(path: str) -> list[str]:
    """Splits a path into names. `..` stops at the root."""
    return [name for name in os.path.normpath("/" + path).split("/") if name]


class Attributes(NamedTuple):
    mode: int
    uid: int
    gid: int
    modified_ns: int
    xattrs: Mapping[str, bytes] = {}


class Tree:
    def __init__(self, root: str) -> None:
        self.root = root
        self._folders: dict[str, str] = {}  # resolved, by the path as it was given
        self._times: dict[str, int] = {}  # for folders, set last since each change moves them

    def resolve(self, path: str, *, make: bool = False) -> str:
        """Follows every link in `path`. With `make`, it is a folder, and is made if missing."""
        if make and path in self._folders:
            return self._folders[path]
        names: list[str] = []
        ahead, links = path.split("/")[::-1], 0
        while ahead:
            name = ahead.pop()
            if name in ("", ".", ".."):
                del names[len(names) - (name == "..") :]
                continue
            here = "/".join([self.root, *names, name])
            if len(names) >= _MAX_DEPTH or len(os.fsencode(here)) > _MAX_PATH_BYTES:
                raise Refusal(f"{quote(path)} is too long or too deep")
            if os.path.islink(here):
                if (links := links + 1) > _MAX_LINKS:
                    raise Refusal(f"{quote(path)} leads through too many links")
                target = os.readlink(here)
                names = [] if target.startswith("/") else names
                ahead += target.split("/")[::-1]
                continue
            if make and not os.path.isdir(here):
                self._keep_time(os.path.dirname(here))
                os.mkdir(here, 0o755)
                self.on_new_folder(here)
            names.append(name)
        found = "/".join([self.root, *names])
        if make:
            self._folders[path] = found
        return found

    def on_new_folder(self, place: str) -> None:
        """Called for each folder that is made because something is to go in it."""

    def place_of(self, names: list[str], *, make: bool = False) -> str:
        """Resolves all but the last name, which may itself be a link."""
        folder = self.resolve("/".join(names[:-1]), make=make)
        if make:
            self._keep_time(folder)
        return os.path.join(folder, *names[-1:])

    def _keep_time(self, folder: str) -> None:
        if folder not in self._times:
            self._times[folder] = os.lstat(folder).st_mtime_ns

    def remove(self, place: str) -> None:
        try:
            mode = os.lstat(place).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        self._keep_time(os.path.dirname(place))
        if not stat.S_ISREG(mode):
            self._folders.clear()
        (shutil.rmtree if stat.S_ISDIR(mode) else os.unlink)(place)

    def put_folder(self, place: str, attributes: Attributes) -> None:
        if not is_folder(place):
            self.remove(place)
            os.mkdir(place)
        _set_attributes(place, attributes)
        self._times[place] = attributes.modified_ns

    def put_file(self, place: str, content: IO[bytes], attributes: Attributes) -> None:
        self.remove(place)
        with open(place, "xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        _set_attributes(place, attributes)

    def put_link(self, place: str, target: str, attributes: Attributes) -> None:
        self.remove(place)
        self._folders.clear()
        os.symlink(target, place)
        os.lchown(place, attributes.uid, attributes.gid)
        os.utime(place, ns=(attributes.modified_ns,) * 2, follow_symlinks=False)

    def finish(self) -> None:
        for folder, modified_ns in self._times.items():
            if os.path.realpath(folder) == folder and os.path.isdir(folder):
                os.utime(folder, ns=(modified_ns, modified_ns))

    def find_ids(self, user: str, *, group_is_user: bool = False) -> tuple[int, int]:
        """Looks up `USER` or `USER:GROUP`, each a name or a number."""
        name, _, group = user.partition(":")
        row = self._find_row("/etc/passwd", name)
        uid = _read_id("user", row[2] if row else name)
        if group:
            row = self._find_row("/etc/group", group)
            return uid, _read_id("group", row[2] if row else group)
        return uid, uid if group_is_user else _read_id("group", row[3] if row else "0")

    def _find_row(self, table: str, name: str) -> list[str]:
        with contextlib.suppress(OSError), open(self.resolve(table), "rb") as file:
            for line in os.fsdecode(file.read(16 << 20)).splitlines():
                if len(row := line.split(":")) > 3 and name in (row[0], row[2]):
                    return row
        return []


def is_folder(place: str) -> bool:
    return os.path.isdir(place) and not os.path.islink(place)


def _read_id(kind: str, text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise Refusal(f"the image has no {kind} {quote(text)}")
    if len(text) > 5 or int(text) > 65535:
        raise Refusal(
            f"the {kind} {quote(text)} is above 65535, the highest that an image may have"
        )
    return int(text)


def _set_attributes(place: str, attributes: Attributes) -> None:
    os.chown(place, attributes.uid, attributes.gid)
    os.chmod(place, attributes.mode)  # after the owner, whose change clears the set-id bits
    for name, value in attributes.xattrs.items():
        # Others would grant capabilities, or tell the overlay to show other files.
        if name.startswith("user.") and not name.startswith("user.overlay."):
            with contextlib.suppress(OSError):  # the host's file system may have no room for it
                os.setxattr(place, name, value)
    os.utime(place, ns=(attributes.modified_ns,) * 2)
