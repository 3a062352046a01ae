"""Resolves a host name once, and refuses addresses that are not on the public internet."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from sandbin._errors import SettingError
from sandbin._settings import Network
from sandbin._units import quote
from sandbin.workspace.egress.services import split_place

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# From IANA's registries of special-purpose addresses. `is_global` differs between Pythons.
_NOT_PUBLIC = tuple(
    map(
        ipaddress.ip_network,
        (
            "0.0.0.0/8",
            "10.0.0.0/8",
            "100.64.0.0/10",
            "127.0.0.0/8",
            "169.254.0.0/16",
            "172.16.0.0/12",
            "192.0.0.0/24",
            "192.0.2.0/24",
            "192.88.99.0/24",
            "192.168.0.0/16",
            "198.18.0.0/15",
            "198.51.100.0/24",
            "203.0.113.0/24",
            "224.0.0.0/3",
            "168.63.129.16/32",  # Azure's host agent
            "::/3",
            "4000::/2",
            "8000::/1",  # all but global unicast
            "2001::/23",
            "2001:db8::/32",
            "2002::/16",
            "3fff::/20",
        ),
    )
)
_CARRY_IPV4 = tuple(map(ipaddress.ip_network, ("::ffff:0:0/96", "64:ff9b::/96")))


class PrivateAddress(Exception):
    pass


def plain(address: Address) -> Address:
    carries = any(address in network for network in _CARRY_IPV4)
    return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if carries else address


def is_public(address: Address) -> bool:
    return not any(plain(address) in network for network in _NOT_PUBLIC)


def is_own(address: Address) -> bool:
    """Return whether the address belongs to this machine.

    It does if the kernel would use it as the source when sending to it. Connecting a UDP socket
    sends no packets.
    """
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            if ipaddress.ip_address(probe.getsockname()[0]) == address:
                return True
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            # For a second address in a subnet, the kernel uses the first as the source, so try
            # binding. Some hosts let any address be bound, so also check that packets could be sent
            # from it.
            probe.bind((str(address), 0))
            probe.connect((str(address), 9))
            return address.version == 4
    except OSError:
        return False


class Resolver:
    def __init__(self, allowed: Sequence[Network], routes: Sequence[str]) -> None:
        self._allowed = allowed
        self._routes: dict[tuple[str, int | None], tuple[str, int | None]] = {}
        for route in routes:
            name, _, target = route.partition("=")
            if not (source := split_place(name)) or not (place := split_place(target)):
                example = "pypi.org:443=10.0.0.5:8443"
                raise SettingError(f"egress_routes has {quote(route)}; write it like {example}")
            self._routes[source] = place
        # Use separate threads, because a guest can make a lookup as slow as it likes.
        self._threads = ThreadPoolExecutor(16, "sandbin dns")

    async def find(self, host: str, port: int, *, anywhere: bool = False) -> list[tuple[str, int]]:
        """Return the addresses and ports to try for a host.

        Raises OSError if the lookup fails, or PrivateAddress if every address is refused. None is
        refused with `anywhere`, which is for the operator's own requests.
        """
        route = self._routes.get((host, port)) or self._routes.get((host, None))
        name, port = (route[0], route[1] or port) if route else (host, port)
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(
            self._threads, self._look_up, name, anywhere or bool(route)
        )
        return [(address, port) for address in found]

    def _look_up(self, name: str, trusted: bool) -> list[str]:
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        found = dict.fromkeys(ipaddress.ip_address(answer[4][0]) for answer in answers)
        if not (usable := [str(a) for a in found if trusted or self._may_reach(plain(a))]):
            raise PrivateAddress
        return usable

    def _may_reach(self, address: Address) -> bool:
        if any(address in network for network in self._allowed):
            return True
        return is_public(address) and not is_own(address)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
