"""The table of E2B's routes, and the checks of who may call each."""

import functools
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from sandbin._errors import SandbinError
from sandbin._settings import Settings
from sandbin.api.compat.e2b import content, filesystem, ports, processes, wire
from sandbin.api.compat.e2b.cells import Cells
from sandbin.api.compat.e2b.control import Control
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.api.compat.e2b.sandbox import Sandbox
from sandbin.api.compat.e2b.sandboxes import Sandboxes
from sandbin.api.compat.e2b.templates import Templates
from sandbin.api.middleware.callers import basic_login, bearer_token
from sandbin.api.router import Route, Routes
from sandbin.api.routes.workspaces import WorkspaceRoutes
from sandbin.http.messages import HttpError, Request, Response
from sandbin.http.server import HandlerResult, ImmediateResponse
from sandbin.interpreter.operations import InterpreterOperations
from sandbin.service.access import TENANT_TOKEN_PREFIX
from sandbin.workspace.operations import Operations

_Handler = Callable[..., Awaitable[Response]]
_Routed = Callable[..., HandlerResult]
_KEY_PREFIX = "e2b_"  # older SDKs take no other kind of key
_STREAMED = ("/files", "/process.Process/StreamInput")


async def _health(_: Request, __: Guest, ___: User) -> Response:
    return wire.NO_CONTENT


