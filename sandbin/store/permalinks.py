"""One JSON file for each finished run. Every method blocks, and any thread may call it."""

import contextlib
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

VERSION = 1
RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_START = re.compile(rb'\{"version":%d,"id":"[^"]*","createdAt":(\d{1,16}),' % VERSION)
_END = re.compile(rb',"crc32":(\d{1,10})\}\n\Z')
_BEFORE_RESULT = b'],"result":'  # inside a string, the quotes would be escaped
_PARSED_BYTES = 256 << 10
_BLOCK_BYTES = 4096
_AFTER_SWEEP = 0.9  # of the cap, so that the next save does not set off another sweep


class Permalink(NamedTuple):
    document: bytes
    result_json: bytes
    created_at_ms: float


def compose(
    run_id: str,
    created_at_ms: int,
    program: bytes,
    chunks: Sequence[bytes],
    stats: Sequence[bytes],
    result_json: bytes,
) -> bytes:
    """Joins parts that are already JSON, in the order that `_split` relies on."""
    start = b'{"version":%d,"id":"%b","createdAt":%d,' % (VERSION, run_id.encode(), created_at_ms)
    lists = b',"chunks":[', b",".join(chunks), b'],"stats":[', b",".join(stats)
    return b"".join((start, program[1:-1], *lists, _BEFORE_RESULT, result_json, b"}\n"))


def split_whole(document: bytes) -> Permalink:
    """One that is known to be as `compose` made it."""
    start, result_at = _START.match(document), document.rfind(_BEFORE_RESULT) + len(_BEFORE_RESULT)
    return Permalink(document, document[result_at:-2], int(start[1]) if start else 0)


def _split(document: bytes) -> Permalink | None:
    """Parsing a large one would hold up every other thread, so it has a checksum instead."""
    if (start := _START.match(document)) and (end := _END.search(document, len(document) - 32)):
        if zlib.crc32(memoryview(document)[: end.start()]) != int(end[1]):
            return None
        result_at = document.rfind(_BEFORE_RESULT) + len(_BEFORE_RESULT)
        return Permalink(document, document[result_at : end.start()], int(start[1]))
    try:
        fields = json.loads(document)
        if fields["version"] != VERSION or not isinstance(fields["result"], dict):
            return None
        return Permalink(
            document, json.dumps(fields["result"]).encode(), float(fields["createdAt"])
        )
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return None


def _with_checksum(document: bytes) -> list[memoryview]:
    if len(document) <= _PARSED_BYTES:
        return [memoryview(document)]
    unclosed = memoryview(document)[: document.rindex(b"}")]
    return [unclosed, memoryview(b',"crc32":%d}\n' % zlib.crc32(unclosed))]


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


class Permalinks:
    def __init__(self, folder: Path, lifetime_ms: int, max_bytes: int) -> None:
        self._folder = str(folder)
        self._lifetime_ms = lifetime_ms
        self._max_bytes = max_bytes
        self._used_bytes = 0
        self._counting = threading.Lock()

    @property
    def over_cap(self) -> bool:
        return self._used_bytes > self._max_bytes

    def save(self, run_id: str, document: bytes) -> None:
        """A crash can leave half a file, which reads as no file; no one was told of it yet."""
        if _on_disk(len(document)) > self._max_bytes * _AFTER_SWEEP:
            raise OSError("it is larger than permalink_bytes allows")
        path = f"{self._folder}/{run_id}.json"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            fd = os.open(path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            fd = os.open(path, flags, 0o600)
        try:
            for rest in _with_checksum(document):
                while rest:
                    rest = rest[os.write(fd, rest) :]
        except OSError:
            os.unlink(path)
            raise
        finally:
            os.close(fd)
        with self._counting:
            self._used_bytes += _on_disk(len(document))

    def load(self, run_id: str) -> Permalink | None:
        """None if it is unknown, expired or damaged."""
        if not RUN_ID.fullmatch(run_id):
            return None
        try:
            permalink = _split(Path(self._folder, f"{run_id}.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        return permalink if permalink and self._is_alive(permalink.created_at_ms) else None

    def has(self, run_id: str) -> bool:
        """Judges by the file's start where it can."""
        start = None
        if RUN_ID.fullmatch(run_id):
            with contextlib.suppress(OSError), open(f"{self._folder}/{run_id}.json", "rb") as file:
                start = _START.match(file.read(128))
        return self._is_alive(int(start[1])) if start else self.load(run_id) is not None

    def _is_alive(self, created_at_ms: float) -> bool:
        return time.time() * 1000 - created_at_ms < self._lifetime_ms

    def sweep(self) -> None:
        """Removes the expired, and then the oldest while the folder is past its cap."""
        counted_before = self._used_bytes
        files = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(".json") and RUN_ID.fullmatch(entry.name[:-5]):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat()
                        files.append((status.st_mtime, entry.name, _on_disk(status.st_size)))
        total = sum(size for _, _, size in files)
        goal = self._max_bytes * _AFTER_SWEEP if total > self._max_bytes else total
        expired_before = time.time() - self._lifetime_ms / 1000
        for modified, name, size in sorted(files):
            if modified >= expired_before and total <= goal:
                break
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder}/{name}")
            total -= size
        with self._counting:
            self._used_bytes += total - counted_before
