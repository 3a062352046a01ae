"""Operations on commands."""

import asyncio
import contextlib
import hashlib
import uuid
from typing import TYPE_CHECKING, Any, TypeAlias

from sandbin._errors import Conflict, KeyReused, NotFound
from sandbin._units import MIB
from sandbin.model.lazy_json import Encoded
from sandbin.model.operations import workspaces as api
from sandbin.model.wire import encode_exactly, result_to_json
from sandbin.model.workspaces import CommandRecord
from sandbin.service.idempotency import fingerprint_of, read_key
from sandbin.service.messages import handle_message
from sandbin.service.transcript import finished_frame
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.requests import CommandRequest
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.workspace.execution.command import RunningCommand

_QUIET_S = 20  # after this long, reply with no events, before a proxy times the request out
_POLL_S = 0.1

_Found: TypeAlias = "RunningCommand | CommandRecord"


def _fingerprint(key: str, request: CommandRequest, session: str | None) -> str:
    policy, stdin = request.policy and request.policy.redacted, hashlib.sha256(request.stdin)
    plain = {"policy": policy, "stdin": stdin.hexdigest(), "session": session}
    return fingerprint_of(request._asdict() | plain, key)


def command_id_of(operation: api.OnCommand[Any]) -> str:
    return operation.id.lower().replace("\0", "")


class CommandOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._reader = service.reader
        self._threads = service.threads
        self.handlers: Handlers = {
            api.StartCommand: self.start,
            api.ListCommands: self.commands,
            api.GetCommand: self.command,
            api.CancelCommand: self.cancel,
            api.CommandEvents: self.events,
            api.SendInput: self.send_input,
        }

    async def start(self, call: OperationCall[api.StartCommand]) -> Reply:
        request = self._reader.command(call.tenant, asked := call.operation)
        stores, workspace = await self._service.find(call)
        command_id = fingerprint = None
        if call.idempotency_key is not None:
            command_id = str(
                uuid.uuid5(uuid.UUID(int=workspace.id), read_key(call.idempotency_key))
            )
            fingerprint = _fingerprint(call.idempotency_key, request, asked.session)
            if await self._is_repeat(stores, workspace, command_id, request, fingerprint):
                first = api.GetCommand(name=asked.name, id=command_id, wait=asked.wait)
                return await self.command(call.instead(first))
        session = None if asked.session is None else await self._service.session(call)
        command_registry = await self._service.command_registry()
        command = await command_registry.start(
            call.tenant, workspace, request, session, command_id=command_id, fingerprint=fingerprint
        )
        if command.fingerprint != fingerprint:  # another request used this key during the lookup
            raise KeyReused
        if asked.wait:
            await command.finished.wait()
        return call.answer(command.record)

    async def _is_repeat(
        self,
        stores: Stores,
        workspace: WorkspaceRow,
        command_id: str,
        request: CommandRequest,
        fingerprint: str,
    ) -> bool:
        try:
            found = await self._look_in(stores, workspace, command_id)
        except NotFound:
            return False
        if isinstance(found, CommandRecord):
            first, known = (
                found,
                await self._threads(stores.records.fingerprint, workspace, command_id),
            )
        else:
            first, known = found.record, found.fingerprint
        # Older records have no fingerprint, so only these fields can be compared.
        recorded = (first.command, *first.args), first.cwd, first.env_names
        is_same = recorded == (request.argv, request.cwd, sorted(request.env))
        if not is_same or known not in (None, fingerprint):
            raise KeyReused
        return True

    async def commands(self, call: OperationCall[api.ListCommands]) -> Reply:
        stores, workspace = await self._service.find(call)
        return call.answer(
            await self._threads(stores.records.latest, workspace, call.operation.limit)
        )

    async def look_up(self, call: OperationCall[api.OnCommand[Any]]) -> _Found:
        """Return the RunningCommand if this process has it, and otherwise its stored record."""
        return await self._look_in(*await self._service.find(call), command_id_of(call.operation))

    async def _look_in(self, stores: Stores, workspace: WorkspaceRow, command_id: str) -> _Found:
        command_registry = self._service.command_registry.made
        command = command_registry.commands.get(command_id) if command_registry else None
        if command and command.workspace.id == workspace.id:
            return command
        return await self._threads(stores.records.find, workspace, command_id)

    async def control(self, call: OperationCall[api.OnCommand[Any]]) -> _Found:
        """Like `look_up`, but raise Conflict if the command is running in another process."""
        if isinstance(found := await self.look_up(call), CommandRecord) and not found.result:
            raise Conflict(
                "another process runs this command, and only that one can reach it", "busy"
            )
        return found

    async def command(self, call: OperationCall[api.GetCommand]) -> Reply:
        while isinstance(found := await self.look_up(call), CommandRecord):
            if found.result or not call.operation.wait:
                return call.answer(found)
            await asyncio.sleep(_POLL_S)
        if call.operation.wait:
            await found.finished.wait()
        return call.answer(found.record)

    async def cancel(self, call: OperationCall[api.CancelCommand]) -> Reply:
        if isinstance(found := await self.control(call), CommandRecord):
            return call.answer(found)
        found.cancel()
        await found.finished.wait()
        return call.answer(found.record)

    async def events(self, call: OperationCall[api.CommandEvents]) -> Reply:
        """Answers with an `EventPage`, put together from frames that are JSON already."""
        place, found = call.operation.after, await self.look_up(call)
        frames: list[Encoded] = []
        if not isinstance(found, CommandRecord):
            transcript, changed = found.transcript, asyncio.Event()
            if not transcript.read(place, 1)[0] and not transcript.result_json:
                transcript.watchers.add(changed.set)
                try:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), _QUIET_S)
                finally:
                    transcript.watchers.discard(changed.set)
            frames, place, caught_up = transcript.read(place, MIB)
            if caught_up and transcript.result_json:
                frames.append(finished_frame(transcript.result_json))
        elif found.result:
            frames.append(finished_frame(encode_exactly(result_to_json(found.result))))
        else:
            await asyncio.sleep(5 * _POLL_S)
        whole = encode_exactly(not isinstance(found, CommandRecord))
        return b'{"events":[%b],"next":%d,"whole":%b}' % (
            b",".join(map(bytes, frames)),
            place,
            whole,
        )

    async def send_input(self, call: OperationCall[api.SendInput]) -> Reply:
        if not isinstance(found := await self.control(call), CommandRecord):
            handle_message(message := call.operation.message, found, found.stdin.offer)
            if message["type"] == "stdin":
                found.stdin.when_room((room := asyncio.Event()).set)
                await room.wait()
        return call.answer(None)
