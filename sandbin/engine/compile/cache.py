"""Caches compiled programs by a hash of their inputs, in memory and on disk.

Guests can see neither copy.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import tempfile
import threading
import time
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

from sandbin._units import MIB

_FOLDER = "compiled-v1"  # the format's version
_MEMORY_BYTES = 32 * MIB
_BLOCK_BYTES = 4096
_WRITE_DELAY_S = 0.005  # so as not to contend with the run that the program was compiled for


class Compiled(NamedTuple):
    program: bytes
    stdout: str
    stderr: str

    def size(self) -> int:
        return len(self.program) + len(self.stdout) + len(self.stderr) + _BLOCK_BYTES


def _encode(compiled: Compiled) -> bytes:
    body = json.dumps([compiled.stdout, compiled.stderr]).encode() + b"\n" + compiled.program
    return hashlib.sha256(body).digest() + body


def _decode(data: bytes) -> Compiled | None:
    digest, body = data[:32], data[32:]
    if hashlib.sha256(body).digest() != digest:
        return None
    texts, _, program = body.partition(b"\n")
    return Compiled(program, *json.loads(texts))


class CompileCache:
    """An LRU cache of compiled programs. A disk error only causes another compile."""

    def __init__(self, cache_dir: Path, max_bytes: int) -> None:
        self._folder = cache_dir / _FOLDER
        self._max_bytes = max_bytes
        self._recent: OrderedDict[str, Compiled] = OrderedDict()
        self._recent_bytes = 0
        self._room_bytes = 0  # what may be written before the folder is measured again
        self._writing = threading.Lock()
        self._writes: set[asyncio.Future[None]] = set()

    async def get(self, key: str) -> Compiled | None:
        if key in self._recent:
            self._recent.move_to_end(key)
            return self._recent[key]
        compiled = await asyncio.to_thread(self._read, key) if self._max_bytes else None
        if compiled:
            self._remember(key, compiled)
        return compiled

    def put(self, key: str, compiled: Compiled) -> None:
        if compiled.size() > self._max_bytes:
            return
        self._remember(key, compiled)
        if len(self._writes) < 16:  # a slow disk must not pile programs up in memory
            write = asyncio.get_running_loop().run_in_executor(None, self._write, key, compiled)
            self._writes.add(write)
            write.add_done_callback(self._writes.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._writes)

    def _remember(self, key: str, compiled: Compiled) -> None:
        if key not in self._recent:
            self._recent[key] = compiled
            self._recent_bytes += compiled.size()
        while self._recent_bytes > min(_MEMORY_BYTES, self._max_bytes):
            self._recent_bytes -= self._recent.popitem(last=False)[1].size()

    def _read(self, key: str) -> Compiled | None:
        try:
            data = (self._folder / key).read_bytes()
            os.utime(self._folder / key)
        except OSError:
            return None
        return _decode(data)

    def _write(self, key: str, compiled: Compiled) -> None:
        time.sleep(_WRITE_DELAY_S)
        with self._writing, contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                size = file.write(_encode(compiled))
            os.replace(file.name, self._folder / key)
            self._room_bytes -= size
            if self._room_bytes < 0:
                # Other processes write here too, so each takes only a little of the room.
                self._room_bytes = min(self._max_bytes - self._trim(), self._max_bytes // 64)

    def _trim(self) -> int:
        """Evicts the least recently used files if the cache is too large, and returns its size.

        It frees an extra tenth, so that the next write need not scan the folder.
        """
        files = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
        total = sum(status.st_size for status, _ in files)
        if total > self._max_bytes:
            for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
                if total <= self._max_bytes * 0.9:
                    break
                Path(path).unlink(missing_ok=True)
                total -= status.st_size
        return total
