"""Precompiles the C++ headers that are in demand, and keeps them on disk within a bound.

A header is built in a sandbox of its own, which never sees a caller's files. Compiles only read it.
"""

import asyncio
import hashlib
import logging
import time
from pathlib import Path
from typing import NamedTuple

from sandbin._native import CommandLine
from sandbin._units import MIB
from sandbin.engine.compile import prepared
from sandbin.engine.compile.sandboxes import BuildSandboxes
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

_FOLDER = "headers-v1"  # the format's version
_GUEST_FOLDER = f"{SUPPORT_FOLDER}/headers"
_FILE = "first.h"
_LARGEST_BYTES = 256 * MIB  # gcc 12 makes 100 to 130 MiB of bits/stdc++.h
_LIMITS = Limits(
    memory_bytes=1024 * MIB,
    wall_clock_ms=120_000,
    file_size_bytes=_LARGEST_BYTES,
    tmpfs_bytes=_LARGEST_BYTES,
    open_files=1024,
)
# Without a pause, more headers than fit on disk would evict and rebuild each other without end.
_REBUILD_S = 600
_MOST_BUILDS = 8  # within that time, whatever flags callers choose


class Header(NamedTuple):
    name: str
    flags: tuple[str, ...]


class PrecompiledHeaders:
    def __init__(
        self,
        sandboxes: BuildSandboxes,
        plain: SandboxSpec,
        cache_dir: Path,
        max_bytes: int,
        spare_memory_bytes: int,
    ) -> None:
        """With too little disk or memory, it builds nothing, and uses what others have built."""
        self._sandboxes = sandboxes
        self._plain = plain
        self._folder = cache_dir / _FOLDER
        self._max_bytes = max_bytes
        self._can_build = max_bytes >= _LARGEST_BYTES and spare_memory_bytes >= _LIMITS.memory_bytes
        # Both are bounded, since headers and flags come from short lists.
        self._wanted: set[Header] = set()
        self._built_at: dict[Header, float] = {}
        self._building: asyncio.Task[None] | None = None
        language = sandboxes.language
        binds = {_GUEST_FOLDER: self._folder}
        self.spec = sandboxes.spec(language.entry.compile, language.compile_limits, binds)

    async def find(self, header: Header) -> str | None:
        """Returns the path to give to `-include`, or None if the header is not built yet.

        The second miss starts a build in the background, so a lone compile pays for none.
        """
        folder, is_built = await asyncio.to_thread(self._look_up, header)
        if is_built:
            return f"{_GUEST_FOLDER}/{folder.name}/{_FILE}"
        if header in self._wanted and self._may_build(header):
            self._built_at[header] = time.monotonic()
            self._building = asyncio.create_task(self._build(header, folder))
        self._wanted.add(header)
        return None

    def _look_up(self, header: Header) -> tuple[Path, bool]:
        toolchain = self._sandboxes.language.toolchain
        recipe = (toolchain.fingerprint(), toolchain.last_changes(), header)
        folder = self._folder / hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]
        prepared.mark_used(folder)
        return folder, prepared.is_whole(folder)

    def _may_build(self, header: Header) -> bool:
        is_busy = self._building and not self._building.done()
        recent = [it for it, at in self._built_at.items() if time.monotonic() < at + _REBUILD_S]
        is_due = header not in recent and len(recent) < _MOST_BUILDS
        return self._can_build and not is_busy and is_due

    async def _build(self, header: Header, destination: Path) -> None:
        def keep(work: int) -> None:
            prepared.publish(work, destination, parent_mode=0o755)  # compiles see the parent
            prepared.trim(self._folder, self._max_bytes)

        program = self._sandboxes.language.toolchain.program
        argv = (program, *header.flags, "-x", "c++-header", _FILE)
        line = CommandLine(argv, self._plain.environment, _LIMITS.stack_bytes)
        source = GuestFile(_FILE, f"#include <{header.name}>\n".encode())
        try:
            outcome, _, _ = await self._sandboxes.execute(
                self._plain, [source], keep, line, _LIMITS
            )
        except (Failure, OSError) as error:
            _log.warning("could not precompile <%s>: %s", header.name, error)
            return
        if outcome.judgement.verdict != "ok":
            _log.info("could not precompile <%s>: %s", header.name, outcome.stderr[-500:])
        # Parked sandboxes may show a folder that was deleted and made again.
        self._sandboxes.launcher.discard(self.spec)

    async def close(self) -> None:
        if self._building:
            self._building.cancel()
            await asyncio.wait([self._building])
