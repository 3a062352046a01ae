"""The routes that describe the server: metrics, languages and health."""

import asyncio

from sandbin._settings import Settings
from sandbin._wire import Json
from sandbin.api.callers import basic_login
from sandbin.api.replies import reply
from sandbin.engine.limits import JSON_NAMES
from sandbin.http.messages import HttpError, Request, Response
from sandbin.service.access import Secret
from sandbin.service.runs import RunService


class StatusRoutes:
    def __init__(self, settings: Settings, service: RunService, ceilings: dict[str, int]) -> None:
        self._settings = settings
        self._service = service
        self._ceilings = ceilings
        self._languages: asyncio.Task[list[Json]] | None = None

    def health(self, request: Request) -> Response:
        return Response(200, b'{"status":"ok"}')

    async def readiness(self, request: Request) -> Response:
        if why := await self._service.unready_because():
            raise HttpError(503, why)
        return reply(200, {"status": "ready"})

    async def languages(self, request: Request) -> Response:
        self._languages = self._languages or asyncio.create_task(asyncio.to_thread(self._describe))
        ceilings = {json_name: self._ceilings.get(name) for name, json_name in JSON_NAMES.items()}
        languages = await asyncio.shield(self._languages)
        return reply(200, {"languages": languages, "ceilings": ceilings})

    def _describe(self) -> list[Json]:
        return [
            {
                "name": language.name,
                "version": language.toolchain.version(language.entry.version),
                "aliases": language.entry.aliases,
                "extensions": language.entry.extensions,
                "compiled": bool(language.entry.compile),
                "limits": dict(zip(JSON_NAMES.values(), language.limits, strict=True)),
            }
            for language in self._service.engine.catalog.available.values()
        ]

    def metrics(self, request: Request) -> Response:
        user, password = self._settings.metrics_user, self._settings.metrics_pass
        if password and not Secret(f"{user}:{password}").matches(basic_login(request)):
            challenge = ("WWW-Authenticate", 'Basic realm="sandbin metrics", charset="UTF-8"')
            raise HttpError(401, "the metrics need a user name and password", [challenge])
        metrics, queue = self._service.metrics, self._service.queue
        finished = metrics.by_verdict.total()
        body = {
            "uptimeMs": metrics.uptime_ms,
            "submitted": metrics.accepted + metrics.rejected.total(),
            "accepted": metrics.accepted,
            "rejected": metrics.rejected,
            "finished": {
                "total": finished,
                "byVerdict": metrics.by_verdict,
                "byLanguage": metrics.by_language,
            },
            "averages": {
                "durationMs": round(metrics.total_duration_ms / (finished or 1), 3),
                "cpuMs": round(metrics.total_cpu_ms / (finished or 1), 3),
                "peakBytes": metrics.total_peak_bytes // (finished or 1),
            },
            "keysIssued": metrics.keys_issued,
            "queue": {
                "running": queue.running,
                "waiting": queue.waiting,
                "keys": queue.lanes,
                "maxConcurrency": queue.max_concurrency,
                "maxQueueLength": queue.max_length,
                "maxPerKey": queue.max_per_lane,
            },
        }
        return reply(200, body)
