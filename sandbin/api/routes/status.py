"""The routes that describe the server: languages, health and its OpenAPI document."""

import functools
from collections.abc import Callable, Mapping

from sandbin.api.openapi.document import describe_api
from sandbin.api.replies import reply
from sandbin.api.router import Routes
from sandbin.engine.languages.catalog import Language
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.limits import JSON_NAMES
from sandbin.model.wire import Json
from sandbin.service.backend import RunBackend


class StatusRoutes:
    def __init__(
        self,
        service: RunBackend,
        ceilings: dict[str, int],
        peers: Mapping[str, Routes],
        stores_trouble: Callable[[], str | None],
    ) -> None:
        self._peers = peers
        self._stores_trouble = stores_trouble
        self._service = service
        self._ceilings = ceilings

    @functools.cached_property
    def _openapi(self) -> Response:
        languages = list(self._service.catalog.available)
        return reply(200, describe_api(languages, self._ceilings, self._peers))

    def openapi(self, request: Request) -> Response:
        return self._openapi

    def health(self, request: Request) -> Response:
        return Response(200, b'{"status":"ok"}')

    async def readiness(self, request: Request) -> Response:
        if why := self._stores_trouble() or await self._service.unready_because():
            raise HttpError(503, why, [("Retry-After", "1")])
        return reply(200, {"status": "ready"})

    async def languages(self, request: Request) -> Response:
        # Asking every on-demand toolchain would keep a page waiting for seconds.
        service = self._service
        in_use = [it for it in service.catalog.available.values() if not service.is_unused(it)]
        await service.learn_versions(in_use)
        ceilings = {json_name: self._ceilings.get(name) for name, json_name in JSON_NAMES.items()}
        return reply(200, {"languages": self._describe(in_use), "ceilings": ceilings})

    def _describe(self, in_use: list[Language]) -> list[Json]:
        return [
            {
                "name": language.name,
                "version": language.version if language in in_use else None,
                "aliases": language.entry.aliases,
                "extensions": language.entry.extensions,
                "compiled": bool(language.entry.compile),
                "source": language.entry.source,
                "example": language.entry.example or language.entry.hello,
                "limits": dict(zip(JSON_NAMES.values(), language.limits, strict=True)),
            }
            for language in self._service.catalog.available.values()
        ]
