"""An HTTP proxy that listens on a socket inside one sandbox's network namespace."""

import asyncio
import socket
import ssl
from dataclasses import replace

from sandbin.http.messages import HttpError, Request
from sandbin.http.relay import Listener, RelayConnection, exchange, read_request, tunnel
from sandbin.model.events import Denial
from sandbin.workspace.egress import trust
from sandbin.workspace.egress.addresses import PrivateAddress, Resolver
from sandbin.workspace.egress.policy import Credential, RequestFilter, Rules
from sandbin.workspace.egress.redaction import SecretRedactor
from sandbin.workspace.egress.services import split_place

_CONNECT_S = 10
_MAX_ADDRESSES = 4
_MAX_DENIALS = 32
_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"
# These headers can make a server act on a different method, path or host than the one checked.
_OVERRIDES = (
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "forwarded",
)


def loopback_of(inside: socket.socket) -> str:
    return "::ffff:127.0.0.1" if inside.family == socket.AF_INET6 else "127.0.0.1"


class Proxy:
    def __init__(
        self, inside: socket.socket, rules: Rules, resolver: Resolver, trusted: trust.TrustStore
    ) -> None:
        self.denials_by_command: dict[str, list[Denial]] = {}  # every denial is added to each
        self._rules = rules
        self._resolver = resolver
        self._trust = trusted
        try:
            if rules.everything or rules.domains or rules.credentials:
                trusted.require_bundle()
            inside.bind((loopback_of(inside), 0))
            self._listener = Listener(inside, self._serve)
        except BaseException:
            inside.close()
            raise

    @property
    def variables(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self._listener.port}"
        names = {
            "http_proxy": url,
            "https_proxy": url,
            "no_proxy": "localhost,127.0.0.1,0.0.0.0,::1",
        }
        upper = {name.upper(): value for name, value in names.items()}
        return {
            **names,
            **upper,
            "NODE_USE_ENV_PROXY": "1",
            **trust.VARIABLES,
            **self._rules.variables,
        }

    def follow(self, rules: Rules) -> None:
        self._rules = rules
        self._listener.drop_connections()

    async def close(self) -> None:
        await self._listener.close()

    def _deny(self, host: str, port: int, reason: str, why: str) -> HttpError:
        denial = Denial(host, port, reason)
        for denials in self.denials_by_command.values():
            if denial not in denials and len(denials) < _MAX_DENIALS:
                denials.append(denial)
        return HttpError(403, f"{host}:{port} was denied: {why}")

    async def _serve(self, guest: RelayConnection) -> None:
        request, target = await read_request(guest)
        connecting = request.method == "CONNECT"
        if not connecting and not target.lower().startswith("http://"):
            raise HttpError(400, "this is a proxy; it takes CONNECT, and http:// URLs")
        if not (place := split_place(target if connecting else request.headers["host"])):
            raise HttpError(400, "that is not a host and a port")
        host, port = place[0], place[1] or (443 if connecting else 80)
        credentials = self._rules.credentials_for(host, port) if connecting else []
        if not credentials and not self._rules.allows(host, port):
            raise self._deny(host, port, "policy", "the policy does not allow it")
        far = await self._connect(host, port)
        try:
            if credentials:
                await self._intercept(guest, far, host, port, credentials)
            elif connecting:
                await guest.send(_OPEN)
                await tunnel(guest, far)
            else:
                await exchange(request, guest, far)
        finally:
            far.drop()

    async def _connect(self, host: str, port: int) -> RelayConnection:
        try:
            places = await self._resolver.find(host, port)
        except PrivateAddress:
            raise self._deny(host, port, "address", "its address is not public") from None
        except (OSError, UnicodeError):
            raise HttpError(502, f"{host} cannot be found") from None
        for place in places[:_MAX_ADDRESSES]:
            try:
                async with asyncio.timeout(_CONNECT_S):
                    return RelayConnection(*await asyncio.open_connection(*place))
            except OSError:
                continue
        raise HttpError(502, f"{host}:{port} cannot be reached")

    async def _intercept(
        self,
        guest: RelayConnection,
        far: RelayConnection,
        host: str,
        port: int,
        credentials: list[Credential],
    ) -> None:
        near_context, far_context = await asyncio.to_thread(self._trust.contexts, host)
        try:
            await far.writer.start_tls(far_context, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            why = f"its certificate is not trusted ({error.verify_message})"
            raise self._deny(host, port, "certificate", why) from None
        except OSError:
            raise HttpError(502, f"{host}:{port} does not speak TLS") from None
        # Do not await before start_tls, or the guest's ClientHello would be read as plain text.
        guest.writer.write(_OPEN)
        await guest.writer.start_tls(near_context)
        request, _ = await read_request(guest)
        named = split_place(request.headers.get("host", ""))
        if not named or (named[0], named[1] or 443) != (host, port) or request.path[:1] != "/":
            raise self._deny(host, port, "host", "the request names another host")
        admitted = [c for c in credentials if c.admits(request.method, request.path)]
        if not admitted and not self._rules.allows(host, port):
            raise self._deny(host, port, "policy", "the policy does not allow this request")
        if not admitted:
            # Only record the denial for the result. The request is still sent, without the
            # credential.
            self._deny(host, port, "credential", "")
        secrets = (form for c in credentials for form in (c.secret, c.use.encoded(c.secret)))
        await exchange(_with(admitted, request), guest, far, SecretRedactor(secrets))


def _with(credentials: list[Credential], request: Request) -> Request:
    # Ask for an uncompressed response, so that SecretRedactor can read it.
    headers = {**request.headers, "accept-encoding": "identity"}
    if any(narrowing != RequestFilter() for c in credentials for narrowing in c.narrowings):
        headers = {n: v for n, v in headers.items() if n.replace("_", "-") not in _OVERRIDES}
    headers |= {c.use.header: c.value for c in credentials if c.secret}
    return replace(request, headers=headers)
