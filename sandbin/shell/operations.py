"""The shell and the inspector as operations on a workspace."""

import base64
import dataclasses
from collections.abc import AsyncGenerator, Callable

from sandbin._errors import BadRequest
from sandbin.model.wire import Json, camel_case, encode_exactly
from sandbin.shell.blob_links import BlobLinks
from sandbin.shell.disk import ShellFileSystem, display_path
from sandbin.shell.errors import TimeBudget
from sandbin.shell.inspection import FileVersion, Inspection
from sandbin.shell.interpreter import interpret
from sandbin.workspace.operations import Handler
from sandbin.workspace.requests import read_flag, read_path
from sandbin.workspace.service import OperationCall, WorkspaceService
from sandbin.workspace.versions.contents import INLINE_BYTES

_FIELDS = {field.name: camel_case(field.name) for field in dataclasses.fields(FileVersion)}


def _shape(version: FileVersion) -> Json:
    return {shaped: getattr(version, name) for name, shaped in _FIELDS.items()}


def _inline(content: bytes) -> Json:
    try:
        return {"content": content.decode(), "encoding": "utf8"}
    except UnicodeDecodeError:
        return {"content": base64.b64encode(content).decode(), "encoding": "base64"}


class ShellOperations:
    def __init__(
        self, service: WorkspaceService, link_key: Callable[[], bytes] | None = None
    ) -> None:
        self._service = service
        self._links = BlobLinks(link_key)
        self.handlers: dict[str, Handler] = {
            "shell": self.shell,
            "inspect_tree": self.inspect_tree,
            "inspect_read": self.inspect_read,
            "inspect_history": self.inspect_history,
            "inspect_diff": self.inspect_diff,
            "inspect_changes": self.inspect_changes,
        }

    async def shell(self, call: OperationCall) -> Json:
        text, cwd = call.fields.get("text"), call.fields.get("cwd")
        if not isinstance(text, str):
            raise BadRequest("text must be a string, such as ls /")
        cwd = display_path(read_path(cwd.lstrip("/") if isinstance(cwd, str) else cwd or "", "cwd"))
        stores, scope = await self._service.find(call)

        def work() -> Json:
            result = interpret(
                text,
                disk := ShellFileSystem(stores, scope.tenant, scope.name, cwd, cwd, TimeBudget()),
            )
            return {camel_case(name): value for name, value in result._asdict().items()} | {
                "cwd": disk.cwd
            }

        return await self._service.bulk(scope.tenant, work)

    async def _look(self, call: OperationCall, look: Callable[[Inspection, Json], Json]) -> bytes:
        stores, scope = await self._service.find(call)
        return await self._service.bulk(
            scope.tenant, lambda: encode_exactly(look(Inspection(stores, scope), call.fields))
        )

    async def inspect_tree(self, call: OperationCall) -> bytes:
        def look(inspection: Inspection, fields: Json) -> Json:
            found = inspection.tree(
                fields.get("path", "/"),
                recursive=read_flag("recursive", fields.get("recursive", True)),
                deleted=read_flag("deleted", fields.get("deleted")),
            )
            return {"entries": list(map(_shape, found))}

        return await self._look(call, look)

    async def inspect_read(self, call: OperationCall) -> bytes:
        def look(inspection: Inspection, fields: Json) -> Json:
            found = inspection.read(fields.get("path"), fields.get("version"))
            if found.size <= INLINE_BYTES:
                return _shape(found) | _inline(found.content or b"") | {"url": None}
            url = found.url
            if not url or url.startswith("file:"):
                url = self._links.sign(call.tenant.name, found.sha256 or "", found.size)
            return _shape(found) | {"content": None, "encoding": None, "url": url}

        return await self._look(call, look)

    async def inspect_history(self, call: OperationCall) -> bytes:
        def look(inspection: Inspection, fields: Json) -> Json:
            found = inspection.history(*map(fields.get, ("path", "limit", "before")))
            return {"versions": list(map(_shape, found))}

        return await self._look(call, look)

    async def inspect_diff(self, call: OperationCall) -> bytes:
        return await self._look(
            call, lambda it, fields: {"patch": it.diff(*map(fields.get, ("path", "from", "to")))}
        )

    async def inspect_changes(self, call: OperationCall) -> bytes:
        def look(inspection: Inspection, fields: Json) -> Json:
            feed = inspection.changes(fields.get("cursor") or None, fields.get("limit"))
            events = list(map(_shape, feed.events))
            return {"events": events, "cursor": feed.cursor, "more": feed.more, "gap": feed.gap}

        return await self._look(call, look)

    async def blob(self, token: str) -> AsyncGenerator[bytes, None]:
        """Stream the blob behind a signed URL from `inspect_read`, to anyone who has the URL."""
        tenant, entry = self._links.open(token)
        pieces = (await self._service.stores()).contents.pieces(tenant, b"that blob", entry)
        return self._service.bulk.stream(tenant, pieces)
