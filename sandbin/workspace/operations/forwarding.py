"""In a cluster, sends the operations that need a sandbox to a worker, which carries them out."""

import asyncio
import contextlib
import json
import logging
import random
from typing import Any

from sandbin import _errors
from sandbin._errors import Conflict, NotFound, SandbinError, SettingError
from sandbin.cluster.link import Unavailable
from sandbin.cluster.node import Node, NodeLost
from sandbin.model.lazy_json import Encoded
from sandbin.model.operations import images, problems
from sandbin.model.operations import workspaces as api
from sandbin.model.operations.session_files import ReadSessionFile
from sandbin.model.operations.tables import SERVICE_OPERATIONS
from sandbin.model.wire import Json, encode_exactly
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.operations import Operations
from sandbin.workspace.operations.commands import command_id_of
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.service import (
    Download,
    Handlers,
    OperationCall,
    Reply,
    WorkspaceService,
    answer_to,
)
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_log = logging.getLogger("sandbin")

_HEED_S = 2
_CONTENT = b"="  # starts an answer that is part of a file
_PIECE_BYTES = 1 << 20
_LOST = "the worker that had this stopped answering; see what the workspace now holds"
_NO_BLOBS = "workspaces in a cluster need `blobs` set, to S3 or to a folder that all machines share"
_NO_WORKER = "there is no worker; start one with sandbin worker"
_ERRORS = {name: kind for name, kind in vars(_errors).items() if isinstance(kind, type)}


def _pack(call: OperationCall[Any]) -> bytes:
    name, fields = call.operation.endpoint.name, call.operation.to_fields()
    heading = encode_exactly([name, call.tenant, fields, call.hidden, call.idempotency_key])
    return b"%b\n%b" % (heading, call.content if isinstance(call.content, bytes) else b"")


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
            if name in ("deleted", "revoked", "images removed", "problem removed"):
                await self._on_notice(name, fields)
                return b"{}"
            if not self._service.settings.blobs:
                raise SettingError(f"on a worker too, {_NO_BLOBS}")
            operation = SERVICE_OPERATIONS[name].from_fields(fields)
            call = OperationCall(Tenant(*tenant), operation, content, self._known_as, *rest)
            reply = await self._operations.perform(call)
            if isinstance(reply, Encoded):
                return bytes(reply)
            return b"".join([_CONTENT, *[piece async for piece in reply]])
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
                        await service.end_all_of(name)

    async def _on_notice(self, name: str, fields: Json) -> None:
        """Handles the news that a front end has deleted a workspace or revoked a tenant."""
        service, command_registry = self._service, self._service.command_registry.made
        if name == "deleted":
            if command_registry:
                command_registry.forget(fields["id"])
            await service.threads(forget_checkouts, await service.stores(), fields["id"])
            if fields.get("hadImage"):
                await service.threads((await service.stores()).images.sweep)
        elif name == "images removed":
            await service.run_images.forget()
            await service.threads((await service.stores()).images.sweep)
        elif name == "problem removed":
            await service.run_problems.forget()
            await service.threads((await service.stores()).problems.sweep)
        else:
            await service.end_all_of(fields["name"])


