"""Imports and exports folders as tar archives. An archive is never extracted to disk."""

import gzip
import tarfile
import time
import zlib
from collections.abc import Generator
from itertools import takewhile
from typing import IO, cast

from sandbin._errors import BadRequest
from sandbin.workspace.versions.contents import Contents, Staging
from sandbin.workspace.versions.entries import (
    Changes,
    TreeEntry,
    check_path,
    is_folder,
    join,
    parents,
    quote_path,
    split,
    storable_time,
    to_text,
)
from sandbin.workspace.versions.files import WorkspaceFiles, placed
from sandbin.workspace.versions.tree import Tree
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_PIECE_BYTES = 256 << 10
_FIRST_HEADERS_BYTES = 1 << 16
_EACH_HEADER_BYTES = 8192
_MAX_TARGET_BYTES = 4095
_MALFORMED = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError)


class _BoundedReader:
    """Limits how much tarfile can read.

    It would otherwise load an extended header into memory, whatever size the header claims.
    """

    def __init__(self, source: IO[bytes]) -> None:
        self.bytes_left = _FIRST_HEADERS_BYTES
        self.seek, self.tell, self._source = source.seek, source.tell, source

    def read(self, size: int) -> bytes:
        self.bytes_left -= size
        if size < 0 or self.bytes_left < 0:
            raise tarfile.ReadError("a header has an impossible size")
        return self._source.read(size)


def _to_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _read_members(source: IO[bytes], workspace: WorkspaceRow) -> dict[bytes, tarfile.TarInfo]:
    members: dict[bytes, tarfile.TarInfo] = {}
    folders: set[bytes] = set()  # parent folders implied by the members' names
    size, rationed = 0, _BoundedReader(source)
    with _open(cast(IO[bytes], rationed)) as archive:
        for count, member in enumerate(archive):
            rationed.bytes_left = min(
                rationed.bytes_left + _EACH_HEADER_BYTES, _FIRST_HEADERS_BYTES
            )
            archive.pax_headers, member.pax_headers = {}, {}  # or each member would keep a copy
            if member.size < 0 or archive.offset <= member.offset or member.sparse:
                raise tarfile.ReadError(
                    f"{quote_path(_to_bytes(member.name))} is sparse or has no size"
                )
            path = check_path("a name in the archive", _to_bytes(member.name))
            if member.islnk():
                original = check_path("a link in the archive", _to_bytes(member.linkname))
                if original not in members:
                    raise BadRequest(f"{quote_path(path)} links to a file that the archive lacks")
                member = members[original]
            if not (member.isreg() or member.isdir() or member.issym()):
                raise BadRequest(f"{quote_path(path)} is a device or a FIFO, which cannot be kept")
            folders.update(takewhile(lambda folder: folder not in folders, parents(path)))
            workspace.check_quota(size := size + member.size, max(count, len(folders)))
            if path:
                members[path] = member
        source.seek(archive.offset)
    if source.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile would just stop there
        raise tarfile.ReadError("it is cut short, or a header is damaged")
    return members


def _unzipped(source: IO[bytes]) -> IO[bytes]:
    zipped = source.read(2) == b"\x1f\x8b"
    source.seek(0)
    return cast(IO[bytes], gzip.GzipFile(mode="rb", fileobj=source)) if zipped else source


def _open(source: IO[bytes]) -> tarfile.TarFile:
    source.seek(0)
    return tarfile.TarFile(fileobj=source, encoding="utf-8")


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo, staging: Staging) -> TreeEntry:
    if member.isdir():
        return TreeEntry("folder", member.mode & 0o1777)
    modified_ns = storable_time(int(member.mtime * 1_000_000) * 1000)
    if member.issym():
        target = _to_bytes(member.linkname)
        if not 0 < len(target) <= _MAX_TARGET_BYTES or b"\0" in target:
            raise BadRequest(
                f"the link {quote_path(_to_bytes(member.name))} has no possible target"
            )
        return TreeEntry("link", 0o777, *staging.add(target), modified_ns)
    stored = staging.add(archive.extractfile(member) or b"")
    return TreeEntry("file", member.mode & 0o777, *stored, modified_ns)


def unpack(
    files: WorkspaceFiles,
    contents: Contents,
    workspace: WorkspaceRow,
    folder: bytes,
    source: IO[bytes],
) -> WorkspaceRow:
    """Unpack an archive into `folder` as one commit, on top of the existing files."""

    def plan(tree: Tree) -> Changes:
        top, found = files.resolve(workspace, tree, folder)
        moved = {check_path("a path", join(top, path)): entry for path, entry in entries.items()}
        return placed(
            tree, moved if is_folder(found) else {top: TreeEntry("folder", 0o755), **moved}
        )

    files.check_free(workspace)
    with Staging(contents, workspace.tenant) as staging:
        try:
            members = _read_members(source := _unzipped(source), workspace)
            with _open(source) as archive:
                # Read each member once and in order, since gzip can seek back only by restarting.
                originals = sorted(set(members.values()), key=lambda member: member.offset)
                stored = {member: _entry(archive, member, staging) for member in originals}
            entries = {path: stored[member] for path, member in members.items()}
        except BadRequest:
            raise
        except _MALFORMED as error:
            raise BadRequest(f"the upload is not a whole tar or tar.gz archive: {error}") from None
        except RecursionError:
            raise BadRequest("the upload has too many headers for one file") from None
        return files.edit(workspace, "upload", plan, staging)


def pack(
    contents: Contents, tenant: str, tree: Tree, path: bytes, entry: TreeEntry
) -> Generator[bytes, None, None]:
    """Yield a tar archive in chunks.

    A folder's entries are named relative to it, and a single file has its base name.
    """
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
