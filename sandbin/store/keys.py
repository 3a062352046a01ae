"""Stores the hashes of issued keys in a file, one JSON line each. Every method blocks."""

import contextlib
import json
import os
import time
from pathlib import Path

VERSION = 1


class KeyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_bytes = 0
        self._identity: tuple[int, int] | None = None
        self.damaged_lines = 0

    def has_changed(self) -> bool:
        """Return whether the file has changed since the last `load`."""
        try:
            status = self._path.stat()
        except OSError:
            return False
        return (status.st_ino, status.st_size) != self._identity

    def load(self) -> set[str]:
        """Return the hashes added since the last call. A damaged line loses only its own key."""
        hashes = set()
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            status, before = os.fstat(lines.fileno()), self._identity
            if not before or before[0] != status.st_ino or before[1] > status.st_size:
                self._read_bytes = 0
            lines.seek(self._read_bytes)
            for line in lines:
                if line.endswith(b"\n"):  # otherwise it may still be being written
                    self._read_bytes += len(line)
                try:
                    if (entry := json.loads(line))["version"] == VERSION:
                        hashes.add(entry["sha256"])
                except (ValueError, KeyError, TypeError, RecursionError):
                    self.damaged_lines += bool(line.strip()) and line.endswith(b"\n")
            self._identity = status.st_ino, status.st_size
        return hashes

    def add(self, sha256: str) -> None:
        entry = {"version": VERSION, "sha256": sha256, "createdAt": int(time.time() * 1000)}
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(
            self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            size = file.tell()
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write((b"\n" if torn else b"") + json.dumps(entry).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
