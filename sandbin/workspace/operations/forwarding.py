"""In a cluster, sends the operations that need a sandbox to a worker, which carries them out."""

import asyncio
import contextlib
import json
import logging
import random

from sandbin import _errors
from sandbin._errors import Conflict, SandbinError, SettingError
from sandbin.cluster.link import Unavailable
from sandbin.cluster.node import Node, NodeLost
from sandbin.model.wire import Json, encode_exactly
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.operations import HandlerGroup, Operations
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.requests import read_flag
from sandbin.workspace.service import OperationCall, Reply, WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_log = logging.getLogger("sandbin")

_OF_A_COMMAND = ("command", "cancel", "events", "tell")
_OF_A_SESSION = ("session", "change_session", "discard", "commit", "url", "update")
_HEED_S = 2
_LOST = "the worker that had this stopped answering; see what the workspace now holds"
_NO_BLOBS = "workspaces in a cluster need `blobs` set, to S3 or to a folder that all machines share"
_ERRORS = {name: kind for name, kind in vars(_errors).items() if isinstance(kind, type)}


def _pack(name: str, call: OperationCall) -> bytes:
    content = call.content if isinstance(call.content, bytes) else b""
    return (
        encode_exactly([name, call.tenant, call.fields, call.hidden, call.idempotency_key])
        + b"\n"
        + content
    )


def _unpack_answer(answer: bytes) -> bytes:
    if answer[:1] != b"!":
        return answer
    kind, arguments = json.loads(answer[1:])
    raise _ERRORS[kind](*arguments)


class ForwardedCallHandler:
    """Handles the operations that other nodes forward to this one.

    `known_as` is the name by which callers reach this machine's previews.
    """

    def __init__(self, operations: Operations, known_as: str | None = None) -> None:
        self._operations = operations
        self._service = operations.service
        self._known_as = known_as

    async def __call__(self, body: bytes) -> bytes:
        heading, _, content = body.partition(b"\n")
        name, tenant, fields, *rest = json.loads(heading)
        try:
            reply = await self._perform(
                name, OperationCall(Tenant(*tenant), fields, content, self._known_as, *rest)
            )
            return reply if isinstance(reply, bytes) else encode_exactly(reply)
        except SandbinError as error:
            kind = next(k for k in type(error).__mro__ if k.__module__ == _errors.__name__)
            return b"!" + encode_exactly([kind.__name__, error.args])
        except Exception:
            _log.exception("a call from a front end failed")
            return b"!" + encode_exactly(
                ["ServerError", ["a worker failed; its log has the cause"]]
            )

    async def poll_revocations(self) -> None:
        """Poll forever for revoked tenants, and end their commands and sessions.

        This is a fallback, since the notice of a revocation may not get through Redis.
        """
        service = self._service
        while True:
            await asyncio.sleep(_HEED_S)
            if not (command_registry := service.command_registry.made):
                continue
            with contextlib.suppress(SandbinError):
                tenants = (await service.stores()).tenants
                for name in command_registry.tenants - {OPERATOR.name}:
                    if not await service.threads(tenants.has, name):
                        await command_registry.end_all_of(name)

    async def _perform(self, name: str, call: OperationCall) -> Reply:
        service, command_registry = self._service, self._service.command_registry.made
        if name == "deleted":
            if command_registry:
                command_registry.forget(call.fields["id"])
            await service.threads(forget_checkouts, await service.stores(), call.fields["id"])
        elif name == "revoked":
            if command_registry:
                await command_registry.end_all_of(call.fields["name"])
        elif not service.settings.blobs:
            raise SettingError(f"on a worker too, {_NO_BLOBS}")
        else:
            return await self._operations.perform(name, call)
        return {}


