"""The code that runs cells in a live session, as files for a guest's root."""

import importlib.util
import py_compile
import tempfile
from pathlib import Path

from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.model.files import GuestFile

CELLS_FOLDER = f"{SUPPORT_FOLDER}/sandbin_cells"
_SOURCES = Path(__file__).parent / "guest" / "cells"
_IMPORTED_AT_START = ("kernel.py", "channel.py", "imports.py", "processes.py", "results.py")


def _bytecode(name: str) -> GuestFile:
    """A guest's Python of this version then need not compile it, and any other ignores it."""
    path, unchecked = f"{CELLS_FOLDER}/{name}", py_compile.PycInvalidationMode.UNCHECKED_HASH
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "made")
        py_compile.compile(str(_SOURCES / name), str(made), path, True, 0, unchecked)
        cached = Path(importlib.util.cache_from_source(name, optimization="")).name
        return GuestFile(f"{CELLS_FOLDER}/__pycache__/{cached}", made.read_bytes(), 0o444)


def interpreter_files() -> list[GuestFile]:
    """Reads and compiles them, which blocks."""
    sources = {path.name: path.read_bytes() for path in sorted(_SOURCES.glob("*.*"))}
    return [
        *(GuestFile(f"{CELLS_FOLDER}/{name}", it, 0o444) for name, it in sources.items()),
        GuestFile(f"{CELLS_FOLDER}/__init__.py", b"", 0o444),
        *map(_bytecode, _IMPORTED_AT_START),
    ]
