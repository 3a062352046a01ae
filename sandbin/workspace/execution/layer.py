"""Converts an overlay's upper layer into workspace changes. All calls block.

A guest wrote the layer, so symlinks are never followed and only regular files and folders are
opened. The guest's processes have ended or are frozen, so the layer cannot change while it is read.
"""

import os
import stat
from collections.abc import Callable

from sandbin.engine.execution.guest_files import get_xattr, names_in, open_file, open_folder
from sandbin.engine.host.uids import IMAGE_IDS
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.entries import (
    TreeEntry,
    fits,
    is_folder,
    join,
    pack_owner,
    parents,
    storable_time,
)
from sandbin.workspace.versions.tree import Tree


class UpperLayer:
    def __init__(
        self,
        upper: int,
        check_size: Callable[[int, int], object],
        staging: Staging,
        top: bytes = b"",
        image_owner: tuple[int, int] | None = None,
    ) -> None:
        """Reads a layer whose root is `top` in the version log.

        With `image_owner`, the owners that differ from it are kept. `check_size` gets the size and
        the number of the files so far, and raises if they are too much.
        """
        self.skipped: list[bytes] = []
        self.entries: dict[bytes, TreeEntry | None] = {}
        # Paths that do not inherit the contents of the same path in the lower layer. The value is
        # the lower folder that they inherit from instead, or None.
        self._sources: dict[bytes, bytes | None] = {}
        self._check_size = check_size
        self._staging = staging
        self._bytes = self._count = 0
        self._top = top
        self._image_owner = image_owner
        # Read only the xattr namespace that this overlay uses. A guest can forge the other.
        trusted = get_xattr(upper, "trusted.sandbin") is not None
        self._xattr_prefix = "trusted.overlay" if trusted else "user.overlay"
        self._walk(upper, top, top)

    def _owner(self, status: os.stat_result) -> int:
        ids = status.st_uid % IMAGE_IDS, status.st_gid % IMAGE_IDS
        return 0 if self._image_owner in (None, ids) else pack_owner(*ids)

    def _walk(self, folder: int, prefix: bytes, source: bytes | None) -> None:
        for name in map(os.fsencode, names_in(folder)):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            self._count += not stat.S_ISCHR(status.st_mode)  # hard links take no room on a disk
            self._check_size(self._bytes, self._count)
            if not fits(path := join(prefix, name)):
                self.skipped.append(path)
            elif stat.S_ISDIR(status.st_mode):
                self.entries[path] = TreeEntry(
                    "folder", status.st_mode & 0o1777, owner=self._owner(status)
                )
                with open_folder(folder, name) as below:
                    self._walk(below, path, self._source_of(below, path, name, source))
            else:
                self.entries[path] = self._read(folder, name, path, status)
                self._sources[path] = None

    def _source_of(self, fd: int, path: bytes, name: bytes, outer: bytes | None) -> bytes | None:
        usual = None if outer is None else join(outer, name)
        moved_from = get_xattr(fd, f"{self._xattr_prefix}.redirect")
        if get_xattr(fd, f"{self._xattr_prefix}.opaque") == b"y":
            source = None
        elif not moved_from:
            source = usual
        elif moved_from.startswith(b"/"):
            source = join(self._top, moved_from[1:])
        else:
            source = None if outer is None else join(outer, moved_from)
        if source != usual:
            self._sources[path] = source
        return source

    def _read(
        self, folder: int, name: bytes, path: bytes, status: os.stat_result
    ) -> TreeEntry | None:
        mode, modified_ns = status.st_mode, storable_time(status.st_mtime_ns)
        if stat.S_ISLNK(mode):
            target = os.readlink(name, dir_fd=folder)
            return TreeEntry(
                "link", 0o777, *self._staging.add(target), modified_ns, self._owner(status)
            )
        if not stat.S_ISREG(mode):
            if not stat.S_ISCHR(mode):  # overlayfs records a deletion as a character device
                self.skipped.append(path)
            return None
        self._bytes += status.st_size
        self._check_size(self._bytes, self._count)  # before reading: it may be a huge sparse file
        with open_file(folder, name) as file:
            return TreeEntry(
                "file", mode & 0o777, *self._staging.add(file), modified_ns, self._owner(status)
            )

    def changes(self, lower: Tree) -> dict[bytes, TreeEntry | None]:
        changes: dict[bytes, TreeEntry | None] = {}
        for path, entry in lower.entries(self._sources).items():
            if is_folder(entry):
                changes |= dict.fromkeys(lower.below(path))
        for path, source in self._sources.items():
            for old, entry in lower.below(source).items() if source else ():
                new = path + old[len(source or b"") :]
                if next(above for above in parents(new) if above in self._sources) != path:
                    continue
                if fits(new):
                    changes[new] = entry
                else:
                    self.skipped.append(new)
        return changes | self.entries
