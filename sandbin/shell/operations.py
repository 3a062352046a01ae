"""The shell and the inspector as operations on a workspace."""

import dataclasses
from collections.abc import Callable

from sandbin._errors import BadRequest
from sandbin.model.operations import A
from sandbin.model.operations import workspaces as api
from sandbin.model.wire import Json, content_to_json
from sandbin.shell.blob_links import BlobLinks
from sandbin.shell.disk import ShellFileSystem
from sandbin.shell.errors import TimeBudget
from sandbin.shell.inspection import Inspection, read_shell_path
from sandbin.shell.interpreter import interpret
from sandbin.workspace.requests import read_path
from sandbin.workspace.service import Download, Handlers, OperationCall, Reply, WorkspaceService


class ShellOperations:
    def __init__(
        self, service: WorkspaceService, link_key: Callable[[], bytes] | None = None
    ) -> None:
        self._service = service
        self._links = BlobLinks(link_key)
        self.handlers: Handlers = {
            api.RunShell: self.shell,
            api.InspectTree: self.tree,
            api.InspectRead: self.read,
            api.InspectHistory: self.history,
            api.InspectDiff: self.diff,
            api.InspectChanges: self.changes,
        }

    async def shell(self, call: OperationCall[api.RunShell]) -> Reply:
        if not isinstance(text := call.operation.text, str):
            raise BadRequest("text must be a string, such as ls /")
        root, given = call.operation.root, call.operation.cwd or ""
        folder = (read_shell_path if root == "/" else read_path)(given, "cwd")
        stores, workspace = await self._service.find(call)

        def work() -> api.ShellAnswer:
            names = workspace.tenant, workspace.name
            disk = ShellFileSystem(stores, *names, root, root, TimeBudget(), root)
            disk.cwd = disk.last_cwd = disk.display(folder)
            return api.ShellAnswer(**interpret(text, disk)._asdict(), cwd=disk.cwd)

        return call.answer(await self._service.bulk(workspace.tenant, work))

    async def _inspect(
        self, call: OperationCall[api.OnWorkspace[A]], inspect: Callable[[Inspection], A]
    ) -> Reply:
        stores, workspace = await self._service.find(call)
        return await self._service.bulk(
            workspace.tenant, lambda: bytes(call.answer(inspect(Inspection(stores, workspace))))
        )

    async def tree(self, call: OperationCall[api.InspectTree]) -> Reply:
        asked = call.operation
        return await self._inspect(
            call, lambda it: it.tree(asked.path, recursive=asked.recursive, deleted=asked.deleted)
        )

    async def read(self, call: OperationCall[api.InspectRead]) -> Reply:
        def inspect(inspection: Inspection) -> api.InspectedFile:
            found = inspection.read(call.operation.path, call.operation.version)
            fields: Json = dataclasses.asdict(found) | {"content": None}
            if found.kind == "link" or found.size <= self._service.settings.inline_threshold_bytes:
                fields |= content_to_json(found.content or b"")
            elif not found.url or found.url.startswith("file:"):
                fields["url"] = self._links.sign(call.tenant.name, found.sha256 or "", found.size)
            return api.InspectedFile(**fields)

        return await self._inspect(call, inspect)

    async def history(self, call: OperationCall[api.InspectHistory]) -> Reply:
        asked = call.operation
        return await self._inspect(
            call, lambda it: it.history(asked.path, asked.limit, asked.before)
        )

    async def diff(self, call: OperationCall[api.InspectDiff]) -> Reply:
        asked = call.operation
        return await self._inspect(call, lambda it: it.diff(asked.path, asked.from_, asked.to))

    async def changes(self, call: OperationCall[api.InspectChanges]) -> Reply:
        asked = call.operation
        return await self._inspect(call, lambda it: it.changes(asked.cursor or None, asked.limit))

    async def blob(self, token: str) -> Download:
        """Stream the blob behind a signed URL from `read`, to anyone who has the URL."""
        tenant, entry = self._links.open(token)
        pieces = (await self._service.stores()).contents.pieces(tenant, b"that blob", entry)
        return self._service.bulk.stream(tenant, pieces)