class Forwarding(Operations):
    """A front end's operations. Those that need a sandbox are forwarded to a worker."""

    runs_elsewhere = True

    def __init__(self, service: WorkspaceService, node: Node, shell: HandlerGroup) -> None:
        super().__init__(service, shell)
        self._node = node
        node.answer_with(ForwardedCallHandler(self))

    async def perform(self, name: str, call: OperationCall) -> Reply:
        if not self.service.settings.blobs:
            raise SettingError(_NO_BLOBS)
        if name == "start":
            return await self._start(call)
        if name in ("write", "upload"):
            return await self._receive(name, call)
        if name in ("delete", "revoke"):
            return await self._tell_all_after(name, call)
        if name == "open_session":
            return await self._ask_any(name, call, (await self.service.find(call))[1])
        if name in ("create", "bootstrap") and self._has_setup(call):
            return await self._ask_any(name, call, None)
        return await self._ask_holder(name, call) or await super().perform(name, call)

    def _has_setup(self, call: OperationCall) -> bool:
        given = call.fields.get("setup")
        return bool(self.service.reader.default_setup) if given is None else given is not False

    async def _ask(self, node: str | None, name: str, call: OperationCall) -> bytes | None:
        """Forward an operation to a node and return its reply, or None if the node is absent."""
        answer = await self._node.ask(node, _pack(name, call)) if node else None
        return answer and _unpack_answer(answer)

    async def _ask_holder(self, name: str, call: OperationCall) -> bytes | None:
        """Forward an operation to the node that runs its command or session.

        Returns None if there is no such node. The stored record then has the answer.
        """
        if name not in (*_OF_A_COMMAND, *_OF_A_SESSION, "start"):
            return None
        stores, scope = await self.service.find(call)
        holder = scope.holder
        if name in _OF_A_COMMAND:
            command_id = str(call.fields.get("id")).lower().replace("\0", "")
            holder = await self.service.threads(stores.records.holder_of, scope, command_id)
        try:
            return await self._ask(holder, name, call)
        except NodeLost:
            if name in _OF_A_COMMAND:
                return None
            raise Conflict(_LOST, "lease_lost") from None

    async def _ask_any(self, name: str, call: OperationCall, scope: WorkspaceRow | None) -> bytes:
        """Forward an operation to the best available worker.

        Prefers the worker that holds the workspace's lease, then the one that has its checkout and
        is not busy, then the least busy.
        """
        link, enough = self._node.link, self.service.settings.workspace_concurrency
        last = ((scope and await link.call("checkout", scope.id)) or b"").decode()
        workers = [worker for worker in self._node.survey.workers if worker["slots"]]
        random.shuffle(workers)
        holder = scope and scope.holder
        for worker in sorted(
            workers,
            key=lambda w: (
                w["id"] != holder,
                w["id"] != last or w["commands"] >= enough,
                w["commands"],
            ),
        ):
            worker["commands"] += 1  # an estimate until its next heartbeat
            try:
                if answer := await self._ask(worker["id"], name, call):
                    if scope and worker["id"] != last:
                        with contextlib.suppress(Unavailable):
                            await link.call("checkout", scope.id, worker["id"])
                    return answer
            except NodeLost:
                raise Conflict(_LOST, "lease_lost") from None
        raise Unavailable(self._node.trouble or "there is no worker; start one with sandbin worker")

    async def _start(self, call: OperationCall) -> Reply:
        """Start a command on a worker.

        Waiting for it is a separate request, so that the caller still gets the command's record if
        the worker dies.
        """
        wait = read_flag("wait", call.fields.get("wait"))
        call = call._replace(fields=call.fields | {"wait": False})
        if call.fields.get("session") is None:
            record = await self._ask_any("start", call, (await self.service.find(call))[1])
        elif not (record := await self._ask_holder("start", call) or b""):
            return await super().perform("start", call)  # reports what became of the session
        if not wait:
            return record
        fields = {"name": call.fields["name"], "id": json.loads(record)["id"], "wait": True}
        while True:
            # Retry on these errors, or the caller would send the command again.
            with contextlib.suppress(Unavailable, _errors.StoreUnreachable):
                return await self.perform("command", call._replace(fields=fields))
            await asyncio.sleep(1)

    async def _receive(self, name: str, call: OperationCall) -> Reply:
        """Handle part of an upload. All parts go to the front end that received the first."""
        owner, _, upload = str(call.fields.get("upload", "")).partition(".")
        if upload and owner != self._node.id:
            with contextlib.suppress(NodeLost):
                if answer := await self._ask(owner, name, call):
                    return answer
        elif upload:
            call = call._replace(fields=call.fields | {"upload": upload})
        reply = await super().perform(name, call)
        if isinstance(reply, dict) and "upload" in reply:
            return {"upload": f"{self._node.id}.{reply['upload']}"}
        return reply

    async def _tell_all_after(self, name: str, call: OperationCall) -> Reply:
        about: Json = {"id": (await self.service.find(call))[1].id} if name == "delete" else {}
        reply = await super().perform(name, call)
        news = call._replace(fields=about | {"name": str(call.fields["name"]).lower()})
        asks = [self._ask(worker["id"], f"{name}d", news) for worker in self._node.survey.workers]
        await asyncio.gather(*asks, return_exceptions=True)
        return reply
