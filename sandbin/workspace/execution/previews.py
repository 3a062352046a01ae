"""Preview URLs, which let anyone who has one reach a port in a live session, on its own origin.

With `preview_url` set, all previews share one port, and the secret is a label of the host name.
Without it, no host name can be relied on, so each exposed port gets its own listener and the secret
is the first segment of the path.
"""

import asyncio
import errno
import functools
import hmac
import re
import secrets
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import replace

from sandbin._errors import SettingError
from sandbin._units import quote
from sandbin.http.messages import HttpError, Request
from sandbin.http.relay import Listener, RelayConnection, exchange, read_request
from sandbin.workspace.egress.proxy import loopback_of

OpenSocket = Callable[[], Awaitable[socket.socket]]

_COOKIE = "sandbin-preview-"
_IN_A_FRAME = "SameSite=None; Secure; Partitioned"
_UNKNOWN = "no live session has this address"
_SHARED_CONNECTIONS = 1024
_EACH_CONNECTIONS = 128
_CONNECT_S = 10
_LINGER_S = 2


class Exposure:
    """One exposed port of a session, with its secret and its open connections."""

    def __init__(self, port: int, open_socket: OpenSocket) -> None:
        self.secret = secrets.token_hex(16)
        self.listener: Listener | None = None
        self._port = port
        self._open_socket = open_socket
        self._links: dict[RelayConnection, RelayConnection] = {}  # each with its visitor
        self._visitors = 0

    @property
    def is_idle(self) -> bool:
        return not self._visitors

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self.secret.encode())

    async def _connect(self) -> RelayConnection:
        """Connect over IPv4, then IPv6. A server on `localhost` may listen on either."""
        for over_ipv6 in (False, True):
            inside = await self._open_socket()
            try:
                place = "::1" if over_ipv6 else loopback_of(inside), self._port
                await asyncio.get_running_loop().sock_connect(inside, place)
                return RelayConnection(*await asyncio.open_connection(sock=inside))
            except BaseException as error:
                inside.close()
                if not isinstance(error, OSError):
                    raise
        raise OSError(errno.ECONNREFUSED)

    async def relay(
        self, request: Request, visitor: RelayConnection, extra: str = "", host: str = ""
    ) -> None:
        # Development servers reject requests for any host name but their own.
        headers = {**request.headers, "host": host or f"localhost:{self._port}"}
        headers["x-forwarded-host"] = own = request.headers.get("host", "")
        if headers.get("origin", "").partition("://")[2] == own != "":
            headers["origin"] = f"http://{headers['host']}"
        if self._visitors >= _EACH_CONNECTIONS:
            raise HttpError(503, f"port {self._port} has all the connections that it is allowed")
        self._visitors += 1
        try:
            try:
                async with asyncio.timeout(_CONNECT_S):
                    far = await self._connect()
            except OSError:
                raise HttpError(502, f"nothing listens on port {self._port}") from None
            self._links[far] = visitor
            try:
                await exchange(replace(request, headers=headers), visitor, far, extra=extra)
            finally:
                del self._links[far]
                far.drop()
        finally:
            self._visitors -= 1

    def drop_connections(self) -> None:
        for link, visitor in self._links.items():
            link.drop()
            # One who has stopped reading would never notice.
            asyncio.get_running_loop().call_later(_LINGER_S, visitor.drop)

    async def close(self) -> None:
        self.drop_connections()
        if self.listener:
            await self.listener.close()


