"""The routes under /keys, and /quota."""

import time

from sandbin._settings import Settings
from sandbin.api.middleware.callers import address_of, bearer_token
from sandbin.api.replies import refusal_reply, reply
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.wire import Json
from sandbin.service.access import QuotaUsage
from sandbin.service.backend import RunBackend
from sandbin.service.refusal import Refusal


def _shape(usage: QuotaUsage) -> Json:
    per_hour, used, resets_in_ms = usage
    return {
        "requestsPerHour": per_hour or None,
        "used": used,
        "remaining": max(0, per_hour - used) if per_hour else None,
        "resetAt": int(time.time() * 1000) + resets_in_ms,
    }


class KeyRoutes:
    def __init__(self, settings: Settings, service: RunBackend) -> None:
        self._settings = settings
        self._service = service

    async def issue(self, request: Request) -> Response:
        access = self._service.access
        try:
            for_operator = access.is_operator(bearer_token(request))
            if not for_operator and not self._settings.issue_keys:
                raise HttpError(403, "on this server, keys come from the operator")
            address = address_of(request, self._settings.trusted_proxies)
            key = await access.issue_key(address, for_operator=for_operator)
        except Refusal as refusal:
            return refusal_reply(refusal)
        self._service.metrics.count_key()
        return reply(201, {"key": key, "requestsPerHour": self._settings.key_per_hour or None})

    async def status(self, request: Request, key: str) -> Response:
        if not (usage := await self._service.access.usage(key)):
            raise HttpError(404, "unknown key")
        return reply(200, {"key": key, **_shape(usage)})

    async def quota(self, request: Request) -> Response:
        """Returns the caller's own quota, whether it is an address, a key or the operator."""
        settings = self._settings
        try:
            kind, usage = await self._service.access.own_quota_usage(
                address_of(request, settings.trusted_proxies),
                request.headers.get("x-sandbin-key"),
                bearer_token(request),
            )
        except Refusal as refusal:
            return refusal_reply(refusal)
        keys = {"keysOffered": settings.issue_keys, "keyRequired": settings.require_key}
        return reply(200, {"caller": kind, **_shape(usage), **keys})
