"""Turns E2B's network options into a policy."""

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.values import check_list, check_object, check_switch, check_text, read_line
from sandbin.model.wire import Json

_EVERYTHING = ("0.0.0.0/0", "::/0")
_KNOWN = ("allowOut", "denyOut", "allowPublicTraffic", "maskRequestHost", "exposeLocalhostPorts")


def read_network(value: object) -> Json:
    """Refuses what cannot be honoured, since a rule that was ignored would let traffic through."""
    network = {k: v for k, v in check_object("network", value or {}).items() if v is not None}
    for key in sorted(network.keys() - {*_KNOWN}):
        if network.pop(key):
            raise BadRequest(f"network has {quote(key)}, which sandbin does not support")
    check_switch("network.allowPublicTraffic", network.get("allowPublicTraffic"))
    mask = read_line("network.maskRequestHost", network.get("maskRequestHost", "")) or ""
    if not (mask.isascii() and mask.isprintable()):
        raise BadRequest(f"network.maskRequestHost is {quote(mask)}; it must be a host name")
    return network


def _places(network: Json, key: str) -> list[str]:
    label = f"network.{key}"
    return [check_text(label, it) for it in check_list(label, network.get(key, []), 256)]


def policy_of(network: Json, allows_internet: bool | None) -> str | list[str]:
    allowed, denied = _places(network, "allowOut"), _places(network, "denyOut")
    if any(place in _EVERYTHING for place in allowed):
        return "allow-all"
    if allows_internet is not False and not any(place in _EVERYTHING for place in denied):
        if allowed and not denied:
            raise BadRequest(
                "network.allowOut would have no effect, since nothing is denied; "
                "put 0.0.0.0/0 in denyOut too"
            )
        if denied:
            raise BadRequest(
                f"network.denyOut has {quote(denied[0])}, but sandbin has only lists of what is "
                "allowed; deny 0.0.0.0/0, and name the rest in allowOut"
            )
        return "allow-all"
    hosts = [place.removesuffix("/32") for place in allowed]
    if ranges := [host for host in hosts if "/" in host]:
        raise BadRequest(f"network.allowOut has the range {quote(ranges[0])}; name single hosts")
    return hosts or "deny-all"