class Previews:
    def __init__(
        self, host: str, url: str | None, port: int, tls: Callable[[], ssl.SSLContext] | None
    ) -> None:
        self._url = url and url.lower().rstrip("/")
        if self._url and not re.fullmatch(r"https?://\*\.[a-z0-9.-]+(:[0-9]+)?", self._url):
            raise SettingError(f"preview_url is {quote(url)}; write it like https://*.example.net")
        self._host = host
        self._port = port
        self._tls = tls
        self._shared: Listener | None = None
        self._exposed: dict[str, Exposure] = {}

    def _listen(self, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            return socket.create_server((self._host, port), family=family)
        except OSError as error:
            raise SettingError(f"cannot listen for previews on port {port}: {error}") from None

    def expose(self, port: int, open_socket: OpenSocket) -> Exposure:
        exposure = Exposure(port, open_socket)
        if not self._url:
            serve = functools.partial(self._serve_by_path, exposure)
            exposure.listener = Listener(self._listen(0), serve, self._tls)
        elif not self._shared:
            listening = self._listen(self._port)
            self._shared = Listener(listening, self._serve_by_name, self._tls, _SHARED_CONNECTIONS)
        self._exposed[exposure.secret] = exposure
        return exposure

    def url(self, exposure: Exposure, known_as: str | None) -> str:
        """Return the preview URL. `known_as` is the name the caller used to reach this machine."""
        if not exposure.listener:
            return (self._url or "").replace("*", exposure.secret)
        host = known_as or (f"[{self._host}]" if ":" in self._host else self._host)
        scheme = "https" if self._tls else "http"
        return f"{scheme}://{host}:{exposure.listener.port}/{exposure.secret}"

    async def withdraw(self, exposure: Exposure) -> None:
        del self._exposed[exposure.secret]
        await exposure.close()

    async def close(self) -> None:
        if self._shared:
            await self._shared.close()

    async def _serve_by_name(self, visitor: RelayConnection) -> None:
        request, _ = await read_request(visitor)
        label = request.headers.get("host", "").partition(".")[0].lower()
        if label not in self._exposed:
            raise HttpError(404, _UNKNOWN)
        await self._exposed[label].relay(request, visitor)

    async def _serve_by_path(self, exposure: Exposure, visitor: RelayConnection) -> None:
        """Relay a request that has the secret in its path or in a cookie.

        The cookie is for a page's root-relative links, which lose the secret from the path. In
        another site's frame a browser may keep no cookie, and then the Referer has the secret.
        """
        request, _ = await read_request(visitor)
        headers = dict(request.headers)
        name = f"{_COOKIE}{exposure.listener and exposure.listener.port}"
        # Strip our cookies: browsers send a host's cookies to all its ports, and so to other
        # sessions.
        cookies = [cookie.strip() for cookie in headers.pop("cookie", "").split(";")]
        if others := "; ".join(c for c in cookies if c and not c.startswith(_COOKIE)):
            headers["cookie"] = others
        first, slash, rest = request.path[1:].partition("/")
        extra = ""
        if exposure.matches(first):
            if not slash and headers.get("sec-fetch-mode") == "navigate":
                place = f"/{first}/{request.query and '?'}{request.query}"
                raise HttpError(307, "relative links need the slash", [("Location", place)])
            request = replace(request, path=f"/{rest}")
            extra = f"Set-Cookie: {name}={first}; Path=/; HttpOnly; SameSite=Strict"
            if headers.get("sec-fetch-dest") in ("iframe", "frame"):
                # A frame gets a cookie only if it is kept apart for the site around it.
                extra = f"Set-Cookie: {name}={first}; Path=/; HttpOnly; {_IN_A_FRAME}"
        elif not _is_own_page(request):
            raise HttpError(404, _UNKNOWN)
        elif not any(exposure.matches(cookie.removeprefix(f"{name}=")) for cookie in cookies):
            if not exposure.matches("".join(headers.get("referer", "").split("/")[3:4])):
                raise HttpError(404, _UNKNOWN)
            # A redirect, so that whatever this file loads in turn has the secret in its Referer.
            place = f"/{exposure.secret}{request.path}{request.query and '?'}{request.query}"
            raise HttpError(307, "the address needs its secret", [("Location", place)])
        await exposure.relay(replace(request, headers=headers), visitor, extra)


def _is_own_page(request: Request) -> bool:
    """Return whether the request came from the preview's own origin, or from no page at all.

    Pages on another port count as the same site, so the SameSite cookie is not enough.
    """
    headers = request.headers
    source = headers.get("origin") or headers.get("referer")
    if source is not None:
        return source.split("/")[2:3] == [headers.get("host")]
    return headers.get("sec-fetch-site", "none") in ("none", "same-origin")
