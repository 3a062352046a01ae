"""Operations on a workspace's files and their history."""

import io
import re
from collections.abc import Callable
from typing import IO

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.operations import workspaces as api
from sandbin.workspace.editing import retention
from sandbin.workspace.requests import read_mode, read_path
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.uploads import UploadTarget
from sandbin.workspace.versions import archives, history
from sandbin.workspace.versions.entries import is_folder
from sandbin.workspace.versions.workspace_row import WorkspaceRow


def _path_in(workspace: WorkspaceRow, value: object, label: str = "path") -> bytes:
    """On an image, /testbed is a real folder, so it must not be taken for /work/testbed."""
    path = read_path(value, label)
    if "image" in workspace.settings and path and re.match(r"/+(?!/|work/)", str(value)):
        raise BadRequest(
            f"{label} is {quote(value)}, and only /work can be reached this way; "
            "for the rest of an image, use a command such as cp or cat"
        )
    return path


class FileOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._bulk = service.bulk
        self.handlers: Handlers = {
            api.ListEntries: self.entries,
            api.ReadFile: self.read,
            api.WriteFile: self.write,
            api.RemovePath: self.remove,
            api.Download: self.download,
            api.Upload: self.upload,
            api.History: self.history,
            api.Diff: self.diff,
            api.Restore: self.restore,
            api.Compact: self.compact,
        }

    async def entries(self, call: OperationCall[api.ListEntries]) -> Reply:
        stores, workspace = await self._service.find(call)
        path = _path_in(workspace, (asked := call.operation).path)

        def work() -> bytes:
            tree = workspace.tree(stores.database, asked.commit)
            found, entry = stores.files.locate(workspace, tree, path)
            listing = {found: entry}
            if is_folder(entry):
                versions = tree.listing(found, recursive=asked.recursive)
                listing = {path: v.entry for path, v in versions.items() if v.entry}
            rows = [history.describe(*item) for item in listing.items()]
            return bytes(
                call.answer(api.Listing(commit=tree.commit, kind=entry.kind, entries=rows))
            )

        return await self._bulk(workspace.tenant, work)

    async def read(self, call: OperationCall[api.ReadFile]) -> Reply:
        stores, workspace = await self._service.find(call)
        path, at = _path_in(workspace, call.operation.path), call.operation.commit
        pieces = await self._bulk(workspace.tenant, stores.files.read, workspace, path, at)
        return self._bulk.stream(workspace.tenant, pieces)

    async def download(self, call: OperationCall[api.Download]) -> Reply:
        stores, workspace = await self._service.find(call)
        path = _path_in(workspace, call.operation.path)
        tree = workspace.tree(stores.database, call.operation.commit)
        found = await self._bulk(workspace.tenant, stores.files.locate, workspace, tree, path)
        pieces = archives.pack(stores.contents, workspace.tenant, tree, *found)
        return self._bulk.stream(workspace.tenant, pieces)

    async def _receive(
        self,
        call: OperationCall[api.SendsContent],
        workspace: WorkspaceRow,
        apply: Callable[[IO[bytes]], WorkspaceRow],
    ) -> Reply:
        asked, content, uploads = call.operation, call.content, self._service.uploads
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        if isinstance(content, bytes) and (asked.more or asked.upload is not None):
            file = await uploads.append(target := UploadTarget.of(workspace), asked.upload, content)
            if asked.more:
                return call.answer(api.Received(upload=uploads.keep(target, file)))

        def work() -> WorkspaceRow:
            if file is content:
                return apply(file)  # the library's caller owns it
            with file:
                file.seek(0)
                return apply(file)

        return call.answer(api.Received(commit=(await self._bulk(workspace.tenant, work)).head))

    async def write(self, call: OperationCall[api.WriteFile]) -> Reply:
        stores, workspace = await self._service.find(call)
        path, mode = _path_in(workspace, call.operation.path), read_mode(call.operation.mode)
        if str(call.operation.path).endswith("/"):
            raise BadRequest("path ends with a slash; add the file's name")
        return await self._receive(
            call, workspace, lambda f: stores.files.write(workspace, path, f, mode)
        )

    async def upload(self, call: OperationCall[api.Upload]) -> Reply:
        stores, workspace = await self._service.find(call)
        folder = _path_in(workspace, call.operation.path)
        return await self._receive(
            call,
            workspace,
            lambda f: archives.unpack(stores.files, stores.contents, workspace, folder, f),
        )

    async def remove(self, call: OperationCall[api.RemovePath]) -> Reply:
        stores, workspace = await self._service.find(call)
        path = _path_in(workspace, call.operation.path)
        return call.answer(
            (await self._bulk(workspace.tenant, stores.files.remove, workspace, path)).head
        )

    async def restore(self, call: OperationCall[api.Restore]) -> Reply:
        stores, workspace = await self._service.find(call)
        workspace = await self._bulk(
            workspace.tenant, stores.files.restore, workspace, call.operation.commit
        )
        return call.answer(workspace.head)

    async def compact(self, call: OperationCall[api.Compact]) -> Reply:
        (stores, workspace), keep = await self._service.find(call), call.operation.keep_versions
        return call.answer(
            await self._bulk(workspace.tenant, retention.compact, stores, workspace, keep)
        )

    async def history(self, call: OperationCall[api.History]) -> Reply:
        (stores, workspace), asked = await self._service.find(call), call.operation
        wanted = _path_in(workspace, asked.path), asked.before, asked.limit
        found = await self._bulk(
            workspace.tenant, history.commits, stores.database, workspace, *wanted
        )
        return call.answer(found)

    async def diff(self, call: OperationCall[api.Diff]) -> Reply:
        (stores, workspace), asked = await self._service.find(call), call.operation
        new = workspace.head if asked.to is None else asked.to
        old = max(workspace.oldest, new - 1) if asked.from_ is None else asked.from_
        only = [_path_in(workspace, path, "paths") for path in asked.paths or ()]

        def work() -> bytes:
            compared = stores.database, stores.contents, workspace, old, new, only
            changes = history.diff(*compared, gitignore=asked.gitignore)
            return bytes(call.answer(api.Difference(from_=old, to=new, changes=changes)))

        return await self._bulk(workspace.tenant, work)
