"""Collects an upload that spans several requests in an anonymous temporary file."""

import asyncio
import contextlib
import io
import secrets
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import MIB, format_bytes, quote
from sandbin.workspace.threads import Threads, with_clear_errors
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_IDLE_S = 120
_MAX_OPEN = 32  # for a tenant's workspaces, and as many for its images
_TAR_OVERHEAD_BYTES = 2048  # for each entry


class UploadTarget(NamedTuple):
    tenant: str
    workspace: int | None  # None for an image
    most_bytes: int
    bound: str  # what `most_bytes` comes from, for the error

    @classmethod
    def of(cls, workspace: WorkspaceRow) -> "UploadTarget":
        most = workspace.quota_bytes + workspace.max_entries * _TAR_OVERHEAD_BYTES + MIB
        bound = f"the quota of {workspace.name}, {format_bytes(workspace.quota_bytes)}"
        return cls(workspace.tenant, workspace.id, most, bound)


class _Upload(NamedTuple):
    target: UploadTarget
    file: IO[bytes]
    timer: asyncio.TimerHandle


def _append(file: IO[bytes], piece: bytes | IO[bytes], target: UploadTarget) -> None:
    source = io.BytesIO(piece) if isinstance(piece, bytes) else piece
    while data := source.read(MIB):
        if file.tell() + len(data) > target.most_bytes:
            raise Conflict(f"the upload is past {target.bound}", "quota")
        file.write(data)
    file.flush()


class Uploads:
    def __init__(self, folder: Path, threads: Threads) -> None:
        self._folder = folder
        self._threads = threads
        self._open: dict[str, _Upload] = {}  # uploads that are waiting for their next piece
        self._files: list[tuple[tuple[str, bool], IO[bytes]]] = []
        # For callers that would rather wait than be refused, by tenant.
        self.turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MAX_OPEN // 2))

    def take(self, target: UploadTarget, upload_id: object) -> IO[bytes]:
        """End an upload. The caller then owns the returned file."""
        upload = self._open.get(str(upload_id))
        if not upload or upload.target[:2] != target[:2]:
            raise NotFound(f"there is no upload {quote(upload_id)}; one lapses after {_IDLE_S} s")
        self._open.pop(str(upload_id)).timer.cancel()
        return upload.file

    def _begin(self, target: UploadTarget) -> IO[bytes]:
        kind = target.tenant, target.workspace is None
        self._files = [(owner, file) for owner, file in self._files if not file.closed]
        if sum(owner == kind for owner, _ in self._files) >= _MAX_OPEN:
            raise Conflict(f"this tenant has {_MAX_OPEN} uploads unfinished", "quota")
        file = with_clear_errors(lambda: tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        self._files.append((kind, file))
        return file

    async def append(
        self, target: UploadTarget, upload_id: object, piece: bytes | IO[bytes]
    ) -> IO[bytes]:
        """Append a piece to a new or existing upload. The caller then owns the returned file."""
        file = self._begin(target) if upload_id is None else self.take(target, upload_id)
        try:
            await self._threads(_append, file, piece, target)
        except BaseException:
            with contextlib.suppress(OSError):  # closing would write what has just failed again
                file.close()
            raise
        return file

    async def collect(self, target: UploadTarget, pieces: AsyncIterator[bytes]) -> IO[bytes]:
        """Collect a whole upload from a stream. The caller then owns the returned file."""
        held = bytearray()
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self._begin(target))
            async for piece in pieces:
                held += piece
                if len(held) >= MIB:
                    await self._threads(_append, file, bytes(held), target)
                    held.clear()
            await self._threads(_append, file, bytes(held), target)
            stack.pop_all()
        return file

    def keep(self, target: UploadTarget, file: IO[bytes]) -> str:
        """Keep the file until its next piece arrives, and return the id to send with that piece.

        The id changes with every piece, so none can be added twice or out of order.
        """
        upload_id = secrets.token_hex(16)
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_IDLE_S, lambda: self.take(target, upload_id).close())
        self._open[upload_id] = _Upload(target, file, timer)
        return upload_id

    def close(self, workspace: int | None = None) -> None:
        for upload_id, upload in list(self._open.items()):
            if workspace in (None, upload.target.workspace):
                self.take(upload.target, upload_id).close()
