"""Workspace paths and tree entries. A path is bytes, with no trailing slash.

A path in /work has no leading slash either. Those that have one are sandbin's own, and no caller
can name them.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import quote

Kind = Literal["file", "folder", "link"]

MAX_PATH_BYTES = 2000  # PostgreSQL can index rows of up to 2,704 bytes
MAX_DEPTH = 128
_MAX_NAME_BYTES = 255
HOME = b"/home"  # the home folder, if it lasts
LAYERS = b"/layers"  # a tar file for each layer above the image, named in order from the bottom up
EVERYTHING = b"/"  # as a folder to list: /work and the rest


class TreeEntry(NamedTuple):
    kind: Kind
    mode: int
    size: int = 0
    sha256: bytes | None = None  # of a file's content, or a link's target
    modified_ns: int = 0  # not kept for folders, or every change would change its parents
    owner: int = 0  # from `pack_owner`; 0 is the workspace's own user


FOLDER = TreeEntry("folder", 0o755)
Changes = Mapping[bytes, TreeEntry | None]  # None deletes that one path


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def differ(old: TreeEntry | None, new: TreeEntry | None) -> bool:
    """Return whether two entries differ in anything but their modification time."""
    return (old and (old[:4], old.owner)) != (new and (new[:4], new.owner))


def pack_owner(uid: int, gid: int) -> int:
    return 1 << 32 | uid << 16 | gid


def unpack_owner(owner: int) -> tuple[int, int]:
    return owner >> 16 & 0xFFFF, owner & 0xFFFF


def is_in_work(path: bytes) -> bool:
    return not path.startswith(b"/")


def storable_time(ns: int) -> int:
    return max(-(1 << 63), min(ns, (1 << 63) - 1))


def split(path: bytes) -> tuple[bytes, bytes]:
    """Split a path into its folder, with the trailing slash, and its name."""
    cut = path.rfind(b"/") + 1
    return path[:cut], path[cut:]


def join(folder: bytes, name: bytes) -> bytes:
    return b"/".join(filter(None, (folder, name)))


def parents(path: bytes) -> Iterator[bytes]:
    """Yield a path's ancestors, nearest first, excluding the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def fits(path: bytes) -> bool:
    return len(path) <= MAX_PATH_BYTES and path.count(b"/") < MAX_DEPTH


def to_text(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def quote_path(path: bytes) -> str:
    return quote(to_text(path) or "/")


def check_path(label: str, path: bytes) -> bytes:
    """Validate and normalize a path.

    It is relative to the root, with or without a leading slash.
    """
    parts = [part for part in path.split(b"/") if part not in (b"", b".")]
    if b".." in parts or b"\0" in path:
        raise BadRequest(f"{label} is {quote_path(path)}; it may hold neither .. nor a NUL")
    if not fits(plain := b"/".join(parts)) or any(len(part) > _MAX_NAME_BYTES for part in parts):
        raise BadRequest(
            f"{label} is {quote_path(path)}; "
            f"it may have up to {MAX_PATH_BYTES} bytes and {MAX_DEPTH} "
            f"names, of {_MAX_NAME_BYTES} bytes each"
        )
    return plain
