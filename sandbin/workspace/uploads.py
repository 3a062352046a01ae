"""Collects an upload that spans several requests in an anonymous temporary file."""

import asyncio
import secrets
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import MIB, format_bytes, quote
from sandbin.workspace.threads import Threads, with_clear_errors
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_IDLE_S = 120
_MAX_OPEN = 32  # for a tenant
_TAR_OVERHEAD_BYTES = 2048  # for each entry


class _Upload(NamedTuple):
    workspace: WorkspaceRow
    file: IO[bytes]
    timer: asyncio.TimerHandle


class Uploads:
    def __init__(self, folder: Path, threads: Threads) -> None:
        self._folder = folder
        self._threads = threads
        self._open: dict[str, _Upload] = {}  # uploads that are waiting for their next piece
        self._files: list[tuple[str, IO[bytes]]] = []

    def _take(self, workspace: WorkspaceRow, upload_id: object) -> IO[bytes]:
        upload = self._open.get(str(upload_id))
        if not upload or upload.workspace.id != workspace.id:
            raise NotFound(f"there is no upload {quote(upload_id)}; one lapses after {_IDLE_S} s")
        self._open.pop(str(upload_id)).timer.cancel()
        return upload.file

    def _begin(self, tenant: str) -> IO[bytes]:
        self._files = [(owner, file) for owner, file in self._files if not file.closed]
        if sum(owner == tenant for owner, _ in self._files) >= _MAX_OPEN:
            raise Conflict(f"this tenant has {_MAX_OPEN} uploads unfinished", "quota")
        file = with_clear_errors(lambda: tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        self._files.append((tenant, file))
        return file

    async def append(self, workspace: WorkspaceRow, upload_id: object, piece: bytes) -> IO[bytes]:
        """Append a piece to a new or existing upload. The caller then owns the returned file."""
        file = (
            self._take(workspace, upload_id)
            if upload_id is not None
            else self._begin(workspace.tenant)
        )
        try:
            most = workspace.quota_bytes + workspace.max_entries * _TAR_OVERHEAD_BYTES + MIB
            if file.tell() + len(piece) > most:
                quota = format_bytes(workspace.quota_bytes)
                raise Conflict(
                    f"the upload is past the quota of {workspace.name}, {quota}", "quota"
                )
            await self._threads(file.write, piece)
        except BaseException:
            file.close()
            raise
        return file

    def keep(self, workspace: WorkspaceRow, file: IO[bytes]) -> str:
        """Keep the file until its next piece arrives, and return the id to send with that piece.

        The id changes with every piece, so none can be added twice or out of order.
        """
        upload_id = secrets.token_hex(16)
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_IDLE_S, lambda: self._take(workspace, upload_id).close())
        self._open[upload_id] = _Upload(workspace, file, timer)
        return upload_id

    def close(self, workspace: WorkspaceRow | None = None) -> None:
        for upload_id, upload in list(self._open.items()):
            if not workspace or upload.workspace.id == workspace.id:
                self._take(upload.workspace, upload_id).close()
