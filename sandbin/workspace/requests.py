"""Checks the fields of workspace operations against this server's settings and each other."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sandbin._errors import BadRequest, SettingError
from sandbin._settings import WorkspaceSettings
from sandbin._units import GIB, MIB, parse_bytes, parse_milliseconds, quote
from sandbin.model.events import OutputEncoding
from sandbin.model.limits import BOUNDS, JSON_NAMES, Limits, read_json_limits, read_limits
from sandbin.model.operations.workspaces import SetupFields, StartCommand, WorkspaceFields
from sandbin.model.values import (
    check_object,
    check_text,
    need_number,
    read_bytes,
    read_words,
)
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import Policy, read_narrowing
from sandbin.workspace.egress.services import read_services
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.versions.entries import check_path

TENANT = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_MAX_METADATA_BYTES = 16384
# These limits apply to a session as a whole. Its processes can set only the others.
_SHARED_LIMITS = ("memory_bytes", "cpu_percent", "pids", "tmpfs_bytes")

_LIMITS = Limits(
    memory_bytes=2 * GIB,
    cpu_percent=400,
    wall_clock_ms=600_000,
    pids=1024,
    output_bytes=16 * MIB,
    max_chunks=65_536,
    file_size_bytes=4 * GIB,
    tmpfs_bytes=1536 * MIB,
    open_files=1024,
    stack_bytes=8 * MIB,
)
_CEILINGS = _LIMITS._replace(
    memory_bytes=8 * GIB,
    cpu_percent=800,
    wall_clock_ms=3_600_000,
    pids=4096,
    tmpfs_bytes=6 * GIB,
    open_files=4096,
    stack_bytes=512 * MIB,
)


class CommandRequest(NamedTuple):
    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str]
    stdin: bytes
    close_stdin: bool
    limits: Mapping[str, int]  # only those that the caller set
    policy: Policy | None
    encoding: OutputEncoding
    terminal: tuple[int, int] | None
    user: str | None = None


class Setup(NamedTuple):
    fingerprint: str
    command: CommandRequest
    options: Mapping[str, Any] = {}  # those of its workspace

    def for_workspace(self, settings: Json) -> "Setup":
        """Return the same setup, as it runs for a workspace with these settings."""
        options = {
            name: settings[name] for name in ("image", "keepHome", "env") if settings.get(name)
        }
        identity = json.dumps(
            options | {"image": options.get("image", {}).get("id")}, sort_keys=True
        )
        own = hashlib.sha256(f"{self.fingerprint}{identity}".encode()).hexdigest()
        options |= {"limits": settings.get("limits", {})}
        return Setup(own if len(options) > 1 else self.fingerprint, self.command, options)


def default_limits(settings: Json) -> dict[str, int]:
    """Return the limits that a workspace with these settings has for its commands and sessions."""
    timeout = {"wallClockMs": settings["timeoutMs"]} if "timeoutMs" in settings else {}
    return read_json_limits(settings.get("limits", {}) | timeout, {})


def read_tenant(value: object) -> str:
    if not TENANT.fullmatch(name := check_text("name", value).lower()) or name == OPERATOR.name:
        raise BadRequest(
            f"the tenant is {quote(value)}; it must be up to 63 letters, digits, dashes or "
            f"underscores, and not {OPERATOR.name}, which is the operator's"
        )
    return name


def read_path(value: object, label: str = "path") -> bytes:
    """Parse a workspace path. Bytes that are not UTF-8 arrive as Python's surrogate escapes."""
    try:
        path = value.encode(errors="surrogateescape") if isinstance(value, str) else None
    except UnicodeEncodeError:
        path = None
    path = check_text(label, value).encode() if path is None else path
    # Accept the /work prefix, since that is how commands see the path.
    return check_path(label, re.sub(rb"^/+work(/|\Z)", b"", path))


def read_mode(value: object) -> int | None:
    if value is not None and not re.fullmatch("0?[0-7]{3}", check_text("mode", value)):
        raise BadRequest(f"mode is {quote(value)}; it must be in octal, from 000 to 777")
    return None if value is None else int(str(value), 8)


