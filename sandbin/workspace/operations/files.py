"""Operations on a workspace's files and their history."""

import io
from collections.abc import AsyncGenerator, Callable
from typing import IO

from sandbin._errors import BadRequest
from sandbin.model.wire import Json, encode_exactly
from sandbin.workspace.editing import retention
from sandbin.workspace.requests import need_number, read_flag, read_mode, read_number, read_path
from sandbin.workspace.service import OperationCall, WorkspaceService
from sandbin.workspace.versions import archives, history
from sandbin.workspace.versions.entries import is_folder
from sandbin.workspace.versions.workspace_row import WorkspaceRow


def _folder(call: OperationCall) -> bytes:
    return read_path("" if call.fields.get("path") is None else call.fields["path"])


def _commit(call: OperationCall) -> int | None:
    return read_number("commit", call.fields.get("commit"))


class FileOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._bulk = service.bulk

    async def entries(self, call: OperationCall) -> bytes:
        path, at = _folder(call), _commit(call)
        recursive = read_flag("recursive", call.fields.get("recursive"))
        stores, scope = await self._service.find(call)

        def work() -> bytes:
            tree = scope.tree(stores.database, at)
            found, entry = stores.files.locate(scope, tree, path)
            listing = {found: entry}
            if is_folder(entry):
                versions = tree.listing(found, recursive=recursive)
                listing = {path: v.entry for path, v in versions.items() if v.entry}
            shaped = [history.describe(*item) for item in listing.items()]
            return encode_exactly({"commit": tree.commit, "kind": entry.kind, "entries": shaped})

        return await self._bulk(scope.tenant, work)

    async def read(self, call: OperationCall) -> AsyncGenerator[bytes, None]:
        path, at = read_path(call.fields.get("path")), _commit(call)
        stores, scope = await self._service.find(call)
        return self._bulk.stream(
            scope.tenant, await self._bulk(scope.tenant, stores.files.read, scope, path, at)
        )

    async def download(self, call: OperationCall) -> AsyncGenerator[bytes, None]:
        path, at = _folder(call), _commit(call)
        stores, scope = await self._service.find(call)
        tree = scope.tree(stores.database, at)
        found = await self._bulk(scope.tenant, stores.files.locate, scope, tree, path)
        return self._bulk.stream(
            scope.tenant, archives.pack(stores.contents, scope.tenant, tree, *found)
        )

    async def _receive(
        self, call: OperationCall, scope: WorkspaceRow, apply: Callable[[IO[bytes]], WorkspaceRow]
    ) -> Json:
        content, uploads = call.content, self._service.uploads
        more, upload_id = read_flag("more", call.fields.get("more")), call.fields.get("upload")
        if not isinstance(content, bytes):
            return {"commit": (await self._bulk(scope.tenant, apply, content)).head}
        file: IO[bytes] = io.BytesIO(content)
        if more or upload_id is not None:
            file = await uploads.append(scope, upload_id, content)
        if more:
            return {"upload": uploads.keep(scope, file)}

        def work() -> WorkspaceRow:
            with file:
                file.seek(0)
                return apply(file)

        return {"commit": (await self._bulk(scope.tenant, work)).head}

    async def write(self, call: OperationCall) -> Json:
        path, mode = read_path(call.fields.get("path")), read_mode(call.fields.get("mode"))
        if call.fields["path"].endswith("/"):
            raise BadRequest("path ends with a slash; add the file's name")
        stores, scope = await self._service.find(call)
        return await self._receive(call, scope, lambda f: stores.files.write(scope, path, f, mode))

    async def upload(self, call: OperationCall) -> Json:
        folder = _folder(call)
        stores, scope = await self._service.find(call)
        return await self._receive(
            call, scope, lambda f: archives.unpack(stores.files, stores.contents, scope, folder, f)
        )

    async def remove(self, call: OperationCall) -> Json:
        path = read_path(call.fields.get("path"))
        stores, scope = await self._service.find(call)
        return {"commit": (await self._bulk(scope.tenant, stores.files.remove, scope, path)).head}

    async def restore(self, call: OperationCall) -> Json:
        wanted = need_number("commit", call.fields.get("commit"))
        stores, scope = await self._service.find(call)
        return {
            "commit": (await self._bulk(scope.tenant, stores.files.restore, scope, wanted)).head
        }

    async def compact(self, call: OperationCall) -> Json:
        keep = need_number("keepVersions", call.fields.get("keepVersions"), 1)
        stores, scope = await self._service.find(call)
        return {"removed": await self._bulk(scope.tenant, retention.compact, stores, scope, keep)}

    async def history(self, call: OperationCall) -> Json:
        path, before = _folder(call), read_number("before", call.fields.get("before"))
        limit = read_number("limit", call.fields.get("limit"), 1, 10_000) or 100
        stores, scope = await self._service.find(call)
        found = await self._bulk(
            scope.tenant, history.commits, stores.database, scope, path, before, limit
        )
        return {"commits": found}

    async def diff(self, call: OperationCall) -> bytes:
        first, second = (read_number(name, call.fields.get(name)) for name in ("from", "to"))
        stores, scope = await self._service.find(call)
        new = scope.head if second is None else second
        old = max(scope.oldest, new - 1) if first is None else first

        def work() -> bytes:
            changes = history.diff(stores.database, stores.contents, scope, old, new)
            return encode_exactly({"from": old, "to": new, "changes": changes})

        return await self._bulk(scope.tenant, work)
