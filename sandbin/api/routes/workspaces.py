"""The routes that take a tenant's token: workspaces, images, problems, tenants and agents."""

import functools
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, unquote

from sandbin._errors import (
    BadRequest,
    Conflict,
    KeyReused,
    NotFound,
    Refused,
    SandbinError,
    StoreError,
    StoreUnreachable,
)
from sandbin._settings import Settings
from sandbin.agents.operations import AgentOperations
from sandbin.api.middleware.callers import bearer_token
from sandbin.api.replies import download_reply, json_reply, refusal_reply
from sandbin.api.router import Routes
from sandbin.api.streams.frames import fit_frames
from sandbin.api.streams.journal import JournalStream
from sandbin.api.streams.relayed import RelayedStream
from sandbin.api.streams.run import EndedStream, LiveStream
from sandbin.engine.languages.catalog import Catalog
from sandbin.engine.request import RunRequest
from sandbin.http.messages import Elsewhere, Request, Response
from sandbin.http.server import ImmediateResponse
from sandbin.http.websocket import Upgrade
from sandbin.model.lazy_json import Encoded, encode_lazily
from sandbin.model.operations import Operation
from sandbin.model.operations.agents import (
    AGENT_OPERATIONS,
    FollowJournal,
    JournalPage,
    ReadJournal,
)
from sandbin.model.operations.tables import SERVICE_OPERATIONS
from sandbin.model.operations.workspaces import GetCommand, WatchCommand
from sandbin.model.schema import fields_of, to_json
from sandbin.model.values import read_object
from sandbin.model.wire import Json, encode_exactly
from sandbin.model.workspaces import CommandRecord
from sandbin.service.access import TENANT_TOKEN_PREFIX, Access
from sandbin.service.refusal import Refusal
from sandbin.shell.operations import ShellOperations
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.service import Handler, OperationCall, answer_to

_log = logging.getLogger("sandbin")

_Answer = Callable[[Any], Awaitable[ImmediateResponse]]

_PLACE = re.compile(r"\{(\w+)\}")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]{1,253})(:[0-9]+)?")
_STATUSES = {KeyReused: 422, BadRequest: 400, Refused: 403, NotFound: 404, Conflict: 409}
_NO_TOKEN = "this route needs the operator's or a tenant's bearer token (SANDBIN_TOKEN)"


def _error_reply(error: SandbinError) -> Response:
    if isinstance(error, StoreUnreachable):
        return refusal_reply(Refusal("unavailable", str(error), 1000))
    body: Json = {"message": error.args[0] if isinstance(error, Refused) else str(error)}
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), None)
    if isinstance(error, Conflict):
        body |= {"reason": error.reason, "lease": error.lease}
    elif not status:
        _log.error("a workspace request failed: %s", error)
        body["reason"] = "store" if isinstance(error, StoreError) else "host"
    return Response(status or 500, encode_exactly(body))


def _read_fields(kind: type[Operation[Any]], request: Request, places: tuple[str, ...]) -> Json:
    endpoint = kind.endpoint
    query = request.query.encode("latin-1").decode(errors="surrogateescape")
    fields: Json = dict(pairs := parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))
    for key, field in fields_of(kind).items():
        if field.hint.item and key in fields:  # a list, whose key is repeated
            fields[key] = [value for name, value in pairs if name == key]
    if endpoint.has_json_body and request.body.strip():
        fields |= read_object(request.body, "the body")
    elif endpoint.method == "DELETE" and request.body.strip():
        raise BadRequest("a DELETE takes its fields in the query, and no body")
    for name, value in zip(endpoint.places, map(unquote, places), strict=True):
        if fields.setdefault(name, value) != value:
            raise BadRequest(f"{name} is in the path, and cannot be given again")
    return fields


async def _answer(perform: Handler, call: OperationCall[Any]) -> ImmediateResponse:
    if isinstance(reply := await perform(call), Encoded):
        return json_reply(call.operation.endpoint.status, reply)
    return await download_reply(reply)


