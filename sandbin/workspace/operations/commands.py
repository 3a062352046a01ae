"""Operations on commands and live sessions."""

import asyncio
import contextlib
import hashlib
import hmac
import json
import uuid
from typing import TYPE_CHECKING

from sandbin._errors import Conflict, KeyReused, NotFound
from sandbin._units import MIB
from sandbin.engine.request import check_text
from sandbin.model.lazy_json import Encoded
from sandbin.model.wire import Json, encode_exactly
from sandbin.service.idempotency import read_key
from sandbin.service.messages import handle_message
from sandbin.service.transcript import finished_frame
from sandbin.submission.values import check_choice, check_object
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.requests import CommandRequest, need_number, read_flag, read_number
from sandbin.workspace.service import OperationCall, WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.workspace.execution.command import RunningCommand
    from sandbin.workspace.execution.session import Ending, LiveSession

_ENDINGS: "tuple[Ending, ...]" = ("commit", "discard")
_QUIET_S = 20  # after this long, reply with no events, before a proxy times the request out
_POLL_S = 0.1


def _fingerprint(key: str, request: CommandRequest, session: object) -> str:
    """Return an HMAC of the request, keyed by the idempotency key.

    That key is never stored, so the values of environment variables cannot be guessed from the
    result.
    """
    policy, stdin = (
        request.policy and request.policy.shown,
        hashlib.sha256(request.stdin).hexdigest(),
    )
    fields = request._asdict() | {"policy": policy, "stdin": stdin, "session": session}
    text = json.dumps(fields, sort_keys=True, default=dict)
    return hmac.digest(key.encode(errors="replace"), text.encode(), "sha256").hex()


class CommandOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._reader = service.reader
        self._threads = service.threads

    async def start(self, call: OperationCall) -> Json:
        request = self._reader.command(call.tenant, call.fields)
        wait = read_flag("wait", call.fields.get("wait"))
        stores, scope = await self._service.find(call)
        command_id = fingerprint = None
        if call.idempotency_key is not None:
            command_id = str(uuid.uuid5(uuid.UUID(int=scope.id), read_key(call.idempotency_key)))
            fingerprint = _fingerprint(call.idempotency_key, request, call.fields.get("session"))
            if await self._is_repeat(stores, scope, command_id, request, fingerprint):
                first = {"name": call.fields["name"], "id": command_id, "wait": wait}
                return await self.command(call._replace(fields=first))
        session = await self._live(call) if call.fields.get("session") is not None else None
        command_registry = await self._service.command_registry()
        command = await command_registry.start(
            call.tenant, scope, request, session, command_id=command_id, fingerprint=fingerprint
        )
        if command.fingerprint != fingerprint:  # another request used this key during the lookup
            raise KeyReused
        if wait:
            await command.finished.wait()
        return command.to_json()

    async def _is_repeat(
        self,
        stores: Stores,
        scope: WorkspaceRow,
        command_id: str,
        request: CommandRequest,
        fingerprint: str,
    ) -> bool:
        try:
            found = await self._look_in(stores, scope, command_id)
        except NotFound:
            return False
        if isinstance(found, dict):
            first, known = found, await self._threads(stores.records.fingerprint, scope, command_id)
        else:
            first, known = found.record, found.fingerprint
        # Older records have no fingerprint, so only these fields can be compared.
        recorded = (first["command"], *first["args"]), first["cwd"], first["envNames"]
        if recorded != (request.argv, request.cwd, sorted(request.env)) or known not in (
            None,
            fingerprint,
        ):
            raise KeyReused
        return True

    async def commands(self, call: OperationCall) -> Json:
        limit = read_number("limit", call.fields.get("limit"), 1, 10_000) or 100
        stores, scope = await self._service.find(call)
        return {"commands": await self._threads(stores.records.latest, scope, limit)}

    async def look_up(self, call: OperationCall) -> "RunningCommand | Json":
        """Return the RunningCommand if this process has it, and otherwise its stored record."""
        command_id = check_text("id", call.fields.get("id")).lower().replace("\0", "")
        return await self._look_in(*await self._service.find(call), command_id)

    async def _look_in(
        self, stores: Stores, scope: WorkspaceRow, command_id: str
    ) -> "RunningCommand | Json":
        command_registry = self._service.command_registry.made
        command = command_registry.commands.get(command_id) if command_registry else None
        if command and command.scope.id == scope.id:
            return command
        return await self._threads(stores.records.find, scope, command_id)

    async def control(self, call: OperationCall) -> "RunningCommand | Json":
        """Like `look_up`, but raise Conflict if the command is running in another process."""
        found = await self.look_up(call)
        if isinstance(found, dict) and not found["result"]:
            raise Conflict(
                "another process runs this command, and only that one can reach it", "busy"
            )
        return found

    async def command(self, call: OperationCall) -> Json:
        wait = read_flag("wait", call.fields.get("wait"))
        while isinstance(found := await self.look_up(call), dict):
            if found["result"] or not wait:
                return found
            await asyncio.sleep(_POLL_S)
        if wait:
            await found.finished.wait()
        return found.to_json()

    async def cancel(self, call: OperationCall) -> Json:
        if isinstance(found := await self.control(call), dict):
            return found
        found.cancel()
        await found.finished.wait()
        return found.to_json()

    async def events(self, call: OperationCall) -> bytes:
        place = read_number("after", call.fields.get("after")) or 0
        frames: list[Encoded] = []
        whole = not isinstance(found := await self.look_up(call), dict)
        if isinstance(found, dict):
            if found["result"]:
                frames.append(finished_frame(encode_exactly(found["result"])))
            else:
                await asyncio.sleep(5 * _POLL_S)
        else:
            said, changed = found.transcript, asyncio.Event()
            if not said.read(place, 1)[0] and not said.result_json:
                said.watchers.add(changed.set)
                try:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), _QUIET_S)
                finally:
                    said.watchers.discard(changed.set)
            frames, place, caught_up = said.read(place, MIB)
            if caught_up and said.result_json:
                frames.append(finished_frame(said.result_json))
        shape = b'{"events":[%b],"next":%d,"whole":%b}'
        return shape % (b",".join(map(bytes, frames)), place, encode_exactly(whole))

    async def tell(self, call: OperationCall) -> Json:
        message = check_object("message", call.fields.get("message"))
        if not isinstance(found := await self.control(call), dict):
            handle_message(message, found, found.stdin.offer)
            if message["type"] == "stdin":
                found.stdin.when_room((room := asyncio.Event()).set)
                await room.wait()
        return {}

    async def _live(self, call: OperationCall) -> "LiveSession":
        stores, scope = await self._service.find(call)
        command_registry, wanted = self._service.command_registry.made, call.fields.get("session")
        wanted = None if wanted is None else check_text("session", wanted).lower()
        if session := command_registry and command_registry.session(scope, wanted):
            session.check_open()
            return session
        lease = await self._threads(stores.leases.current, stores.database, scope)
        if lease and lease["kind"] == "session" and wanted in (None, lease["id"]):
            where = f"process {lease['pid']} on {lease['host']}"
            raise Conflict(f"the session lives in {where}; reach it through that", "busy", lease)
        raise NotFound(
            f"that session of {scope.name} has ended" if wanted else f"{scope.name} has no session"
        )

    async def open_session(self, call: OperationCall) -> Json:
        reader, fields = self._reader, call.fields
        timeout_ms, policy = (
            reader.session_ms(fields.get("timeoutMs")),
            reader.policy(fields.get("policy")),
        )
        limits = reader.asked_limits(call.tenant, fields.get("limits"))
        on_expiry = check_choice("onExpiry", fields.get("onExpiry"), _ENDINGS)
        _, scope = await self._service.find(call)
        command_registry = await self._service.command_registry()
        session = await command_registry.open_session(
            call.tenant, scope, timeout_ms, policy, limits, on_expiry
        )
        return session.to_json()

    async def session(self, call: OperationCall) -> Json:
        return (await self._live(call)).to_json()

    async def change_session(self, call: OperationCall) -> Json:
        timeout = call.fields.get("timeoutMs")
        timeout_ms = None if timeout is None else self._reader.session_ms(timeout)
        policy, session = self._reader.policy(call.fields.get("policy")), await self._live(call)
        if policy:
            session.follow(
                policy, (await self._service.command_registry()).rules(call.tenant, policy)
            )
        if timeout_ms:
            await session.extend(timeout_ms)
        return session.to_json()

    async def commit(self, call: OperationCall) -> Json:
        keep_open = read_flag("keepOpen", call.fields.get("keepOpen"))
        return (await (await self._live(call)).commit(keep_open=keep_open)).to_json()

    async def discard(self, call: OperationCall) -> Json:
        await (session := await self._live(call)).discard()
        return {"discarded": session.id}

    async def url(self, call: OperationCall) -> Json:
        port = need_number("port", call.fields.get("port"), 1, 65535)
        _, scope = await self._service.find(call)
        return {"url": (await self._live(call)).url(port, scope.settings["ports"], call.known_as)}
