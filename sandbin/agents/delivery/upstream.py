"""Makes sandbin's own HTTPS requests to outside services.

They use the same routes and checks as the egress proxy. Redirects are not followed.
"""

import contextlib
import http.client
import json
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sandbin._units import MIB
from sandbin._version import VERSION
from sandbin.agents.jobs.queue import RetryableError
from sandbin.model.wire import Json
from sandbin.workspace.egress.addresses import PrivateAddress, Resolver
from sandbin.workspace.egress.policy import Credential
from sandbin.workspace.egress.redaction import SecretRedactor
from sandbin.workspace.egress.services import CredentialBinding, Service
from sandbin.workspace.egress.trust import read_authorities, upstream_context
from sandbin.workspace.threads import Threads
from sandbin.workspace.versions.holders import now_ms

_TIMEOUT_S = 20
_MAX_BYTES = 16 * MIB
# Requests that test a secret. Each needs a valid credential and is free of charge.
_PROBES: dict[str, tuple[str, str, Mapping[str, str]]] = {
    "github": ("api.github.com", "/rate_limit", {}),
    "codex": ("api.openai.com", "/v1/models", {}),
    "anthropic": ("api.anthropic.com", "/v1/models", {"anthropic-version": "2023-06-01"}),
    "gemini": ("generativelanguage.googleapis.com", "/v1beta/models", {}),
}


class UpstreamResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any  # None if it is not JSON


def use_at(service: Service, host: str) -> CredentialBinding | None:
    return next((use for use in service.uses if use.domain.host == host), None)


class UpstreamClient:
    def __init__(self, resolver: Resolver, authorities: Path | None) -> None:
        self.threads = Threads()  # a separate pool, since a service can be arbitrarily slow
        self._resolver = resolver
        self._authorities = authorities

    def _exchange(
        self, place: tuple[str, int], credential: Credential, request: tuple[str, str, Any, Json]
    ) -> UpstreamResponse:
        host = credential.use.domain.host
        context = upstream_context(read_authorities(self._authorities))
        with contextlib.closing(http.client.HTTPConnection(host)) as connection:
            with socket.create_connection(place, _TIMEOUT_S) as plain:
                connection.sock = context.wrap_socket(plain, server_hostname=host)
            connection.request(*request)
            with connection.getresponse() as response:
                data = SecretRedactor([credential.secret]).feed(
                    response.read(_MAX_BYTES), last=True
                )
        body = None
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(data)
        return UpstreamResponse(
            response.status, {n.lower(): v for n, v in response.getheaders()}, body
        )

    async def call(
        self,
        credential: Credential,
        method: str,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str] = {},
    ) -> UpstreamResponse:
        """Send a request and return the response. Raises RetryableError if there is none."""
        host = credential.use.domain.host
        sent = {"User-Agent": f"sandbin/{VERSION}", "Content-Type": "application/json", **headers}
        if credential.secret:
            sent[credential.use.header] = credential.value
        request = method, path, body and json.dumps(body).encode(), sent

        def attempt(places: list[tuple[str, int]]) -> UpstreamResponse:
            try:
                return self._exchange(places[0], credential, request)
            except ssl.SSLCertVerificationError as error:
                raise RetryableError(
                    f"{host} has no trusted certificate: {error.verify_message}"
                ) from None
            except (OSError, http.client.HTTPException) as error:
                why = getattr(error, "strerror", None) or type(error).__name__
                raise RetryableError(f"{host} did not answer: {why}") from None

        try:
            places = await self._resolver.find(host, 443)
        except (PrivateAddress, OSError):
            raise RetryableError(f"{host} has no public address from here") from None
        return await self.threads(attempt, places)

    async def check(self, name: str, service: Service, secret: str) -> Json:
        """Test a secret against its service, and return the status fields for its connection."""
        status, message = "unchecked", f"sandbin knows no way to check a secret of {name}"
        if name in _PROBES and (use := use_at(service, (probe := _PROBES[name])[0])):
            try:
                answer = await self.call(
                    Credential(use, secret, ()), "GET", probe[1], None, probe[2]
                )
                message = f"{probe[0]} answered {answer.status}"
                # A 403 may just mean limited permissions. Google rejects a wrong key with 400.
                if answer.status == 401 or (answer.status, name) == (400, "gemini"):
                    status = "invalid"
                elif answer.status == 200:
                    status = "valid"
            except RetryableError as error:
                message = str(error)
        shown = None if status == "valid" else message
        return {"status": status, "message": shown, "checkedAt": now_ms()}
