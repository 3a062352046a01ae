"""Checks the fields of agent operations against each other and a session's state. No I/O."""

import re
from collections.abc import Sequence

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin._units import quote
from sandbin.agents.credentials.egress_policy import GITHUB
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.session.source import BUNDLE_URL
from sandbin.agents.session.state import find
from sandbin.model.operations.agents import AgentFields, SourceFields
from sandbin.model.values import check_choice, check_text, read_line
from sandbin.model.wire import Json, camel_case
from sandbin.workspace.egress.policy import DENY_ALL
from sandbin.workspace.egress.services import split_place
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.requests import RequestReader

_TURN_MS = 3_600_000
GITHUB_REPOSITORY = re.compile(
    r"(?:(?:https://)?(?:www\.)?github\.com/|git@github\.com:)?"
    r"([\w-]{1,39}/(?!\.+(?:git)?/?$)[\w.-]{1,100}?)(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)
_URL = re.compile(r"(?i:https)://([\w.-]+(?::\d+)?)((?:/(?!\.\.?(?:/|$))[\w.~+-]+)+)/?", re.ASCII)
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|^[-/.]|[/.]$")
_AUTHOR = re.compile(r"([^<>]*\w[^<>]*?) *<([^<>\s]+@[^<>\s]+)>")
_ALIASES = {"claude-code": "claude", "gemini-cli": "gemini"}


def read_id(value: object) -> str:
    if not re.fullmatch("[0-9a-f-]{1,36}", name := check_text("id", value).lower()):
        raise NotFound(f"there is no session {quote(value)}")
    return name


def _read_branch(label: str, value: str | None) -> str | None:
    name = (value or "").removeprefix("refs/heads/")
    if _NOT_IN_A_BRANCH.search(name) or name in ("HEAD", "@"):
        raise BadRequest(f"{label} is {quote(name)}, which git does not take for a branch")
    return name or None


def read_hash(label: str, value: object) -> str:
    if not re.fullmatch("[0-9a-f]{7,64}", text := check_text(label, value).strip().lower()):
        raise BadRequest(
            f"{label} is {quote(value)}; it must be a hash, or 7 or more of its digits"
        )
    return text


def read_change_set(state: Json, value: object, key: str = "id") -> Json:
    """Return the change set whose `key` (ID or commit) starts with `value`.

    When looking up by ID, None or "latest" selects the latest change set.
    """
    if key == "id" and value in (None, "latest"):
        if not (latest := find(state["changeSets"], state["changeSet"])):
            if state["changeSets"]:
                raise Conflict("the last turn left no change set; name an earlier one", "failed")
            raise Conflict("this session has no change set so far", "failed")
        return latest
    start = read_hash("changeSet" if key == "id" else key, value)
    found: list[Json] = [each for each in state["changeSets"] if each[key].startswith(start)]
    if not found:
        mistaken = [c["commit"][:12] for c in state["changeSets"] if c["id"].startswith(start)]
        hint = f"; that is the id of the one with commit {mistaken[0]}" if mistaken else ""
        raise NotFound(f"this session has no change set whose {key} is {start}{hint}")
    if len(found) > 1:
        raise BadRequest(
            f"the {key} of {len(found)} change sets starts with {start}; give it whole"
        )
    return found[0]


def _read_repository(fields: SourceFields) -> Json:
    given = fields.repository.strip()
    if fields.bundle:
        return {"repository": read_line("repository", given) or "bundle", "url": BUNDLE_URL}
    if len(given) <= 200 and (found := GITHUB_REPOSITORY.fullmatch(given)):
        return {"repository": found[1]}
    if len(given) <= 200 and (found := _URL.fullmatch(given)) and split_place(found[1]):
        url = f"https://{found[1].lower()}{found[2]}"
        return {"repository": url, "url": url}
    shown = "a URL with a login" if "@" in given else quote(given)
    raise BadRequest(f"repository is {shown}; write owner/name, or an https:// URL")


def read_current_change_set(state: Json, value: object, key: str = "id") -> Json:
    """Like `read_change_set`, but refuses one that was made on an earlier base."""
    if (found := read_change_set(state, value, key)).get("outdated"):
        raise Conflict(f"commit {found['commit'][:12]} is from before the rebase", "failed")
    return found


def read_source(fields: SourceFields, session: str) -> Json:
    """Parse the fields that say where a session starts from and where its work is delivered."""
    author = fields.author or "sandbin <sandbin@localhost>"
    if not (person := _AUTHOR.fullmatch(author)):
        raise BadRequest(f"author is {quote(author)}; write Name <address@example.com>")
    base, branch = _read_branch("base", fields.base), _read_branch("branch", fields.branch)
    if branch and branch == base:
        raise BadRequest("branch is the base; a delivery needs a branch of its own")
    return {
        **_read_repository(fields),
        "base": base,
        "baseCommit": None if fields.commit is None else read_hash("commit", fields.commit),
        "branch": branch or f"sandbin/{session[:13]}",
        "author": {"name": person[1], "email": person[2]},
        "requires": sorted({*(fields.requires or ())}),
    }


def _read_harness(fields: AgentFields) -> Json:
    given, command = fields.harness, fields.command or ()
    if given is None and not command:
        raise BadRequest(f"harness is missing; it must be one of {', '.join(HARNESSES)}")
    given = "command" if given is None else given.strip().lower()
    harness = check_choice("harness", _ALIASES.get(given, given), tuple(HARNESSES))
    if harness == "command" and not (command and command[0]):
        raise BadRequest("the harness `command` needs command: a program and its arguments")
    if harness != "command" and command:
        raise BadRequest(f"command is for the harness `command`, and not for {harness}")
    return {"harness": harness, "command": [*command] or None, "model": fields.model}


def choose_connections(given: Sequence[str], wanted: Sequence[str], held: list[Json]) -> Json:
    """Return the name of the connection to use for each service.

    If the tenant has only one connection for a `wanted` service, the request need not name it.
    """
    chosen: Json = {}
    for name in map(str.lower, given):
        if not (found := next((each for each in held if each["name"] == name), None)):
            raise BadRequest(f"there is no connection {quote(name)}")
        if found["status"] == "revoked":
            raise BadRequest(f"the connection {name} is revoked; rotate it to use it again")
        if chosen.setdefault(service := found["service"], name) != name:
            raise BadRequest(f"connections has two for {service}; choose one")
    for service in (each for each in wanted if each not in chosen):
        names = [c["name"] for c in held if c["service"] == service and c["status"] != "revoked"]
        if len(names) > 1:
            raise BadRequest(f"{service} has {', '.join(names)}; name one in connections")
        if names:
            chosen[service] = names[0]
        elif service != GITHUB:
            raise BadRequest(
                f"this harness needs a connection to {service}: sandbin agent connect {service}"
            )
    return chosen


def _read_policy(reader: RequestReader, written: object) -> object:
    if not (policy := reader.policy(written)):
        return DENY_ALL
    for item in policy.redacted if isinstance(policy.redacted, list) else ():
        name = item if isinstance(item, str) else item.get("service", "")
        service = reader.services.get(name)
        if policy.has_secret or (service and service.credential and not service.works_without):
            raise BadRequest(
                f"a session's policy takes no credential{name and f', which {name} needs'}; "
                "store a connection, and name it in connections"
            )
    return policy.redacted


def read_agent(
    reader: RequestReader, tenant: Tenant, fields: AgentFields, held: list[Json], *, on_github: bool
) -> Json:
    """Parse the fields that configure a session's turns. `held` lists the tenant's connections."""
    agent = _read_harness(fields)
    limits = reader.asked_limits(tenant, fields.limits)
    if "wall_clock_ms" in limits:
        raise BadRequest("limits has wallClockMs; a turn's time is timeoutMs")
    timeout = fields.timeout_ms
    usual_ms = min(_TURN_MS, reader.settings.max_session_ms)
    wanted = [*filter(None, (HARNESSES[agent["harness"]].service, GITHUB * on_github))]
    if fields.setup:
        reader.setup(tenant, fields.setup)
        _read_policy(reader, fields.setup.get("policy"))
    return agent | {
        "setup": fields.setup or None,
        "env": fields.env or {},
        "title": fields.title,
        "policy": _read_policy(reader, fields.policy),
        "limits": {camel_case(name): value for name, value in limits.items()},
        "timeoutMs": usual_ms if timeout is None else reader.session_ms(timeout),
        "connections": choose_connections(fields.connections or (), wanted, held),
    }


def inherited(parent: Json, fields: AgentFields) -> AgentFields:
    """Return a child session's fields, using the parent's values for those left out."""
    has_own_harness = fields.harness is not None or fields.command is not None
    is_another = has_own_harness and fields.harness != parent["harness"]
    kept = ["policy", "limits", "timeoutMs"]
    kept += [] if is_another else ["harness", "model", "command"]
    theirs = is_another and HARNESSES[parent["harness"]].service
    connections = [name for service, name in parent["connections"].items() if service != theirs]
    defaults = {name: parent[name] for name in kept} | {"connections": connections}
    defaults |= {name: parent.get(name) for name in ("setup", "env")}  # older sessions lack these
    return AgentFields.read_known(defaults).replace(**vars(fields))
