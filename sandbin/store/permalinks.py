"""One JSON file for each finished run. Every method blocks, and any thread may call it."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

VERSION = 1
RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_START = re.compile(rb'\{"version":%d,"id":"[^"]*","createdAt":(\d{1,16}),' % VERSION)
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


def _split(document: bytes) -> Permalink | None:
    """Parsing a large one would hold up every other thread. Its only newline shows it whole."""
    start = _START.match(document)
    if len(document) > _PARSED_BYTES and start and document.endswith(b"}}\n"):
        _, found, result_json = document.rpartition(_BEFORE_RESULT)
        return Permalink(document, result_json[:-2], int(start[1])) if found else None
    try:
        fields = json.loads(document)
        if fields["version"] != VERSION or not isinstance(fields["result"], dict):
            return None
        return Permalink(
            document, json.dumps(fields["result"]).encode(), float(fields["createdAt"])
        )
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return None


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
            rest = memoryview(document)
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
        if permalink and time.time() * 1000 - permalink.created_at_ms < self._lifetime_ms:
            return permalink
        return None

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
