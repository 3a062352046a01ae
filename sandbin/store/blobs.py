"""Blob stores, which hold large contents under the key `<tenant>/<sha256>`. Every method blocks."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import IO, Protocol

# The SQL condition that the content of the version `v`, of the workspace `w`, is a blob.
IS_BLOB = """v.size > 0
    AND NOT EXISTS (SELECT 1 FROM contents c WHERE c.tenant = w.tenant AND c.sha256 = v.sha256)"""
PIECE_BYTES = 1 << 20
_ABANDONED_S = 3600


class Blobs(Protocol):
    def size(self, key: str) -> int | None: ...

    def put(self, key: str, source: IO[bytes]) -> None:
        """Store a blob atomically. It is durable once this returns."""

    def pieces(self, key: str) -> Generator[bytes, None, None]:
        """Yield the blob in chunks, or nothing if it does not exist."""

    def delete(self, key: str) -> None: ...

    def url(self, key: str, seconds: int) -> str | None:
        """Return a URL that works without credentials for `seconds`, or None if unsupported."""


def blob_key(tenant: str, sha256: bytes | None) -> str:
    """Returns the key under which a tenant's content is stored."""
    return f"{tenant}/{(sha256 or b'').hex()}"


def _has_hash(key: str, pieces: Iterable[bytes]) -> bool:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return key.endswith(f"/{digest.hexdigest()}")


def is_intact(blobs: Blobs, key: str, size: int) -> bool:
    """Return whether the blob exists, has this size, and matches the hash in its key."""
    return blobs.size(key) == size and _has_hash(key, blobs.pieces(key))


def copy_blob(source: Blobs, target: Blobs, key: str) -> bool:
    """Copy a blob. If it is missing or damaged, copy nothing and return False."""
    with tempfile.TemporaryFile() as file:
        if not _has_hash(key, (p for p in source.pieces(key) if file.write(p))):
            return False
        file.seek(0)
        target.put(key, file)
    return True


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def make_durable_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_durable_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


class FolderBlobs:
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self._folder = folder
        self._incoming = folder / ".incoming"
        if read_only:
            return
        make_durable_folder(self._incoming)
        for path in self._incoming.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _ABANDONED_S:
                    path.unlink()

    def size(self, key: str) -> int | None:
        try:
            return (self._folder / key).stat().st_size
        except FileNotFoundError:
            return None

    def put(self, key: str, source: IO[bytes]) -> None:
        path = self._folder / key
        for folder in (path.parent, self._incoming):
            make_durable_folder(folder)
        fd, name = tempfile.mkstemp(dir=self._incoming)
        try:
            with open(fd, "wb") as target:
                shutil.copyfileobj(source, target, PIECE_BYTES)
                target.flush()
                os.fsync(fd)
            os.replace(name, path)
        except BaseException:
            os.unlink(name)
            raise
        sync_folder(path.parent)

    def pieces(self, key: str) -> Generator[bytes, None, None]:
        with contextlib.suppress(FileNotFoundError), (self._folder / key).open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def url(self, key: str, seconds: int) -> str | None:
        return (self._folder / key).absolute().as_uri()


class MemoryBlobs:
    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}

    def size(self, key: str) -> int | None:
        return len(self._blobs[key]) if key in self._blobs else None

    def put(self, key: str, source: IO[bytes]) -> None:
        self._blobs[key] = source.read()

    def pieces(self, key: str) -> Generator[bytes, None, None]:
        yield self._blobs.get(key, b"")

    def delete(self, key: str) -> None:
        self._blobs.pop(key, None)

    def url(self, key: str, seconds: int) -> str | None:
        return None
