"""Issued keys, as hashes, one JSON line each. Every method blocks."""

import contextlib
import json
import os
import time
from pathlib import Path

VERSION = 1


class KeyFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self) -> set[str]:
        """A damaged line costs its own key and no other."""
        hashes = set()
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                    entry = json.loads(line)
                    if entry["version"] == VERSION:
                        hashes.add(entry["sha256"])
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
