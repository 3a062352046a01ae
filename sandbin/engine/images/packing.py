"""Writes overlayfs layers as one tar layer. It blocks.

A guest wrote them, so links are never followed and only regular files and folders are opened.
"""

import contextlib
import errno
import os
import stat
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from sandbin._errors import Conflict
from sandbin.engine.execution.guest_files import get_xattr, names_in, open_file, open_folder
from sandbin.engine.host.uids import IMAGE_IDS

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_DEPTH = 127  # the unpacker takes a little more
_MAX_PATH_BYTES = 1900
MAX_NAMES = 1_000_000  # the unpacker takes more
_MAX_SKIPPED = 1000
_MAX_LOOKS = 100_000


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _enter(
    stack: contextlib.ExitStack, folders: Sequence[int], name: str
) -> tuple[list[int], bool]:
    """Opens the folders that merge at `name`, and says whether they hide the layers below."""
    merged: list[int] = []
    for folder in folders:
        if status := _status(folder, name):
            if not stat.S_ISDIR(status.st_mode):
                return merged, True
            merged.append(stack.enter_context(open_folder(folder, name)))
            if get_xattr(merged[-1], "user.overlay.opaque") == b"y":
                return merged, True
    return merged, False


def _find(layers: Sequence[int], names: Sequence[str]) -> os.stat_result | None:
    """Returns what an overlay of these layers shows at a path."""
    for layer in layers:
        with contextlib.ExitStack() as stack:
            folders, hides_the_rest = [layer], False
            for name in names[:-1]:
                folders, hides = _enter(stack, folders, name)
                hides_the_rest |= hides
            if (found := _status(folders[0], names[-1]) if folders else None) or hides_the_rest:
                return found
    return None


def _xattrs(fd: int) -> dict[str, str]:
    return {
        f"SCHILY.xattr.{name}": os.getxattr(fd, name).decode(errors="surrogateescape")
        for name in sorted(os.listxattr(fd))
        if name.startswith("user.") and not name.startswith("user.overlay.")
        if name.isascii() and name.isprintable() and "=" not in name
    }


