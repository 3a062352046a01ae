"""Applies a tar archive to an image's files, as the OCI layer format says. Runs in a sandbox."""

from __future__ import annotations

import hashlib
import importlib
import io
import os
import sys
import tarfile
from typing import IO, Any, cast

from .tree import NOBODY, Attributes, Refusal, Tree, clean, is_folder, quote

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSIONS = {  # each one's first bytes, and its module
    "gzip": (b"\x1f\x8b\x08", "gzip"),
    "zstd": (b"\x28\xb5\x2f\xfd", _ZSTD),
    "xz": (b"\xfd7zXZ\0", "lzma"),
    "bzip2": (b"BZh91AY", "bz2"),
}
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_XATTR = "SCHILY.xattr."
_PIECE_BYTES = 1 << 20
_BYTES_FOR_AN_ENTRY = 4096
_MAX_ENTRIES = 1_500_000


def decompressed(source: io.BufferedReader) -> tuple[str, IO[bytes]]:
    """Returns the name of the compression, if there is one, and the plain bytes."""
    for name, (magic, module) in _COMPRESSIONS.items():
        if source.peek(len(magic)).startswith(magic):
            try:
                return name, importlib.import_module(module).open(source)
            except ImportError:
                fix = "pip install '.[images]'" if name == "zstd" else "use gzip"
                raise Refusal(f"it is compressed with {name}, which needs more: {fix}") from None
    return "", source


class _Reader:
    """Lets tarfile seek forwards in a stream, and hashes and bounds all that goes by."""

    def __init__(self, source: IO[bytes], most_bytes: int) -> None:
        self.digest = hashlib.sha256()
        self.last_read = b""
        self.extra_bytes = 0  # what the files take on disk beyond the archive's own bytes
        self._source = source
        self._most_bytes = most_bytes
        self._offset = 0

    def check(self, ahead_bytes: int) -> None:
        if self._offset + self.extra_bytes + ahead_bytes > self._most_bytes:
            raise Refusal("it unpacks to more than image_bytes allows")

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 16 * _PIECE_BYTES:
            raise Refusal("a header in it has an impossible size")
        data = self.last_read = self._source.read(size)
        self.digest.update(data)
        self._offset += len(data)
        self.check(0)
        return data

    def seek(self, offset: int) -> None:
        if offset < self._offset:
            raise Refusal("an entry in it has an impossible size")
        while self._offset < offset and self.read(min(_PIECE_BYTES, offset - self._offset)):
            pass

    def tell(self) -> int:
        return self._offset

    def seekable(self) -> bool:
        return True


def _modified_ns(member: tarfile.TarInfo) -> int:
    whole, _, fraction = member.pax_headers.get("mtime", "").partition(".")
    exact = whole + fraction[:9].ljust(9, "0")  # a float would lose the nanoseconds
    return max(0, min(int(exact) if whole.isdigit() else int(member.mtime) * 10**9, 1 << 62))


def _attributes(member: tarfile.TarInfo) -> Attributes:
    uid, gid = (each if 0 <= each <= 65535 else NOBODY for each in (member.uid, member.gid))
    xattrs = {
        name[len(_XATTR) :]: os.fsencode(value)
        for name, value in member.pax_headers.items()
        if name.startswith(_XATTR)
    }
    return Attributes(member.mode & 0o7777, uid, gid, _modified_ns(member), xattrs)


class Extraction:
    def __init__(self, tree: Tree, folder: str | None = None) -> None:
        """With a `folder`, the archive goes there, and is no layer: it may delete nothing."""
        self._tree = tree
        self._folder = folder
        self._top = clean(folder or "")
        self._own: set[str] = set()  # what this archive made, and the folders above that
        self._left_out: set[str] = set()
        self._copied: set[str] = set()  # lower layers' files that this one has hard links to
        self._copied_bytes = 0

    def apply(self, source: io.BufferedReader, most_bytes: int) -> dict[str, Any]:
        compression, plain = decompressed(source)
        reader, size = _Reader(plain, most_bytes), 0
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], reader), encoding="utf-8")
        while member := archive.next():
            archive.members = []  # type: ignore[attr-defined]  # or it would keep them all
            reader.extra_bytes += member.size if member.sparse else 0
            reader.check(member.size)
            made_before = len(self._own)
            if len(self._own) + len(self._left_out) > _MAX_ENTRIES:
                raise Refusal(f"it has more than {_MAX_ENTRIES} entries")
            try:
                self._add(archive, member)
            except OSError as error:
                if not error.strerror:
                    raise
                raise Refusal(f"{quote(member.name)} cannot be made: {error.strerror}") from None
            # An entry also costs the folders above it, and any file that it made the overlay copy.
            more = _BYTES_FOR_AN_ENTRY * max(1, len(self._own) - made_before) + self._copied_bytes
            reader.extra_bytes += more
            size, self._copied_bytes = size + member.size + more, 0
        # tarfile stops at a damaged header as if it were the end.
        if reader.last_read.strip(b"\0"):
            raise Refusal("it is cut short, or a header in it is damaged")
        reader.check(0)
        has_end = len(reader.last_read) == tarfile.BLOCKSIZE
        while reader.read(_PIECE_BYTES):
            pass
        digest = reader.digest.hexdigest()
        return {"diffId": digest, "compression": compression, "bytes": size, "hasEnd": has_end}

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        tree, names = self._tree, clean(member.name)
        if any(name.startswith(_WHITEOUT) for name in names):
            if self._folder is None and not any(name.startswith(_WHITEOUT) for name in names[:-1]):
                self._white_out(names)
            return
        if not names:
            return
        place = tree.place_of(self._top + names, make=True)
        if member.isdir():
            tree.put_folder(place, _attributes(member))
        elif member.issym():
            tree.put_link(place, member.linkname, _attributes(member))
        elif member.islnk():
            self._link(place, tree.place_of(self._top + clean(member.linkname)))
        elif content := member.isreg() and archive.extractfile(member):
            tree.put_file(place, content, _attributes(member))
        else:  # a device; or a FIFO, which would join the sandboxes that share the image
            tree.remove(place)
            self._left_out.add(place)
        while place not in self._own and place != tree.root:
            self._own.add(place)
            place = os.path.dirname(place)

    def _link(self, place: str, original: str) -> None:
        if original != place:
            self._tree.remove(place)
            if os.path.lexists(original) or original not in self._left_out:
                os.link(original, place, follow_symlinks=False)
                if original not in self._own and original not in self._copied:
                    self._copied.add(original)
                    self._copied_bytes = os.lstat(place).st_size

    def _white_out(self, names: list[str]) -> None:
        folder, name = self._tree.resolve("/".join(names[:-1])), names[-1][len(_WHITEOUT) :]
        if name in ("", ".", ".."):
            raise Refusal(f"{quote('/'.join(names))} is a whiteout that names no file")
        if names[-1] != _OPAQUE:
            self._hide(os.path.join(folder, name))
        elif is_folder(folder):
            self._hide_inside(folder)

    def _hide(self, place: str) -> None:
        """Removes what lower layers have there. A whiteout never hides its own layer's files."""
        if place not in self._own:
            self._tree.remove(place)
        elif is_folder(place):
            self._hide_inside(place)

    def _hide_inside(self, folder: str) -> None:
        for name in os.listdir(folder):
            self._hide(os.path.join(folder, name))
