"""Keeps other sites' pages from using a visitor's browser to reach this server."""

import functools
import ipaddress
import re
import socket
from collections.abc import Sequence

from sandbin._settings import Settings
from sandbin._units import quote
from sandbin.http.messages import HttpError, Request, Response

_OWN_HEADERS = "Content-Type, Authorization, X-Sandbin-Key, X-Auth-Token, Idempotency-Key"


def _preflight(request: Request) -> Response:
    """Answers a CORS preflight.

    Any header is allowed, because pages written for a hosted Judge0 send its gateway's headers.
    """
    asked = re.findall(
        r"[\w!#$%&'*+.^`|~-]+", request.headers.get("access-control-request-headers", ""), re.ASCII
    )
    headers = [
        ("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE"),
        ("Access-Control-Allow-Headers", ", ".join([_OWN_HEADERS, *asked])),
        ("Access-Control-Max-Age", "600"),
    ]
    return Response(200, b"{}", headers)


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def binds_loopback(host: str) -> bool:
    """Returns whether `host` resolves only to loopback, as `127.1` or an /etc/hosts name may."""
    try:
        return all(_is_loopback(str(found[4][0])) for found in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return True  # listening will fail, and say why


@functools.lru_cache(maxsize=64)
def _read_host(header: str) -> tuple[str, bool]:
    """Returns the host name without its port, and whether it is a loopback name."""
    host = header.lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.removesuffix("."), _is_loopback(name.removesuffix("."))


class BrowserGuard:
    def __init__(self, settings: Settings) -> None:
        self._origins = settings.allowed_origins
        self._hosts = {_read_host(host)[0] for host in settings.allowed_hosts}
        # A site can point its own name at loopback, and its pages are then of the same origin.
        self._checks_host = binds_loopback(settings.host) or bool(self._hosts)

    def _is_listed(self, origin: str) -> bool:
        return "*" in self._origins or origin.lower() in self._origins

    def check(self, request: Request) -> Response | None:
        """Raises for a request that is refused, and returns the answer to a preflight."""
        host = request.headers.get("host")
        if self._checks_host and host is not None:
            name, is_loopback = _read_host(host[:300])
            if not is_loopback and name not in self._hosts and "*" not in self._hosts:
                raise HttpError(403, f"the Host is {quote(host)}, which is not in allowed_hosts")
        if (origin := request.headers.get("origin")) is None:
            return None
        own = host is not None and origin.lower().partition("://")[2] == host.lower()
        if not own and not self._is_listed(origin):
            raise HttpError(403, f"the Origin is {quote(origin)}, which is not in allowed_origins")
        is_preflight = "access-control-request-method" in request.headers
        return _preflight(request) if request.method == "OPTIONS" and is_preflight else None

    def headers(self, request: Request) -> Sequence[tuple[str, str]]:
        origin = request.headers.get("origin")
        if origin is None or not self._is_listed(origin):
            return ()
        return [
            ("Access-Control-Allow-Origin", "*" if "*" in self._origins else origin.lower()),
            ("Access-Control-Expose-Headers", "Retry-After"),
            ("Vary", "Origin"),
        ]
