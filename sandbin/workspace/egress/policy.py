"""Parses a network policy, and decides which requests pass and with which credentials. No I/O."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import quote
from sandbin.model.values import check_list, check_object, check_text
from sandbin.model.wire import Json
from sandbin.workspace.egress.services import (
    GATEWAY_URL,
    HEADER_NAME,
    CredentialBinding,
    Domain,
    Service,
    read_domain,
)

Written = str | list[str | Json]  # a policy as callers write it
DENY_ALL, ALLOW_ALL = "deny-all", "allow-all"
PLACEHOLDER = "added-by-the-sandbin-proxy"  # for tools that will not start without a key

_MAX_ITEMS = 100
_MAX_CHARACTERS = 16384
_REDACTED = "(not stored)"
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
# Path syntax that some servers treat as a parent folder, a separator, or the end of the path.
_UNPLAIN = re.compile(r"(^|/)\.\.?(/|$)|//|[\\;#?%\x00-\x1f]")


class RequestFilter(NamedTuple):
    """Restricts a credential to certain HTTP methods and paths. None means no restriction."""

    methods: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None  # path prefixes; `*` matches any one segment

    def admits(self, method: str, path: str) -> bool:
        if self.methods is not None and method not in self.methods:
            return False
        if self.paths is None:
            return True
        if _UNPLAIN.search(plain := unquote(path)) or not plain.startswith("/"):
            return False
        names = [unquote(name) for name in path.split("/")]
        return any(
            len(wanted) <= len(names) and all(w in (n, "*") for w, n in zip(wanted, names))  # noqa: B905
            for wanted in (allowed.rstrip("/").split("/") for allowed in self.paths)
        )


def read_narrowing(label: str, table: Json) -> RequestFilter:
    lists: list[tuple[str, ...] | None] = []
    for key, pattern, example in (
        ("methods", "[A-Za-z]{1,20}", "GET"),
        ("paths", r"(/([^/*\s]{0,200}|\*)){1,20}", "/repos/acme/*"),
    ):
        words = tuple(check_list(f"{label}.{key}", table.get(key), _MAX_ITEMS))
        for word in words:
            if not re.fullmatch(pattern, check_text(f"{label}.{key}", word)):
                raise BadRequest(f"{label}.{key} has {quote(word)}; write it like {example}")
        lists.append(None if table.get(key) is None else words)
    return RequestFilter(lists[0] and tuple(word.upper() for word in lists[0]), lists[1])


class Credential(NamedTuple):
    use: CredentialBinding
    secret: str  # if empty, matching requests are allowed but no header is added
    narrowings: tuple[RequestFilter, ...]

    def __repr__(self) -> str:
        return f"a credential for {self.use.domain.host}"

    def admits(self, method: str, path: str) -> bool:
        echoes = method.upper() in ("TRACE", "TRACK")
        return not echoes and all(narrowing.admits(method, path) for narrowing in self.narrowings)

    @property
    def value(self) -> str:
        return self.use.form.replace("{}", self.use.encoded(self.secret))


class Rules(NamedTuple):
    """A policy combined with the credentials that its tenant has.

    If a credential's host is not in `domains`, only the requests that the credential admits may go
    to that host.
    """

    everything: bool = False
    domains: tuple[Domain, ...] = ()
    credentials: tuple[Credential, ...] = ()
    variables: Mapping[str, str] = {}

    def allows(self, host: str, port: int) -> bool:
        return self.everything or any(domain.covers(host, port) for domain in self.domains)

    def credentials_for(self, host: str, port: int) -> list[Credential]:
        secure = port != 80
        return [c for c in self.credentials if secure and c.use.domain.covers(host, port)]


class _Item(NamedTuple):
    name: str
    service: Service
    narrowing: RequestFilter = RequestFilter()
    secret: str | None = None
    literals: tuple[Credential, ...] = ()


def check_secret(label: str, value: object) -> str:
    """Validate a secret and return it stripped. The error message never includes it."""
    text = value.strip() if isinstance(value, str) else ""
    if not (0 < len(text) <= 8192 and text.isascii() and text.isprintable()):
        raise BadRequest(f"{label} must be a string of printable ASCII, on one line")
    return text


class Policy:
    def __init__(self, written: object, services: Mapping[str, Service]) -> None:
        if len(repr(written)) > _MAX_CHARACTERS:
            raise BadRequest(f"policy may have about {_MAX_CHARACTERS} characters; use wildcards")
        self._services = services
        self._items: list[_Item] = []
        self._everything = False
        self.has_secret = False
        redacted: list[str | Json] = []
        listed = [written] if isinstance(written, dict) else written
        listed = (written.replace(",", " ").split() or [""]) if isinstance(written, str) else listed
        for n, item in enumerate(check_list("policy", listed, _MAX_ITEMS)):
            word = item.strip().lower().replace("_", "-") if isinstance(item, str) else None
            if word in (ALLOW_ALL, "*"):
                self._everything = True
                redacted.append(ALLOW_ALL)
            elif word != DENY_ALL:
                read = self._read_table if word is None else self._read_word
                redacted.append(read(f"policy[{n}]", item))
            elif len(listed) > 1:  # type: ignore[arg-type]
                raise BadRequest("policy has deny-all beside what it allows")
        # The policy with its secrets redacted, for records and storage.
        self.redacted: Written = ALLOW_ALL if redacted == [ALLOW_ALL] else redacted or DENY_ALL

    def _named(self, label: str, value: object) -> str:
        spelled = check_text(label, value).strip().lower()
        for name in (spelled, spelled.replace("_", "-")):
            if name in self._services:
                return name
        hint = suggest(spelled, self._services) or f"; they are {', '.join(self._services)}"
        raise BadRequest(f"{label} is {quote(value)}, which is no domain and no service{hint}")

    def _read_word(self, label: str, word: str) -> str:
        word = word.strip().lower()
        if re.search(r"[.:]", word) or word == "localhost":
            self._items.append(_Item(word, Service((read_domain(label, word),))))
            return word
        self._items.append(_Item(name := self._named(label, word), self._services[name]))
        return name

    def _read_table(self, label: str, item: object) -> Json:
        named = "service" in check_object(label, item)
        keys = ("service", "secret") if named else ("domains", "headers")
        table = check_object(label, item, (*keys, "methods", "paths"))
        table = {key: value for key, value in table.items() if value is not None}
        narrowing = read_narrowing(label, table)
        self.has_secret |= bool(keys[1] in table)
        if named:
            service = self._services[name := self._named(label, table.get("service"))]
            secret = check_secret(f"{label}.secret", table["secret"]) if "secret" in table else None
            if not service.credential and (secret or narrowing != RequestFilter()):
                raise BadRequest(f"{label}: {name} has no credential to give or to narrow")
            self._items.append(_Item(name, service, narrowing, secret))
            return table | {"service": name} | ({"secret": _REDACTED} if secret else {})
        listed = check_list(f"{label}.domains", table.get("domains"), _MAX_ITEMS)
        domains = tuple(read_domain(f"{label}.domains", domain) for domain in listed)
        headers = check_object(f"{label}.headers", table.get("headers", {}))
        if not domains:
            raise BadRequest(f"{label} needs a service, or domains")
        if not headers and narrowing != RequestFilter():
            raise BadRequest(f"{label}: methods and paths narrow a credential, and it has none")
        for name in check_list(f"{label}.headers", list(headers), 16):
            if not HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
                raise BadRequest(f"{label}.headers has a name that cannot be added")
        literals = tuple(
            Credential(
                CredentialBinding(domain, name.lower(), "{}"),
                check_secret(f"{label}.headers", value),
                (narrowing,),
            )
            for domain in domains
            for name, value in headers.items()
        )
        self._items.append(_Item(label, Service(domains), literals=literals))
        return table | ({"headers": dict.fromkeys(headers, _REDACTED)} if headers else {})

    def storable(self, where: str) -> Written:
        if self.has_secret:
            raise BadRequest(
                f"{where} is stored, so its policy cannot hold a secret or headers; "
                "name a service whose credential the operator holds"
            )
        return self.redacted

    def rules(self, grants: Json | None, environment: Mapping[str, str]) -> Rules:
        """Build the rules for a tenant with these `grants`, which are None for the operator."""
        domains: list[Domain] = []
        credentials: list[Credential] = []
        variables = {}
        for name, service, narrowing, secret, literals in self._items:
            domains += [*service.domains, *(use.domain for use in service.uses)]
            credentials += literals
            if not (variable := service.credential):
                continue
            if not service.uses:
                raise BadRequest(f"{name} needs the operator to set {GATEWAY_URL} to an https URL")
            narrowings = [narrowing]
            if not secret and (grants is None or variable in grants) and environment.get(variable):
                secret = check_secret(f"the operator's {variable}", environment[variable])
                narrowings.append(read_narrowing(variable, (grants or {}).get(variable, {})))
            if secret:
                credentials += (Credential(use, secret, tuple(narrowings)) for use in service.uses)
                variables[variable] = PLACEHOLDER
            elif not service.works_without:
                granted = grants is None or variable in grants
                why = "is not set for sandbin" if granted else "was not granted to this tenant"
                raise BadRequest(f"the policy has {name}, but {variable} {why}")
        return Rules(self._everything, tuple(domains), tuple(credentials), variables)
