"""The table of routes."""

import re
from collections.abc import Sequence

from sandbin._settings import Settings
from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.judge0.info import is_judge0_client
from sandbin.api.compat.routes import JUDGE0_PREFIX, Routes, peer_routes
from sandbin.api.middleware.browsers import BrowserGuard
from sandbin.api.middleware.callers import account_of_peer
from sandbin.api.replies import reply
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
        ceilings: dict[str, int],
    ) -> None:
        self._settings = settings
        self._service = service
        self._workspaces = workspaces
        self._proxies = settings.trusted_proxies
        self._browsers = BrowserGuard(settings)
        self.build(ceilings)

    def build(self, ceilings: dict[str, int]) -> None:
        """Again whenever the languages change, as they can in a cluster."""
        settings, service, own = self._settings, self._service, self._workspaces
        runs = self._runs = RunRoutes(settings, service, ceilings)
        keys = KeyRoutes(settings, service)
        peers = peer_routes(CompatContext(settings, service, ceilings))
        status = StatusRoutes(service, ceilings, peers, own.unready_because)
        judge0_languages = peers["Judge0"][f"{JUDGE0_PREFIX}/languages"]["GET"]

        def languages(request: Request) -> HandlerResult:
            return (
                judge0_languages(request)
                if is_judge0_client(request)
                else status.languages(request)
            )

        pages = Pages(service.archive)
        metrics = MetricsRoutes(settings, service, pages)
        routes: Routes = {
            "/runs": {"POST": runs.submit},
            "/runs/*/stream": {"GET": runs.stream},
            "/runs/*": {"GET": runs.status, "DELETE": runs.cancel},
            "/r/*/data": {"GET": runs.permalink},
            "/keys": {"POST": keys.issue},
            "/keys/*": {"GET": keys.status},
            "/quota": {"GET": keys.quota},
            "/metrics": {"GET": metrics.dashboard},
            "/metrics/data": {"GET": metrics.counters},
            "/metrics/recent": {"GET": metrics.recent},
            "/metrics/prometheus": {"GET": metrics.prometheus},
            "/languages": {"GET": languages},
            "/healthz": {"GET": status.health},
            "/readyz": {"GET": status.readiness},
            "/openapi.json": {"GET": status.openapi},
            "/": {"GET": pages.playground},
            "/r/*": {"GET": pages.replay},
            "/browse": {"GET": pages.browser},
            "/console": {"GET": pages.console},
            "/blobs/*": {"GET": own.blob},
            "/static/*": {"GET": pages.static},
        }
        for table in (*peers.values(), own.table()):
            routes |= table
        self._routes = [
            (
                re.compile(
                    re.escape(path).replace(r"\*", "([^/]+)") + ("" if path == "/" else "/?")
                ),
                methods | ({"HEAD": methods["GET"]} if "GET" in methods else {}),
            )
            for path, methods in routes.items()
        ]

    def handle(self, request: Request) -> HandlerResult:
        if preflight := self._browsers.check(request):
            return preflight
        for pattern, methods in self._routes:
            if match := pattern.fullmatch(request.path):
                if request.method not in methods:
                    allowed = ", ".join(sorted(methods))
                    raise HttpError(405, f"this route takes {allowed}", [("Allow", allowed)])
                return methods[request.method](request, *match.groups())
        raise HttpError(404, "no such route; runs start with POST /runs")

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