class WorkspaceRoutes:
    def __init__(
        self,
        operations: Operations,
        agents: AgentOperations,
        shell: ShellOperations,
        access: Access,
        *,
        has_operator: bool,
        is_here: bool = True,
    ) -> None:
        """Of several engine processes, only the first has the workspaces and agents."""
        self._is_here = is_here
        self._operations = operations
        self._agents = agents
        self._service = operations.service
        self._shell = shell
        self._access = access
        self._no_token = _NO_TOKEN + (
            "" if has_operator else "; this server was started without one"
        )

    def check_here(self) -> None:
        if not self._is_here:
            raise Elsewhere(0)

    def unready_because(self) -> str | None:
        self.check_here()
        return self._service.unready_because()

    def table(self) -> Routes:
        answers: dict[type[Operation[Any]], _Answer] = {
            WatchCommand: self._stream,
            FollowJournal: self._journal,
        }
        for kinds, group in (
            (SERVICE_OPERATIONS, self._operations),
            (AGENT_OPERATIONS, self._agents),
        ):
            answers |= dict.fromkeys(kinds.values(), functools.partial(_answer, group.perform))
        routes: Routes = {}
        for kind, answer in answers.items():
            methods = routes.setdefault(_PLACE.sub("*", kind.endpoint.path), {})
            methods[kind.endpoint.method] = functools.partial(self._handle, kind, answer)
        return routes

    async def identify(self, token: str | None) -> Tenant | None:
        if token and self._access.holds_token(token):
            return OPERATOR
        # An unauthenticated request must not cause the database to be created.
        if token and token.startswith(TENANT_TOKEN_PREFIX) and self._service.has_stores:
            return await self._service.threads(
                (await self._service.stores()).tenants.holding, token
            )
        return None

    async def _tenant_of_runs(self, request: Request) -> str:
        """Returns whose images and problems the caller's runs may name. It is empty for anyone."""
        settings = self._service.settings
        is_trusted = isinstance(settings, Settings) and settings.private and not settings.token
        tenant = OPERATOR if is_trusted else await self.identify(bearer_token(request))
        return tenant.name if tenant else ""

    async def usable_images(self, request: Request) -> Response:
        """Lists the images that the caller's runs may name. It needs no token."""
        try:
            names = await self._service.run_images.names(await self._tenant_of_runs(request))
        except Refusal as refusal:
            return refusal_reply(refusal)
        except SandbinError as error:
            return _error_reply(error)
        return Response(200, encode_exactly({"images": names}))

    async def for_caller(self, request: Request, run: RunRequest, catalog: Catalog) -> RunRequest:
        """Ties a run's images and problem to its caller. Raises BadRequest if one is missing."""
        try:
            tenant = await self._tenant_of_runs(request)
            run = run.for_tenant(tenant)
            for image in filter(None, (each.image for each in run.programs)):
                await self._service.run_images.check(image)
            if run.problem:
                run = await self._service.run_problems.find(run, catalog)
        except NotFound as missing:
            hint = "" if tenant else ". Without a token, only shared images are found"
            raise BadRequest(f"{missing}{hint}") from None
        except StoreError as error:
            raise Refusal("unavailable", str(error), 1000) from None
        return run

    async def _handle(
        self, kind: type[Operation[Any]], answer: _Answer, request: Request, *places: str
    ) -> ImmediateResponse:
        self.check_here()
        try:
            if not (tenant := await self.identify(bearer_token(request))):
                return refusal_reply(Refusal("unauthorized", self._no_token))
            host = _HOST.fullmatch(request.headers.get("host", "").lower())
            fields = _read_fields(kind, request, places)
            # A WebSocket's query may also hold options for the socket itself.
            read = kind.read_known if kind.endpoint.status == 101 else kind.from_fields
            key = request.headers.get("idempotency-key") if request.method == "POST" else None
            known_as = host[1] if host else None
            answered = await answer(
                OperationCall(tenant, read(fields), request.body, known_as, idempotency_key=key)
            )
            if kind is WatchCommand and isinstance(answered, Upgrade):
                default_bytes = self._service.reader.default_output_bytes
                return answered._replace(rewrite=fit_frames(request, default_bytes))
            return answered
        except SandbinError as error:
            return _error_reply(error)

    async def blob(self, request: Request, token: str) -> ImmediateResponse:
        self.check_here()
        try:
            return await download_reply(await self._shell.blob(token))
        except SandbinError as error:
            return _error_reply(error)

    async def _stream(self, call: OperationCall[WatchCommand]) -> ImmediateResponse:
        name, command_id = call.operation.name, call.operation.id
        if self._operations.runs_elsewhere:
            await self._operations.perform(call.instead(GetCommand(name=name, id=command_id)))
            return Upgrade(functools.partial(RelayedStream, self._operations.perform, call))
        found = await self._operations.commands.control(call)
        if not isinstance(found, CommandRecord):
            return Upgrade(lambda socket: LiveStream(socket, found.transcript, found))
        return Upgrade(functools.partial(EndedStream, encode_lazily(to_json(found.result))))

    async def _journal(self, call: OperationCall[FollowJournal]) -> ImmediateResponse:
        async def read(after: int, *, wait: bool = True) -> JournalPage:
            asked = ReadJournal(id=call.operation.id, after=after, wait=wait)
            page = await answer_to(asked, self._agents.perform, call)
            stores, tenant = await self._service.stores(), call.tenant
            if tenant != OPERATOR and not await self._service.threads(
                stores.tenants.has, tenant.name
            ):
                raise Refused("this tenant was revoked", "unauthorized")
            return page

        first = await read(call.operation.after, wait=False)
        return Upgrade(functools.partial(JournalStream, first, read))
