"""Reads who is calling from a request."""

import base64
import functools
import ipaddress
from collections.abc import Sequence

from sandbin._settings import Network
from sandbin.http.messages import Request

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> Address | None:
    """Parses an IP address as proxies write it: with a port, in brackets, or mapped into IPv6."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@functools.lru_cache(maxsize=4096)
def _account(address: Address | None) -> str:
    if isinstance(address, ipaddress.IPv6Address):
        return f"{int(address) >> 64:016x}::/64"
    return str(address)


@functools.lru_cache(maxsize=4096)
def _account_of_text(peer: str) -> str:
    return _account(_parse(peer))


def _is_proxy(address: Address | None, trusted_proxies: Sequence[Network]) -> bool:
    return address is not None and any(address in network for network in trusted_proxies)


def account_of_peer(peer: str, trusted_proxies: Sequence[Network]) -> str | None:
    address = _parse(peer)
    return None if _is_proxy(address, trusted_proxies) else _account(address)


def address_of(request: Request, trusted_proxies: Sequence[Network]) -> str:
    """Returns the client's address, or its /64 network for IPv6.

    X-Forwarded-For is read from the right, and only through trusted proxies. The client could have
    forged any entry further left.
    """
    if not trusted_proxies:
        return _account_of_text(request.peer)
    address = _parse(request.peer)
    hops = request.headers.get("x-forwarded-for", "").split(",")
    while hops and _is_proxy(address, trusted_proxies):
        if not (forwarded := _parse(hops.pop().strip()[:64])):
            break
        address = forwarded
    return _account(address)


def _credentials(request: Request, scheme: str) -> str | None:
    given, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if given.lower() == scheme else None


def bearer_token(request: Request) -> str | None:
    token = _credentials(request, "bearer")
    return token and token.encode("latin-1").decode(errors="surrogateescape")


def basic_login(request: Request) -> str:
    """Returns the Basic credentials as `user:password`, or "" if there are none."""
    try:
        return base64.b64decode(_credentials(request, "basic") or "").decode()
    except ValueError:
        return ""
