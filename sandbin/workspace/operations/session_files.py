"""Operations on a live session's files."""

import io
import secrets
from typing import Any

from sandbin._errors import Conflict, NotFound
from sandbin._units import quote
from sandbin.model.operations import session_files as api
from sandbin.model.operations.workspaces import Received
from sandbin.workspace.execution.session_files import SessionFiles, Watch
from sandbin.workspace.requests import read_mode
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.uploads import UploadTarget


class SessionFileOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._watches: dict[tuple[str, str], Watch] = {}  # by the session's id, and their own
        self.handlers: Handlers = {
            api.ReadSessionFile: self.read,
            api.WriteSessionFile: self.write,
            api.RemoveSessionPath: self.remove,
            api.StatSessionPath: self.stat,
            api.ListSessionFolder: self.entries,
            api.MoveSessionPath: self.move,
            api.MakeSessionFolder: self.make_folder,
            api.StartWatch: self.start_watch,
            api.ReadWatch: self.read_watch,
            api.StopWatch: self.stop_watch,
        }

    async def _files(self, call: OperationCall[api.OnSessionFile[Any]]) -> SessionFiles:
        return SessionFiles(await self._service.session(call), call.operation.user)

    async def read(self, call: OperationCall[api.ReadSessionFile]) -> Reply:
        asked = call.operation
        return (await self._files(call)).run("read", asked.path, asked.offset, asked.length)

    async def write(self, call: OperationCall[api.WriteSessionFile]) -> Reply:
        """The content is collected first, so that an upload that is cut changes nothing."""
        asked, content, files = call.operation, call.content, await self._files(call)
        mode, uploads = read_mode(asked.mode), self._service.uploads
        if isinstance(content, bytes) and not asked.more and asked.upload is None:
            await files.write(asked.path, io.BytesIO(content), mode)
        elif isinstance(content, io.BytesIO):
            await files.write(asked.path, content, mode)
        else:
            target = UploadTarget.of((await self._service.find(call))[1])
            file = await uploads.append(target, asked.upload, content)
            if asked.more:
                return call.answer(Received(upload=uploads.keep(target, file)))
            with file:
                await files.write(asked.path, file, mode)
        return call.answer(Received())

    async def remove(self, call: OperationCall[api.RemoveSessionPath]) -> Reply:
        await (await self._files(call)).remove(call.operation.path)
        return call.answer(None)

    async def stat(self, call: OperationCall[api.StatSessionPath]) -> Reply:
        [info] = await (await self._files(call)).describe("stat", call.operation.path)
        return call.answer(info)

    async def entries(self, call: OperationCall[api.ListSessionFolder]) -> Reply:
        asked = call.operation
        found = await (await self._files(call)).describe("list", asked.path, asked.depth)
        return await self._service.threads(lambda: bytes(call.answer(found)))

    async def move(self, call: OperationCall[api.MoveSessionPath]) -> Reply:
        await (await self._files(call)).change("move", call.operation.path, call.operation.to)
        return call.answer(None)

    async def make_folder(self, call: OperationCall[api.MakeSessionFolder]) -> Reply:
        files, path = await self._files(call), call.operation.path
        try:
            await files.change("mkdir", path)
        except Conflict as error:
            if error.reason != "exists" or (await files.describe("stat", path))[0].kind == "file":
                raise
            return call.answer(False)
        return call.answer(True)

    async def start_watch(self, call: OperationCall[api.StartWatch]) -> Reply:
        asked, session = call.operation, await self._service.session(call)
        pieces = SessionFiles(session, asked.user).run("watch", asked.path, int(asked.recursive))
        key = session.id, secrets.token_hex(8)
        watch = self._watches[key] = Watch(pieces)
        watch.task.add_done_callback(lambda _: self._watches.pop(key))
        try:
            await watch.wait_until_ready()
        except BaseException:
            watch.task.cancel()
            raise
        return call.answer(key[1])

    async def _watch(self, call: OperationCall[api.OnWatch[Any]]) -> Watch:
        session = await self._service.session(call)
        if not (watch := self._watches.get((session.id, call.operation.id))):
            raise NotFound(f"this session has no watch {quote(call.operation.id)}")
        return watch

    async def read_watch(self, call: OperationCall[api.ReadWatch]) -> Reply:
        asked = call.operation
        events, place = await (await self._watch(call)).read(asked.after, asked.wait_ms / 1000)
        return call.answer(api.FileEventPage(events=events, next=place))

    async def stop_watch(self, call: OperationCall[api.StopWatch]) -> Reply:
        (await self._watch(call)).task.cancel()
        return call.answer(None)