class E2B:
    def __init__(
        self,
        settings: Settings,
        operations: Operations,
        interpreters: InterpreterOperations,
        workspaces: WorkspaceRoutes,
    ) -> None:
        self._settings = settings
        self._operations = operations
        self._workspaces = workspaces
        self._sandboxes = Sandboxes(settings, operations)
        self._templates = Templates(settings, operations, self._sandboxes)
        self._cells = Cells(interpreters)

    def table(self) -> Routes:
        control, templates = Control(self._settings, self._sandboxes), self._templates
        with_key: dict[str, dict[str, _Handler]] = {
            "/sandboxes": {"POST": control.create, "GET": control.list},
            "/v2/sandboxes": {"POST": control.create, "GET": control.list},
            "/sandboxes/*": {"GET": control.show, "DELETE": control.kill},
            "/sandboxes/*/connect": {"POST": control.connect},
            "/v2/sandboxes/*/connect": {"POST": control.connect},
            "/sandboxes/*/resume": {"POST": control.connect},
            "/sandboxes/*/timeout": {"POST": control.set_timeout},
            "/sandboxes/*/pause": {"POST": control.pause},
            "/sandboxes/*/network": {"PUT": control.set_network},
            "/sandboxes/*/metrics": {"GET": control.metrics},
            "/sandboxes/*/fork": {"POST": control.fork},
            "/sandboxes/*/snapshots": {"POST": control.snapshot},
            "/snapshots": {"GET": control.snapshots},
            "/v3/templates": {"POST": templates.request_build},
            "/v2/templates/*/builds/*": {"POST": templates.start_build},
            "/templates/tags": {"POST": templates.assign_tags, "DELETE": templates.remove_tags},
            "/templates/aliases/*": {"GET": templates.exists},
            "/templates/*": {"DELETE": templates.delete},
            "/templates/*/tags": {"GET": templates.tags},
            "/templates/*/files/*": {"GET": templates.upload_link},
            "/templates/*/builds/*/status": {"GET": templates.status},
        }
        with_token: dict[str, dict[str, _Handler]] = {
            "/health": {"GET": _health},
            "/files": {"GET": content.download, "POST": content.upload},
            "/execute": {"POST": self._cells.execute},
            "/contexts": {"POST": self._cells.create, "GET": self._cells.list_all},
            "/contexts/*": {"DELETE": self._cells.remove},
            "/contexts/*/restart": {"POST": self._cells.restart},
            "/process.Process/Start": {"POST": processes.start},
            "/process.Process/Connect": {"POST": processes.connect},
            "/process.Process/List": {"POST": processes.list_all},
            "/process.Process/Update": {"POST": processes.resize},
            "/process.Process/StreamInput": {"POST": processes.stream_input},
            "/process.Process/CloseStdin": {"POST": processes.close_stdin},
            "/process.Process/SendSignal": {"POST": processes.send_signal},
            "/filesystem.Filesystem/Stat": {"POST": filesystem.stat},
            "/filesystem.Filesystem/MakeDir": {"POST": filesystem.make_folder},
            "/filesystem.Filesystem/Move": {"POST": filesystem.move},
            "/filesystem.Filesystem/ListDir": {"POST": filesystem.list_folder},
            "/filesystem.Filesystem/Remove": {"POST": filesystem.remove},
            "/filesystem.Filesystem/WatchDir": {"POST": filesystem.watch_folder},
            "/filesystem.Filesystem/CreateWatcher": {"POST": filesystem.create_watcher},
            "/filesystem.Filesystem/GetWatcherEvents": {"POST": filesystem.watcher_events},
            "/filesystem.Filesystem/RemoveWatcher": {"POST": filesystem.remove_watcher},
        }
        routes: Routes = {
            path: {method: self._routed(check, handler) for method, handler in methods.items()}
            for check, table in ((self._with_key, with_key), (self._with_token, with_token))
            for path, methods in table.items()
        }
        # It waits for a process that may never read.
        typing = functools.partial(self._with_token, processes.send_input)
        send_input = Route(functools.partial(self._answer, typing), cancel_on_hang_up=True)
        return routes | {
            "/process.Process/SendInput": {"POST": send_input},
            "/template-files/*/*": {"PUT": self._routed(templates.upload)},
        }

    def streams_body(self, head: Request) -> bool:
        is_upload = head.method == "PUT" and head.path.startswith("/template-files/")
        is_streamed = head.method == "POST" and head.path.removesuffix("/") in _STREAMED
        return is_upload or is_streamed or ports.is_for_a_guest(head)

    def visit(self, request: Request) -> HandlerResult | None:
        """Answers a request whose host name stands for a port in a sandbox."""
        return self._routed(self._relay)(request) if ports.is_for_a_guest(request) else None

    async def _relay(self, request: Request) -> ImmediateResponse:
        port, sandbox_id = ports.named_in_host(request) or (0, "")
        await self._sandboxes.load_all()
        if not (sandbox := self._sandboxes.by_id.get(sandbox_id)):
            raise wire.gone()
        return await ports.relay(request, sandbox, port)

    def _routed(
        self, check: Callable[..., Awaitable[ImmediateResponse]], *bound: object
    ) -> _Routed:
        return functools.partial(self._answer, functools.partial(check, *bound))

    async def _answer(
        self, handler: Callable[..., Awaitable[ImmediateResponse]], request: Request, *places: str
    ) -> ImmediateResponse:
        self._workspaces.check_here()
        try:
            if self._operations.runs_elsewhere:
                raise HttpError(400, "E2B's protocol needs a single server, and this is a cluster")
            return await handler(request, *map(unquote, places))
        except (SandbinError, HttpError) as error:
            refusal = wire.as_http_error(error, when_full=507 if request.path == "/files" else 429)
            if request.path.startswith(("/process.", "/filesystem.")):
                return wire.rpc_error_reply(request, refusal)
            return wire.error_reply(refusal)

    async def _with_key(self, handler: _Handler, request: Request, *places: str) -> Response:
        key = request.headers.get("x-api-key") or bearer_token(request) or ""
        tenant = await self._workspaces.identify(key)
        if not tenant and key.startswith(_KEY_PREFIX):
            own = TENANT_TOKEN_PREFIX + key.removeprefix(_KEY_PREFIX)
            tenant = await self._workspaces.identify(own)
        if not tenant:
            raise HttpError(401, "the API key must be the operator's token or a tenant's")
        await self._sandboxes.load(tenant)
        return await handler(request, tenant, *places)

    def _sandbox(self, request: Request) -> Sandbox:
        headers, sandboxes = request.headers, self._sandboxes
        token, path = headers.get("x-access-token", ""), request.path.removesuffix("/")
        if (sandbox := sandboxes.by_token.get(token)) and sandbox.access_token == token:
            return sandbox
        # The SDKs send no other token for contexts. It cannot run code in them.
        traffic = headers.get(ports.TRAFFIC_HEADER, "")
        if path.startswith("/contexts") and (sandbox := sandboxes.by_token.get(traffic)):
            return sandbox
        if path == "/files" and "signature" in wire.read_query(request):
            return content.find_signer(request, sandboxes.by_id.values())
        sandbox_id = headers.get("e2b-sandbox-id") or (ports.named_in_host(request) or (0, ""))[1]
        if sandbox_id in sandboxes.by_id or not (sandbox_id or token):
            raise HttpError(401, "this needs the sandbox's access token, in X-Access-Token")
        raise wire.gone()

    async def _with_token(self, handler: _Handler, request: Request, *places: str) -> Response:
        await self._sandboxes.load_all()
        sandbox = self._sandbox(request)
        if handler is _health and not sandbox.running:  # a look must not resume it
            raise wire.gone()
        guest = await sandbox.guest()
        name = ""
        if request.path.startswith("/files"):
            name = wire.read_query(request).get("username", "")
        elif request.path.startswith(("/process.", "/filesystem.")):
            name = basic_login(request).partition(":")[0]
        try:
            return await handler(request, guest, await guest.user(name), *places)
        except SandbinError:
            if guest is not sandbox.running:
                raise wire.gone() from None
            raise
