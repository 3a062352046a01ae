"""Folders in and out, as tar. An archive is never unpacked onto a disk."""

import gzip
import tarfile
import time
import zlib
from collections.abc import Generator
from typing import IO

from sandbin._errors import BadRequest
from sandbin.workspace.log.contents import Contents, Staging
from sandbin.workspace.log.entries import (
    Changes,
    Entry,
    check_path,
    is_folder,
    join,
    shown,
    split,
    storable_time,
    to_text,
)
from sandbin.workspace.log.files import Files, placed
from sandbin.workspace.log.scope import Scope
from sandbin.workspace.log.tree import Tree

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_PIECE_BYTES = 256 << 10
_MAX_HEADER_BYTES = 1 << 16
_MAX_TARGET_BYTES = 4095
_MALFORMED = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError)
_EXTENSIONS = (
    *(tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK),
    *(tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE),
)


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_Member":
        """tarfile reads an extended header into memory, and takes a bad one for the end."""
        try:
            member = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(str(error)) from None
        if member.size < 0 or (member.type in _EXTENSIONS and member.size > _MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        return member


def _to_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _read_members(source: IO[bytes], scope: Scope) -> dict[bytes, tarfile.TarInfo]:
    members: dict[bytes, tarfile.TarInfo] = {}
    size = 0
    with _open(source) as archive:
        for count, member in enumerate(archive):
            path = check_path("a name in the archive", _to_bytes(member.name))
            if member.islnk():
                original = check_path("a link in the archive", _to_bytes(member.linkname))
                if original not in members:
                    raise BadRequest(f"{shown(path)} links to a file that the archive lacks")
                member = members[original]
            if not (member.isreg() or member.isdir() or member.issym()):
                raise BadRequest(f"{shown(path)} is a device or a FIFO, which cannot be kept")
            scope.check_quota(size := size + max(0, member.size), count)
            if path:
                members[path] = member
    return members


def _open(source: IO[bytes]) -> tarfile.TarFile:
    source.seek(0)
    zipped = source.read(2) == b"\x1f\x8b"
    source.seek(0)
    opener = tarfile.TarFile.gzopen if zipped else tarfile.TarFile.taropen
    return opener(None, "r", source, tarinfo=_Member, encoding="utf-8")


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo, staging: Staging) -> Entry:
    if member.isdir():
        return Entry("folder", member.mode & 0o1777)
    modified_ns = storable_time(int(member.mtime * 1_000_000) * 1000)
    if member.issym():
        target = _to_bytes(member.linkname)
        if not 0 < len(target) <= _MAX_TARGET_BYTES or b"\0" in target:
            raise BadRequest(f"the link {shown(_to_bytes(member.name))} has no possible target")
        return Entry("link", 0o777, *staging.add(target), modified_ns)
    stored = staging.add(archive.extractfile(member) or b"")
    return Entry("file", member.mode & 0o777, *stored, modified_ns)


def unpack(
    files: Files, contents: Contents, scope: Scope, folder: bytes, source: IO[bytes]
) -> Scope:
    """One commit, on top of what is there."""

    def plan(tree: Tree) -> Changes:
        top, found = files.resolve(scope, tree, folder)
        moved = {check_path("a path", join(top, path)): entry for path, entry in entries.items()}
        return placed(tree, moved if is_folder(found) else {top: Entry("folder", 0o755), **moved})

    files.check_free(scope)
    with Staging(contents, scope.tenant) as staging:
        try:
            members = _read_members(source, scope)
            with _open(source) as archive:
                entries = {path: _entry(archive, item, staging) for path, item in members.items()}
        except BadRequest:
            raise
        except _MALFORMED as error:
            raise BadRequest(f"the upload is not a whole tar or tar.gz archive: {error}") from None
        except RecursionError:
            raise BadRequest("the upload has too many headers for one file") from None
        return files.edit(scope, "upload", plan, staging)


def pack(
    contents: Contents, tenant: str, tree: Tree, path: bytes, entry: Entry
) -> Generator[bytes, None, None]:
    """A folder's contents by their names below it, or a file by its own name."""
    entries = tree.below(path) if is_folder(entry) else {path: entry}
    cut = len(path and path + b"/") if is_folder(entry) else len(split(path)[0])
    gathered = bytearray()
    for whole, item, pieces in contents.each(tenant, entries.items()):
        member = tarfile.TarInfo(to_text(whole[cut:]))
        member.type, member.mode = _TYPES[item.kind], item.mode
        member.mtime = (
            item.modified_ns // 1_000_000_000 if item.kind != "folder" else int(time.time())
        )
        if item.kind == "link":
            member.linkname = to_text(b"".join(pieces))
        else:
            member.size = item.size
        gathered += member.tobuf(tarfile.PAX_FORMAT, "utf-8")
        for piece in pieces:
            gathered += piece
            if len(gathered) >= _PIECE_BYTES:
                yield bytes(gathered)
                gathered.clear()
        gathered += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(gathered) + bytes(2 * tarfile.BLOCKSIZE)
