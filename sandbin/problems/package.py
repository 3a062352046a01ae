"""The files of an uploaded zip. Nothing is unpacked by its name, so no name can lead anywhere."""

import codecs
import contextlib
import functools
import io
import posixpath
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from sandbin._errors import BadRequest
from sandbin._units import GIB, MIB, format_bytes, quote
from sandbin.workspace.versions.contents import Staging

_MAX_ENTRIES = 100_000
_MAX_DIRECTORY_BYTES = 16 * MIB
_MAX_FILE_BYTES = 2 * GIB
_MAX_TEXT_BYTES = 4 * MIB  # of a file that is parsed or compiled
_MAX_PATH_BYTES = 1024
_MAX_LINKS = 8
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)


class _Bounded(io.FileIO):
    """zipfile reads a whole directory in one call, however large the archive says that it is."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_DIRECTORY_BYTES:
            raise BadRequest(f"the zip lists more than {_MAX_ENTRIES} files, or is damaged")
        return super().read(size)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if whence == 0 and offset < 0:
            raise zipfile.BadZipFile("an offset lies before its start")
        return super().seek(offset, whence)


def _is_ignored(path: str) -> bool:
    parts = path.split("/")
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
    return (is_hidden and parts[-1] != ".timelimit") or path.endswith("~")


def _checked_name(entry: zipfile.ZipInfo) -> str:
    path = entry.orig_filename.replace("\\", "/")  # as older tools on Windows write it
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or path.startswith("/") or path[1:3] == ":/" or "\0" in path:
        raise BadRequest(f"the package has {quote(path)}, which leads out of it")
    if len(path.encode()) > _MAX_PATH_BYTES or len(parts) > 32:
        raise BadRequest(f"the package has {quote(path)}, which is too long a path")
    return "/".join(parts)


def _check_entry(path: str, entry: zipfile.ZipInfo) -> None:
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFLNK):
        raise BadRequest(f"{quote(path)} is neither a file nor a link")
    if entry.flag_bits & 1:
        raise BadRequest(f"{quote(path)} is encrypted")
    # zipfile puts no bound on what one step of the other methods may give.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadRequest(f"{quote(path)} is not compressed with deflate; use an ordinary zip")
    if entry.file_size > _MAX_FILE_BYTES:
        most = format_bytes(_MAX_FILE_BYTES)
        raise BadRequest(
            f"{quote(path)} unpacks to {entry.file_size} bytes; a file may have {most}"
        )


class Package:
    def __init__(
        self, archive: IO[bytes], staging: Staging, folder: Path, most_bytes: int, *, binary: bool
    ) -> None:
        """`folder` is for temporary files. With `binary`, tests are stored byte for byte."""
        self.sizes: dict[str, int] = {}  # of each content that was stored
        self._staging = staging
        self._folder = folder
        self._binary = binary
        self._stored: dict[zipfile.ZipInfo, str] = {}
        try:
            self._zip = zipfile.ZipFile(_Bounded(archive.fileno(), closefd=False))
        except _DAMAGE as error:
            raise BadRequest(f"the package is not a whole zip: {error}") from None
        entries = self._list(most_bytes)
        self._entries = {path: self._follow(entries, path) for path in sorted(entries)}

    def _list(self, most_bytes: int) -> dict[str, zipfile.ZipInfo]:
        if len(self._zip.infolist()) > _MAX_ENTRIES:
            raise BadRequest(f"the zip lists more than {_MAX_ENTRIES} files")
        entries, size = {}, 0
        for entry in self._zip.infolist():
            path = _checked_name(entry)
            if not path or entry.orig_filename.endswith(("/", "\\")) or _is_ignored(path):
                continue
            _check_entry(path, entry)
            if path in entries:
                raise BadRequest(f"the package has {quote(path)} twice")
            if (size := size + entry.file_size) > most_bytes:
                most = f"problem_bytes, which is {format_bytes(most_bytes)}"
                raise BadRequest(f"with {quote(path)}, the package unpacks to more than {most}")
            entries[path] = entry
        tops = {path.partition("/")[0] for path in entries}
        if len(tops) == 1 and not tops & {*entries, "sample", "samples"}:  # a zip of the folder
            return {path.partition("/")[2]: entry for path, entry in entries.items()}
        return entries

    def _follow(self, entries: dict[str, zipfile.ZipInfo], link: str) -> zipfile.ZipInfo:
        path = link
        for _ in range(_MAX_LINKS):
            if not (entry := entries.get(path)):
                break
            if not stat.S_ISLNK(entry.external_attr >> 16):
                return entry
            with self._open(path, entry) as file:
                target = file.read(_MAX_PATH_BYTES).decode(errors="replace")
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        raise BadRequest(f"{quote(link)} is a link, and leads to no file in the package")

    @contextlib.contextmanager
    def _open(self, path: str, entry: zipfile.ZipInfo | None = None) -> Iterator[IO[bytes]]:
        if not (entry := entry or self._entries.get(path)):
            raise BadRequest(f"the package lacks {quote(path)}")
        try:
            with self._zip.open(entry) as file:
                yield file
        except UnicodeError:
            raise BadRequest(f"{quote(path)} is not text; save it as UTF-8") from None
        except _DAMAGE as error:
            raise BadRequest(f"{quote(path)} is damaged: {error}") from None

    def __contains__(self, path: str) -> bool:
        return path in self._entries

    @functools.cached_property
    def _folders(self) -> dict[str, list[str]]:
        folders: dict[str, list[str]] = {}
        for path in self._entries:
            folder = path
            while folder:
                folder = posixpath.dirname(folder)
                folders.setdefault(folder, []).append(path)
        return folders

    def below(self, folder: str) -> list[str]:
        """Returns the paths of all the files below a folder, in order."""
        return self._folders.get(folder, [])

    def children(self, folder: str) -> list[str]:
        """Returns the paths of a folder's own files and folders."""
        depth = folder.count("/") + 1 + bool(folder)
        return sorted({"/".join(path.split("/")[:depth]) for path in self.below(folder)})

    def read(self, path: str) -> bytes:
        with self._open(path) as file:
            if len(data := file.read(_MAX_TEXT_BYTES + 1)) <= _MAX_TEXT_BYTES:
                return data
        raise BadRequest(f"{quote(path)} has more than {format_bytes(_MAX_TEXT_BYTES)}")

    def _add(self, source: IO[bytes] | bytes) -> str:
        size, sha256 = self._staging.add(source)
        self.sizes[sha256.hex()] = size
        return sha256.hex()

    def store_file(self, path: str, change: Callable[[bytes], bytes] = bytes) -> str:
        """Stores a small file, such as a source, and returns its content's name."""
        return self._add(change(self.read(path)))

    def store_test(self, path: str) -> str:
        """Stores an input or an answer. Text becomes UTF-8 with LF line ends."""
        if (entry := self._entries.get(path)) in self._stored:
            return self._stored[entry]
        with self._open(path) as file, tempfile.TemporaryFile(dir=self._folder) as copy:
            start, has_returns, has_zeros = file.read(3), False, False
            file.seek(0)
            while piece := file.read(MIB):
                has_returns, has_zeros = has_returns or b"\r" in piece, has_zeros or b"\0" in piece
                copy.write(piece)
            is_wide = start.startswith(_UTF_16_MARKS)
            needs_change = is_wide or (not has_zeros and (has_returns or start == codecs.BOM_UTF8))
            if needs_change and not self._binary:
                file.seek(0)
                copy.truncate(copy.seek(0))
                text = io.TextIOWrapper(
                    file, "utf-16" if is_wide else "utf-8-sig", "surrogateescape"
                )
                shutil.copyfileobj(text, codecs.getwriter("utf-8")(copy, "surrogateescape"))
            copy.seek(0)
            content = self._stored[self._entries[path]] = self._add(copy)
        return content
