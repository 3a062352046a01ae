"""Paths, and what stands at one. A path is bytes, without a slash at either end."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import quote

Kind = Literal["file", "folder", "link"]

MAX_PATH_BYTES = 2000  # PostgreSQL indexes rows of up to 2,704
MAX_DEPTH = 128
_MAX_NAME_BYTES = 255


class TreeEntry(NamedTuple):
    kind: Kind
    mode: int
    size: int = 0
    sha256: bytes | None = None  # of a file's content, or a link's target
    modified_ns: int = 0  # not kept for folders, or every change would change its parents


FOLDER = TreeEntry("folder", 0o755)
Changes = Mapping[bytes, TreeEntry | None]  # None deletes that one path


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def differ(old: TreeEntry | None, new: TreeEntry | None) -> bool:
    """In more than their times."""
    return (old and old[:4]) != (new and new[:4])


def storable_time(ns: int) -> int:
    return max(-(1 << 63), min(ns, (1 << 63) - 1))


def split(path: bytes) -> tuple[bytes, bytes]:
    """The folder with its slash, and the name."""
    cut = path.rfind(b"/") + 1
    return path[:cut], path[cut:]


def join(folder: bytes, name: bytes) -> bytes:
    return b"/".join(filter(None, (folder, name)))


def parents(path: bytes) -> Iterator[bytes]:
    """The nearest first, and not the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def fits(path: bytes) -> bool:
    return len(path) <= MAX_PATH_BYTES and path.count(b"/") < MAX_DEPTH


def to_text(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def quote_path(path: bytes) -> str:
    return quote(to_text(path) or "/")


def check_path(label: str, path: bytes) -> bytes:
    """Returns it plain. A slash in front means the workspace's root, as none does."""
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