class Forwarding(Operations):
    """A front end's operations. Those that need a sandbox are forwarded to a worker."""

    runs_elsewhere = True

    def __init__(self, service: WorkspaceService, node: Node, higher: Handlers) -> None:
        super().__init__(service, higher)
        self._node = node
        node.answer_with(ForwardedCallHandler(self))

    async def perform(self, call: OperationCall[Any]) -> Reply:
        if not self.service.settings.blobs:
            raise SettingError(_NO_BLOBS)
        match call.operation:
            case api.StartCommand():
                return await self._start(call)
            case api.SendsContent():
                return await self._receive(call)
            case ReadSessionFile():
                return self._read_in_pieces(call)
            case api.DeleteWorkspace():
                _, workspace = await self.service.find(call)
                facts = {"id": workspace.id, "hadImage": "image" in workspace.settings}
                return await self._notify_after(call, "deleted", facts)
            case images.RemoveImage() | images.PruneImages():
                return await self._notify_after(call, "images removed", {})
            case images.UploadForImage() | images.MakesImage():
                return await self._ask_owner(call, "upload")
            case problems.UploadForProblem() | problems.AddProblem() | problems.VerifySolution():
                return await self._ask_owner(call, "upload")
            case problems.RemoveProblem():
                return await self._notify_after(call, "problem removed", {})
            case images.OnImageJob():
                return await self._ask_owner(call, "id")
            case api.RevokeTenant(name=name):
                return await self._notify_after(call, "revoked", {"name": name.lower()})
            case api.OpenSession():
                return await self._ask_any(call, (await self.service.find(call))[1])
            case api.CreateWorkspace(setup=setup) | api.MakeSetup(setup=setup):
                if self.service.reader.default_setup if setup is None else setup is not False:
                    return await self._ask_any(call, None)
            case api.OnCommand() | api.OnSession() | api.UpdateWorkspace():
                if answer := await self._ask_holder(call):
                    return answer
        return await super().perform(call)

    async def _ask(self, node: str | None, call: OperationCall[Any]) -> bytes | None:
        """Forward an operation to a node and return its reply, or None if the node is absent."""
        answer = await self._node.ask(node, _pack(call)) if node else None
        return answer and _unpack_answer(answer)

    async def _ask_holder(self, call: OperationCall[Any]) -> bytes | None:
        """Forward an operation to the node that runs its command or session.

        Returns None if there is no such node. The stored record then has the answer.
        """
        stores, workspace = await self.service.find(call)
        holder = workspace.holder
        if is_on_command := isinstance(call.operation, api.OnCommand):
            command_id = command_id_of(call.operation)
            holder = await self.service.threads(stores.records.holder_of, workspace, command_id)
        try:
            return await self._ask(holder, call)
        except NodeLost:
            if is_on_command:
                return None
            raise Conflict(_LOST, "lease_lost") from None

    async def _ask_any(self, call: OperationCall[Any], workspace: WorkspaceRow | None) -> bytes:
        """Forward an operation to the best available worker.

        Prefers the worker that holds the workspace's lease, then the one that has its checkout and
        is not busy, then the least busy.
        """
        link, enough = self._node.link, self.service.settings.workspace_concurrency
        last = ((workspace and await link.call("checkout", workspace.id)) or b"").decode()
        workers = [worker for worker in self._node.survey.workers if worker["slots"]]
        random.shuffle(workers)
        holder = workspace and workspace.holder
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
                if answer := await self._ask(worker["id"], call):
                    if workspace and worker["id"] != last:
                        with contextlib.suppress(Unavailable):
                            await link.call("checkout", workspace.id, worker["id"])
                    return answer
            except NodeLost:
                raise Conflict(_LOST, "lease_lost") from None
        raise Unavailable(self._node.outage or _NO_WORKER)

    async def _start(self, call: OperationCall[api.StartCommand]) -> Reply:
        """Start a command on a worker.

        Waiting for it is a separate request, so that the caller still gets the command's record if
        the worker dies.
        """
        asked, starting = call.operation, call.instead(call.operation.replace(wait=False))
        if asked.session is None:
            record = await self._ask_any(starting, (await self.service.find(call))[1])
        elif not (record := await self._ask_holder(starting) or b""):
            return await super().perform(starting)  # reports what became of the session
        if not asked.wait:
            return record
        waiting = api.GetCommand(name=asked.name, id=json.loads(record)["id"], wait=True)
        while True:
            # Retry on these errors, or the caller would send the command again.
            with contextlib.suppress(Unavailable, _errors.StoreUnreachable):
                return await self.perform(call.instead(waiting))
            await asyncio.sleep(1)

    async def _read_in_pieces(self, call: OperationCall[ReadSessionFile]) -> Download:
        offset, end = call.operation.offset, call.operation.offset + call.operation.length
        while True:
            length = min(_PIECE_BYTES, end - offset)
            part = call.instead(call.operation.replace(offset=offset, length=length))
            if not (answer := await self._ask_holder(part)):
                await self.service.session(call)  # reports what became of the session
                raise Conflict(_LOST, "lease_lost")
            if piece := answer.removeprefix(_CONTENT):
                yield piece
            if len(piece) < _PIECE_BYTES:
                return
            offset += len(piece)

    async def _receive(self, call: OperationCall[api.SendsContent]) -> Reply:
        """Handle part of an upload. All parts go to the front end that received the first."""
        owner, _, upload = (call.operation.upload or "").partition(".")
        if upload and owner != self._node.id:
            with contextlib.suppress(NodeLost):
                if answer := await self._ask(owner, call):
                    return answer
        own = call.operation.replace(upload=upload) if upload else call.operation
        received = await answer_to(own, super().perform, call)
        prefixed = f"{self._node.id}.{received.upload}"
        return call.answer(api.Received(upload=prefixed) if received.upload else received)

    async def _ask_owner(self, call: OperationCall[Any], field: str) -> Reply:
        """Forward an operation to the worker that has its upload or job, or else to any.

        A caller sees each of those ids with the worker's own before it.
        """
        owner, _, own_id = vars(call.operation).get(field, "").partition(".")
        workers = [worker["id"] for worker in self._node.survey.workers if worker["slots"]]
        if not (owner := owner or (workers and random.choice(workers))):
            raise Unavailable(self._node.outage or _NO_WORKER)
        changed = (
            call.operation.replace(**{field: own_id}) if field in vars(call.operation) else None
        )
        with contextlib.suppress(NodeLost):
            if answer := await self._ask(owner, call._replace(operation=changed or call.operation)):
                fields = json.loads(answer)
                ids = {key: f"{owner}.{fields[key]}" for key in fields.keys() & {"id", "upload"}}
                return encode_exactly(fields | ids)
        raise NotFound("the worker that had this upload or job has stopped; start again")

    async def _notify_after(self, call: OperationCall[Any], name: str, fields: Json) -> Reply:
        reply, notice = await super().perform(call), encode_exactly([name, call.tenant, fields])
        asks = [self._node.ask(worker["id"], notice) for worker in self._node.survey.workers]
        await asyncio.gather(*asks, return_exceptions=True)
        return reply