class Packer:
    def __init__(
        self, target: IO[bytes], *, has_owners: bool, check_size: Callable[[int], object]
    ) -> None:
        """`check_size` gets the size so far before each entry, and raises if that is too much."""
        self.skipped: list[bytes] = []
        self._target = target
        self._has_owners = has_owners
        self._check_size = check_size
        self._links: dict[tuple[int, int], str] = {}
        self._unwritten: list[tarfile.TarInfo] = []  # folders in which nothing has changed so far
        self._below: list[int] = []
        self._names_left = MAX_NAMES
        self._looks_left = _MAX_LOOKS

    def pack(self, upper: int, merged: Sequence[Path], below: Sequence[Path]) -> bool:
        """Writes `upper` and the layers in `merged` as one. Returns whether that changes anything.

        `below` has the rest of the layers. Both lists go from the top down.
        """
        with contextlib.ExitStack() as stack:
            folders = [upper]
            for path in (*merged, *below):
                folders.append(fd := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
                stack.callback(os.close, fd)
            self._below = folders[1 + len(merged) :]
            self._walk(folders[: 1 + len(merged)], [], is_new=False)
        has_changes = self._target.tell() > 0
        self._target.write(bytes(2 * tarfile.BLOCKSIZE))
        return has_changes

    def _list(self, folders: Sequence[int]) -> list[tuple[str, int]]:
        """Returns each name in these folders, with the topmost that has it."""
        tops: dict[str, int] = {}
        for folder in folders:
            for name in names_in(folder):
                self._names_left -= name not in tops
                if self._names_left < 0:
                    raise Conflict(f"a layer may have up to {MAX_NAMES} files and folders", "quota")
                tops.setdefault(name, folder)
        return sorted(tops.items())

    def _skip(self, path: bytes) -> None:
        if len(self.skipped) < _MAX_SKIPPED:
            self.skipped.append(b"/" + path)

    def _walk(self, folders: Sequence[int], above: list[str], *, is_new: bool) -> None:
        """`is_new` says that this folder, or one above it, hides what the lower layers have."""
        for name, folder in self._list(folders):
            names, status = [*above, name], os.stat(name, dir_fd=folder, follow_symlinks=False)
            path, mode = os.fsencode("/".join(names)), status.st_mode
            is_too_long = len(names) > _MAX_DEPTH or len(path) > _MAX_PATH_BYTES
            if is_too_long or name.startswith(_WHITEOUT):  # which would delete another file
                self._skip(path)
            elif stat.S_ISDIR(mode):
                self._add_folder(folders, names, status, is_new=is_new)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                self._add_file(folder, names, status)
            else:
                if not stat.S_ISCHR(mode):  # overlayfs records a deletion as a character device
                    self._skip(path)
                self._write(self._member([*above, _WHITEOUT + name], None))

    def _add_folder(
        self, folders: Sequence[int], names: list[str], status: os.stat_result, *, is_new: bool
    ) -> None:
        self._unwritten.append(member := self._member(names, status))
        member.type = tarfile.DIRTYPE
        with contextlib.ExitStack() as stack:
            merged, is_opaque = _enter(stack, folders, names[-1])
            member.pax_headers = {**member.pax_headers, **_xattrs(merged[0])}
            if is_opaque:
                self._write(self._member([*names, _OPAQUE], None))
            self._walk(merged, names, is_new=is_new or is_opaque)
        if self._unwritten:
            self._unwritten.pop()
            if is_new or not self._is_below(names, member):
                self._write(member)

    def _is_below(self, names: list[str], member: tarfile.TarInfo) -> bool:
        """Whether the lower layers have this folder already, as after a temporary file in it.

        This only saves needless commits, so it gives up where looking would be slow.
        """
        self._looks_left -= len(names) * len(self._below)
        old = _find(self._below, names) if self._looks_left >= 0 else None
        if not old or not stat.S_ISDIR(old.st_mode):
            return False
        was = self._member(names, old)
        return (was.mode, was.uid, was.gid) == (member.mode, member.uid, member.gid)

    def _add_file(self, folder: int, names: list[str], status: os.stat_result) -> None:
        member, inode = self._member(names, status), (status.st_dev, status.st_ino)
        if inode in self._links:
            member.type, member.linkname = tarfile.LNKTYPE, self._links[inode]
            self._write(member)
            return
        if status.st_nlink > 1:
            self._links[inode] = member.name
        if stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(names[-1], dir_fd=folder)
            self._write(member)
            return
        member.size = left = status.st_size
        with open_file(folder, names[-1]) as file:
            member.pax_headers = {**member.pax_headers, **_xattrs(file.fileno())}
            self._write(member)
            while left:
                if not (piece := file.read(min(left, 1 << 20))):
                    raise OSError(errno.EIO, f"{member.name} became shorter as it was read")
                left -= self._target.write(piece)
        self._target.write(bytes(-member.size % tarfile.BLOCKSIZE))

    def _member(self, names: list[str], status: os.stat_result | None) -> tarfile.TarInfo:
        member = tarfile.TarInfo(os.fsencode("/".join(names)).decode(errors="surrogateescape"))
        if status:
            member.mode = stat.S_IMODE(status.st_mode)
            if self._has_owners:  # each range of ids starts at a multiple of its size
                member.uid, member.gid = status.st_uid % IMAGE_IDS, status.st_gid % IMAGE_IDS
            member.mtime, ns = divmod(max(0, status.st_mtime_ns), 10**9)
            if ns:  # make compares them
                member.pax_headers = {"mtime": f"{member.mtime}.{ns:09d}"}
        return member

    def _write(self, member: tarfile.TarInfo) -> None:
        self._check_size(self._target.tell() + member.size)  # first: it may be a huge sparse file
        for each in (*self._unwritten, member):
            self._target.write(each.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        self._unwritten = []
