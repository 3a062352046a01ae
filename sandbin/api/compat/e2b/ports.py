"""Relays visitors of `PORT-SANDBOX.DOMAIN` to that port in the sandbox."""

import hmac
import re

from sandbin.api.compat.e2b.sandbox import Sandbox
from sandbin.http.messages import HttpError, Request
from sandbin.http.relay import RelayConnection
from sandbin.http.takeover import Takeover
from sandbin.workspace.execution.previews import Exposure

TRAFFIC_HEADER = "e2b-traffic-access-token"
_HOST = re.compile(r"([0-9]{1,5})-([a-z2-7]{32})\.", re.IGNORECASE)
_OWN_PORTS = (49983, 49999)  # E2B's services in a sandbox, which this server stands in for


def named_in_host(request: Request) -> tuple[int, str] | None:
    """Returns the port and the sandbox's id."""
    found = _HOST.match(request.headers.get("host", ""))
    return (int(found[1]), found[2].lower()) if found else None


def is_for_a_guest(request: Request) -> bool:
    return (named := named_in_host(request)) is not None and named[0] not in _OWN_PORTS


async def relay(request: Request, sandbox: Sandbox, port: int) -> Takeover:
    headers, network = dict(request.headers), sandbox.record.network
    token = headers.pop(TRAFFIC_HEADER, "").encode("latin-1")
    is_public = network.get("allowPublicTraffic") is not False
    if not is_public and not hmac.compare_digest(token, sandbox.traffic_token.encode()):
        raise HttpError(403, f"this sandbox's ports need the header {TRAFFIC_HEADER}")
    if not 0 < port < 1 << 16:
        raise HttpError(400, f"there is no port {port}")
    guest = await sandbox.guest()
    mask = str(network.get("maskRequestHost", "")).replace("${PORT}", str(port))
    request.headers = headers

    async def serve(visitor: RelayConnection) -> None:
        exposure = guest.ports.setdefault(port, Exposure(port, guest.session.open_socket))
        try:
            await exposure.relay(request, visitor, host=mask)
        finally:
            if exposure.is_idle:
                del guest.ports[port]

    return Takeover(serve)