def read_size(table: Json) -> tuple[int, int]:
    columns, rows = (need_number(name, table.get(name), 1, 10_000) for name in ("columns", "rows"))
    return columns, rows


def _read_unit(label: str, value: object, most: int | None) -> int:
    parse = parse_bytes if label.endswith("Bytes") else parse_milliseconds
    try:
        number = parse(value)
    except ValueError as wanted:
        raise BadRequest(f"{label} is {quote(value)}; it must be {wanted}") from None
    if not 0 < number <= (most := most or 1 << 50):
        raise BadRequest(f"{label} is {number}; this server allows from 1 to {most}")
    return number


class RequestReader:
    def __init__(self, settings: WorkspaceSettings, environment: Mapping[str, str]) -> None:
        self.settings = settings
        self.services = read_services(settings.services, environment)
        self._own_limits = read_limits(settings.workspace_limits, "workspace_limits")
        limits = _LIMITS.overridden(self._own_limits)._asdict()
        self.default_output_bytes: int = limits["output_bytes"]
        self.default_memory_bytes: int = limits["memory_bytes"]
        self._ceilings = {
            name: max(most, limits[name]) for name, most in _CEILINGS._asdict().items() if most
        } | read_limits(settings.workspace_ceilings, "workspace_ceilings")
        try:
            table = dict(settings.workspace_setup)
            table["limits"] = {}
            setup = self.setup(OPERATOR, table) if settings.workspace_setup else None
            own = read_limits(settings.workspace_setup.get("limits", {}), "workspace_setup.limits")
        except BadRequest as error:
            raise SettingError(f"workspace_setup: {error}") from None
        self.default_setup = setup and setup._replace(command=setup.command._replace(limits=own))

    def limits(self, asked: Mapping[str, int], budget_bytes: int, room_bytes: int) -> Limits:
        """Return a command's limits. The default for memory shrinks to fit in `room_bytes`."""
        if asked.get("memory_bytes", 0) > budget_bytes:
            raise BadRequest(
                f"limits.memoryBytes is {asked['memory_bytes']}; this host has {budget_bytes} for "
                "commands and sessions"
            )
        limits = _LIMITS.overridden(self._own_limits)
        memory_bytes = asked.get("memory_bytes", min(limits.memory_bytes, room_bytes))
        # Files in the tmpfs count as memory. Keep it smaller than the memory limit, because a
        # full disk is a clearer error than running out of memory.
        tmpfs_bytes = self._own_limits.get("tmpfs_bytes", memory_bytes * 3 // 4)
        return limits._replace(memory_bytes=memory_bytes, tmpfs_bytes=tmpfs_bytes).overridden(asked)

    def writes_to_memory(self, asked: Mapping[str, int]) -> bool:
        """Return whether a size was chosen for the tmpfs, which then takes the place of a disk."""
        return "tmpfs_bytes" in asked or "tmpfs_bytes" in self._own_limits

    def asked_limits(self, tenant: Tenant, table: object) -> dict[str, int]:
        ceilings = {} if tenant.grants is None else self._ceilings
        return read_json_limits({} if table is None else table, ceilings)

    def policy(self, written: object) -> Policy | None:
        return None if written is None else Policy(written, self.services)

    def quota(self, tenant: Tenant, value: object) -> int | None:
        most = None if tenant.grants is None else self.settings.workspace_bytes
        return None if value is None else _read_unit("quotaBytes", value, most)

    def session_ms(self, value: object) -> int:
        most = self.settings.max_session_ms
        return min(900_000, most) if value is None else _read_unit("timeoutMs", value, most)

    def longest_timeout_ms(self, tenant: Tenant) -> int:
        return (
            BOUNDS["wall_clock_ms"][1] if tenant.grants is None else self._ceilings["wall_clock_ms"]
        )

    def timeout_ms(self, tenant: Tenant, value: object) -> int:
        most = None if tenant.grants is None else self._ceilings["wall_clock_ms"]
        timeout_ms = _read_unit("timeoutMs", value, most)
        return self.asked_limits(tenant, {"wallClockMs": timeout_ms})["wall_clock_ms"]

    def options(self, tenant: Tenant, fields: WorkspaceFields, *, has_image: bool) -> Json:
        """Return the settings that are given, as a workspace stores them."""
        options: Json = {"env": fields.env, "keepHome": fields.keep_home}
        options = {name: value for name, value in options.items() if value is not None}
        if fields.limits is not None:
            asked = self.asked_limits(tenant, fields.limits)
            options["limits"] = {JSON_NAMES[name]: value for name, value in asked.items()}
        if fields.timeout_ms is not None:
            options["timeoutMs"] = self.timeout_ms(tenant, fields.timeout_ms)
        if not has_image and (low := min(fields.ports or [1024])) < 1024:
            raise BadRequest(f"ports has {low}; without an image, each must be from 1024 to 65535")
        if (metadata := fields.metadata) is not None:
            try:
                text = json.dumps(metadata, allow_nan=False)
            except (ValueError, RecursionError) as error:
                raise BadRequest(f"metadata is not plain JSON: {error}") from None
            if len(text) > _MAX_METADATA_BYTES or text.count("[") > 200:
                raise BadRequest(f"metadata may have {_MAX_METADATA_BYTES} bytes and 200 lists")
            options["metadata"] = metadata
        if policy := self.policy(fields.policy):
            options["policy"] = policy.storable("a workspace")
        if fields.ports is not None:
            options["ports"] = sorted({*fields.ports})
        return options

    def command(self, tenant: Tenant, fields: StartCommand) -> CommandRequest:
        if not fields.command:
            raise BadRequest("command is empty; name a program, such as sh")
        cwd, terminal = check_text("cwd", fields.cwd) or ".", fields.terminal
        read_words("command and cwd", [fields.command, cwd])
        limits = self.asked_limits(tenant, fields.limits)
        if fields.timeout_ms is not None:
            limits["wall_clock_ms"] = self.timeout_ms(tenant, fields.timeout_ms)
        shared = [name for name in (*_SHARED_LIMITS, "cpu_ms") if name in limits]
        if fields.session is not None and shared:
            raise BadRequest(f"limits has {shared[0]}, which no one process of a session can have")
        if terminal is not None and fields.session is None:
            raise BadRequest("a terminal needs a live session; open one first")
        return CommandRequest(
            (fields.command, *fields.args),
            cwd,
            fields.env or {},
            read_bytes("stdin", fields.stdin, fields.stdin_encoding),
            terminal is None if fields.close_stdin is None else fields.close_stdin,
            limits,
            self.policy(fields.policy),
            fields.output_encoding,
            None if terminal is None else read_size(terminal),
            fields.user,
        )

    def setup(self, tenant: Tenant, table: object) -> Setup:
        fields = vars(SetupFields.read(table, "setup"))
        command = self.command(tenant, StartCommand(name="", **fields))
        policy = command.policy or Policy([], self.services)
        identity = json.dumps(
            [command.argv, sorted(command.env.items()), policy.storable("a setup")]
        )
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()
        return Setup(fingerprint, command._replace(policy=policy))

    def grants(self, value: object) -> Json | None:
        """Parse grants: a list of credential names, or an object with each one's restrictions."""
        if value is None:
            return None
        if isinstance(value, list):
            value = {check_text("credentials", name): {} for name in value}
        known = sorted({s.credential for s in self.services.values() if s.credential})
        for name, narrowing in check_object("credentials", value).items():
            if name not in known:  # the error omits it, in case it is the secret itself
                raise BadRequest(f"credentials has an unknown name; they are {', '.join(known)}")
            label = f"credentials.{name}"
            read_narrowing(label, check_object(label, narrowing, ("methods", "paths")))
        return check_object("credentials", value)
