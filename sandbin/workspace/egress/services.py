"""The services that a policy can name.

Only a service ties an operator's credential to hosts, so a tenant cannot choose where it goes.
"""

import base64
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from sandbin._errors import BadRequest, SettingError
from sandbin._units import quote
from sandbin.model.values import check_list, check_object, check_text

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63}){0,20}")
_PLACE = re.compile(r"(\[[0-9a-f:.]+\]|[^:]+)(?::([0-9]{1,5}))?")
_MAX_PLACE = 260
HEADER_NAME = re.compile(r"[A-Za-z0-9-]{1,64}")
GATEWAY_URL = "AI_GATEWAY_BASE_URL"


class Domain(NamedTuple):
    host: str  # may be `*`, or start with `*.`
    port: int | None = None

    def covers(self, host: str, port: int) -> bool:
        if port not in ((self.port,) if self.port else (80, 443)):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host


def split_place(text: str) -> tuple[str, int | None] | None:
    """Parse `host[:port]` into a normalized host and a port, or return None if it is invalid."""
    if len(text) > _MAX_PLACE:  # checked first, since IDNA encoding is slow
        return None
    if not (match := _PLACE.fullmatch(text.lower())) or not 0 < int(match[2] or 1) < 65536:
        return None
    host, port = match[1].removesuffix("."), int(match[2]) if match[2] else None
    try:
        if host.startswith("["):
            return str(ipaddress.IPv6Address(host[1:-1])), port
        host = host.encode("idna").decode()
    except ValueError:
        return None
    return (host, port) if _NAME.fullmatch(host) else None


def read_domain(label: str, value: object) -> Domain:
    text = check_text(label, value).strip()
    if text.partition(":")[0] == "*":
        if place := split_place("any" + text[1:]):
            return Domain("*", place[1])
    elif place := split_place(text.removeprefix("*.")):
        return Domain("*." * text.startswith("*.") + place[0], place[1])
    shown = "a URL with a login" if "@" in text else quote(text)
    raise BadRequest(f"{label} is {shown}; write example.com, *.example.com or example.com:8443")


class CredentialBinding(NamedTuple):
    """How a credential is sent to one domain."""

    domain: Domain
    header: str = "authorization"
    form: str = "Bearer {}"
    login: str = ""  # if set, the secret is sent as this user's HTTP Basic password

    def encoded(self, secret: str) -> str:
        return (
            base64.b64encode(f"{self.login}:{secret}".encode()).decode() if self.login else secret
        )


class Service(NamedTuple):
    domains: tuple[Domain, ...] = ()  # in addition to the domains in `uses`
    credential: str | None = None  # the environment variable that holds the secret
    uses: tuple[CredentialBinding, ...] = ()
    works_without: bool = False


def _domains(*hosts: str) -> tuple[Domain, ...]:
    return tuple(map(Domain, hosts))


def _keyed(credential: str, host: str, *how: str) -> Service:
    return Service((), credential, (CredentialBinding(Domain(host, 443), *how),))


_PRESETS = {
    "npm": Service(_domains("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com")),
    "pypi": Service(_domains("pypi.org", "files.pythonhosted.org")),
    "apt": Service(
        _domains("deb.debian.org", "security.debian.org", "*.archive.ubuntu.com")
        + _domains("archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com")
    ),
    "apk": Service(_domains("dl-cdn.alpinelinux.org")),
    "conda": Service(_domains("conda.anaconda.org", "repo.anaconda.com")),
    "bun": Service(_domains("registry.npmjs.org", "bun.sh", "bun.com")),
    "github": Service(
        _domains("github.com", "codeload.github.com", "*.githubusercontent.com"),
        "GITHUB_TOKEN",
        (
            CredentialBinding(
                Domain("github.com", 443), "authorization", "Basic {}", "x-access-token"
            ),
            CredentialBinding(Domain("api.github.com", 443)),
            CredentialBinding(Domain("uploads.github.com", 443)),
        ),
        works_without=True,
    ),
    "codex": _keyed("CODEX_API_KEY", "api.openai.com"),
    "gemini": _keyed("GEMINI_API_KEY", "generativelanguage.googleapis.com", "x-goog-api-key", "{}"),
    "anthropic": _keyed("ANTHROPIC_API_KEY", "api.anthropic.com", "x-api-key", "{}"),
}


def _gateway(environment: Mapping[str, str]) -> Service:
    """Return the AI gateway service. It has no host until the operator sets its URL."""
    if not (url := environment.get(GATEWAY_URL, "").strip()):
        return Service((), "AI_GATEWAY_API_KEY")
    place = url.lower().startswith("https://") and split_place(urlsplit(url).netloc)
    uses = (CredentialBinding(Domain(place[0], place[1] or 443)),) if place else ()
    return Service((), "AI_GATEWAY_API_KEY", uses)


def _read_service(label: str, table: object) -> Service:
    table = check_object(label, table, ("domains", "credential", "header", "format"))
    listed = table.get("domains")
    listed = listed.split() if isinstance(listed, str) else check_list(label, listed, None)
    domains = tuple(read_domain(f"{label}.domains", item) for item in listed)
    if not domains:
        raise BadRequest(f"{label} needs domains")
    if (credential := table.get("credential")) is None:
        return Service(domains)
    if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,63}", str(credential)):
        raise BadRequest(f"{label}.credential must be the name of a variable, such as MY_API_KEY")
    header = check_text(f"{label}.header", table.get("header", "Authorization")).lower()
    form = check_text(
        f"{label}.format", table.get("format", "Bearer {}" if header == "authorization" else "{}")
    )
    if not HEADER_NAME.fullmatch(header) or "{}" not in form or not form.isprintable():
        raise BadRequest(
            f"{label} needs a header's name, and a format with {{}} for the credential"
        )
    if any(domain.host == "*" for domain in domains):
        raise BadRequest(f"{label} would send its credential to any host")
    return Service(
        (), credential, tuple(CredentialBinding(domain, header, form) for domain in domains)
    )


def read_services(
    table: Mapping[str, object], environment: Mapping[str, str]
) -> dict[str, Service]:
    try:
        own = {name.lower(): _read_service(f"services.{name}", table[name]) for name in table}
    except BadRequest as error:
        raise SettingError(str(error)) from None
    return _PRESETS | {"ai-gateway": _gateway(environment)} | own
