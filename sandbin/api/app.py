"""The table of routes."""

from collections.abc import Sequence

from sandbin._settings import Settings
from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.e2b.routes import E2B
from sandbin.api.compat.routes import peer_routes, shared_languages_route
from sandbin.api.middleware.browsers import BrowserGuard
from sandbin.api.middleware.callers import account_of_peer
from sandbin.api.replies import reply
from sandbin.api.router import Route, Router, Routes
from sandbin.api.routes.keys import KeyRoutes
from sandbin.api.routes.metrics import MetricsRoutes
from sandbin.api.routes.pages import Pages
from sandbin.api.routes.runs import RunRoutes
from sandbin.api.routes.status import StatusRoutes
from sandbin.api.routes.workspaces import WorkspaceRoutes
from sandbin.http.messages import HttpError, Request, Response
from sandbin.http.server import HandlerResult
from sandbin.service.backend import RunBackend


class Api:
    def __init__(
        self,
        settings: Settings,
        service: RunBackend,
        workspaces: WorkspaceRoutes,
        e2b: E2B,
        ceilings: dict[str, int],
    ) -> None:
        self._e2b = e2b
        self._settings = settings
        self._service = service
        self._workspaces = workspaces
        self._proxies = settings.trusted_proxies
        self._browsers = BrowserGuard(settings)
        self.build(ceilings)

    def build(self, ceilings: dict[str, int]) -> None:
        """Builds the routes. A cluster calls this again whenever its workers' languages change."""
        settings, service, own = self._settings, self._service, self._workspaces
        runs = self._runs = RunRoutes(settings, service, ceilings, own)
        keys = KeyRoutes(settings, service)
        peers = peer_routes(CompatContext(settings, service, ceilings))
        peers["E2B"] = self._e2b.table()
        status = StatusRoutes(service, ceilings, peers, own.unready_because)
        pages = Pages(service.archive)
        metrics = MetricsRoutes(settings, service, pages)
        routes: Routes = {
            "/runs": {"POST": Route(runs.submit, is_eager=True, cancel_on_hang_up=True)},
            "/runs/*/stream": {"GET": Route(runs.stream, is_eager=True)},
            "/runs/*": {"GET": runs.status, "DELETE": runs.cancel},
            "/r/*/data": {"GET": runs.permalink},
            "/images/_usable": {"GET": own.usable_images},
            "/keys": {"POST": keys.issue},
            "/keys/*": {"GET": keys.status},
            "/quota": {"GET": keys.quota},
            "/metrics": {"GET": metrics.dashboard},
            "/metrics/data": {"GET": metrics.counters},
            "/metrics/recent": {"GET": metrics.recent},
            "/metrics/prometheus": {"GET": metrics.prometheus},
            "/languages": {"GET": shared_languages_route(status.languages, peers)},
            "/healthz": {"GET": status.health},
            "/readyz": {"GET": status.readiness},
            "/openapi.json": {"GET": status.openapi},
            "/": {"GET": pages.playground},
            "/r/*": {"GET": pages.replay},
            "/browse": {"GET": pages.browser},
            "/console": {"GET": pages.console},
            "/blobs/*": {"GET": own.blob},
            "/static/**": {"GET": pages.static},
        }
        self._router = Router(routes, *peers.values(), own.table())

    def handle(self, request: Request) -> HandlerResult:
        if visit := self._e2b.visit(request):  # such a host name has none of this server's routes
            return visit
        return self._browsers.check(request) or self._router.handle(request)

    def streams_body(self, head: Request) -> bool:
        return self._e2b.streams_body(head)

    def common_headers(self, request: Request) -> Sequence[tuple[str, str]]:
        return self._browsers.headers(request)

    def account_of(self, peer: str) -> str | None:
        return account_of_peer(peer, self._proxies)

    def describe(self, error: HttpError, request: Request | None) -> Response:
        submitting = request and request.method == "POST" and request.path.rstrip("/") == "/runs"
        if submitting and error.status in (400, 413):
            return self._runs.reject(error.status, error.message)
        in_pieces = request and request.method == "PUT" and error.status == 413
        message = error.message + ("; send it in pieces, with more=true" if in_pieces else "")
        return reply(error.status, {"message": message}, error.headers)
