"""The routes that make, list and change sandboxes and snapshots. They take an API key."""

import ipaddress
import secrets
from datetime import datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from sandbin._errors import BadRequest, SandbinError
from sandbin._settings import Settings
from sandbin._units import MIB, quote
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.network import policy_of, read_network
from sandbin.api.compat.e2b.record import SNAPSHOT_PREFIX, VERSION, Record
from sandbin.api.compat.e2b.sandbox import DEFAULT_TIMEOUT_MS, Sandbox
from sandbin.api.compat.e2b.sandboxes import Sandboxes
from sandbin.api.compat.e2b.wire import NO_CONTENT, read_body, read_query
from sandbin.api.replies import reply
from sandbin.http.messages import Request, Response
from sandbin.model.values import (
    check_object,
    check_switch,
    check_text,
    read_line,
    read_number,
)
from sandbin.model.wire import Json
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.versions.holders import now_ms

_UNSUPPORTED = ("iam", "volumeMounts", "pausedRetentionSeconds")
_MAX_FORKS = 20


def _optional_switch(body: Json, key: str) -> bool | None:
    return None if body.get(key) is None else check_switch(key, body[key])


def _read_time(label: str, text: str) -> int:
    try:
        return int(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise BadRequest(f"{label} is {quote(text)}; it must be a time in ISO 8601") from None


def _describe_snapshot(name: str, record: Record) -> Json:
    return {"snapshotID": name, "names": [record.snapshot_name] * bool(record.snapshot_name)}


class Control:
    def __init__(self, settings: Settings, sandboxes: Sandboxes) -> None:
        self._settings = settings
        self._sandboxes = sandboxes

    def _domain(self, request: Request) -> str:
        """An address has no subdomains, but localhost's lead to loopback."""
        if self._settings.e2b_domain:
            return self._settings.e2b_domain
        host = request.headers.get("host", "localhost").lower()
        try:
            if ipaddress.ip_address((place := urlsplit(f"//{host}")).hostname or "").is_loopback:
                return f"localhost:{place.port}" if place.port else "localhost"
        except ValueError:
            pass
        return host.removeprefix("api.")

    def _reply(self, request: Request, status: int, sandbox: Sandbox) -> Response:
        return reply(status, sandbox.describe(self._domain(request), with_tokens=True))

    def _timeout_ms(self, body: Json) -> int:
        most_ms = self._settings.max_session_ms
        seconds = read_number("timeout", body.get("timeout"), 0, most_ms // 1000)
        return min(DEFAULT_TIMEOUT_MS, most_ms) if seconds is None else seconds * 1000

    async def create(self, request: Request, tenant: Tenant) -> Response:
        body, now = read_body(request), now_ms()
        for key in _UNSUPPORTED:
            if body.get(key):
                raise BadRequest(f"{key} is given, which sandbin does not support")
        labels = check_object("metadata", body.get("metadata") or {})
        resuming = check_object("autoResume", body.get("autoResume") or {})
        keeps_memory = check_switch("autoPauseMemory", body.get("autoPauseMemory"), True)
        pauses = check_switch("autoPause", body.get("autoPause"))
        record = Record(
            version=VERSION,
            secret="",  # each sandbox that is made from it gets its own
            template=read_line("templateID", body.get("templateID") or "") or "base",
            labels={key: check_text(f"metadata.{key}", value) for key, value in labels.items()},
            started_at=now,
            end_at=now + self._timeout_ms(body),
            on_timeout=("pause" if keeps_memory else "stop") if pauses else "kill",
            auto_resume=check_switch("autoResume.enabled", resuming.get("enabled")),
            network=read_network(body.get("network")),
            allows_internet=_optional_switch(body, "allow_internet_access"),
        )
        limits = {
            name: number * unit
            for key, name, unit in (
                ("cpuCount", "cpuPercent", 100),
                ("memoryMB", "memoryBytes", MIB),
            )
            if (number := read_number(key, body.get(key), 1, 1 << 30))
        }
        fields = {
            "policy": policy_of(record.network, record.allows_internet),
            "env": check_object("envVars", body.get("envVars") or {}),
            "limits": limits,
        }
        return self._reply(request, 201, await self._sandboxes.create(tenant, record, fields))

    async def list(self, request: Request, tenant: Tenant) -> Response:
        query, domain = read_query(request), self._domain(request)
        labels = {unquote(k): unquote(v) for k, v in parse_qsl(query.get("metadata", ""))}
        states = query.get("state", "running,paused" if "/v2/" in request.path else "running")
        after = _read_time("startedAfter", query["startedAfter"]) if "startedAfter" in query else 0
        found = [
            (f"{it.record.started_at:015}-{it.id}", it.describe(domain, with_tokens=False))
            for it in self._sandboxes.by_id.values()
            if it.tenant.name == tenant.name and labels.items() <= it.record.labels.items()
            if ("running" if it.running else "paused") in states.split(",")
            if it.record.started_at >= after and query.get("template") in (None, it.record.template)
        ]
        return wire.page(request, found, ascending=query.get("order") == "asc")

    async def show(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        return self._reply(request, 200, self._sandboxes.find(tenant, sandbox_id))

    async def kill(self, _: Request, tenant: Tenant, sandbox_id: str) -> Response:
        await self._sandboxes.find(tenant, sandbox_id).kill()
        return NO_CONTENT

    async def connect(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        body, sandbox = read_body(request), self._sandboxes.find(tenant, sandbox_id)
        if body.get("memoryMB") or body.get("cpuCount"):
            raise BadRequest("a sandbox keeps the size that it was made with")
        keep_memory = check_switch("memory", body.get("memory"), True)
        has_resumed = await sandbox.connect(self._timeout_ms(body), keep_memory=keep_memory)
        is_new = has_resumed or request.path.endswith("/resume")
        return self._reply(request, 201 if is_new else 200, sandbox)

    async def set_timeout(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        timeout_ms = self._timeout_ms(read_body(request))
        await self._sandboxes.find(tenant, sandbox_id).set_timeout(timeout_ms)
        return NO_CONTENT

    async def pause(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        keep_memory = check_switch("memory", read_body(request).get("memory"), True)
        await self._sandboxes.find(tenant, sandbox_id).pause(keep_memory=keep_memory)
        return NO_CONTENT

    async def set_network(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        body, sandbox = read_body(request), self._sandboxes.find(tenant, sandbox_id)
        allows_internet = _optional_switch(body, "allow_internet_access")
        body.pop("allow_internet_access", None)
        inbound = {k: v for k, v in sandbox.record.network.items() if not k.endswith("Out")}
        await sandbox.set_network(read_network(inbound | body), allows_internet)
        return NO_CONTENT

    async def metrics(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        query, samples = read_query(request), self._sandboxes.find(tenant, sandbox_id).metrics()
        start = wire.read_whole("start", query.get("start", "0"))
        end = wire.read_whole("end", query.get("end", "9" * 12))
        return reply(200, [it for it in samples if start <= it["timestampUnix"] <= end])

    async def fork(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        body, source = read_body(request), self._sandboxes.find(tenant, sandbox_id)
        timeout_ms, results = self._timeout_ms(body), []
        for _ in range(read_number("count", body.get("count"), 1, _MAX_FORKS) or 1):
            times = {"started_at": now_ms(), "end_at": now_ms() + timeout_ms, "is_paused": False}
            try:
                fork = await self._sandboxes.fork(source, source.record.replace(**times))
                results.append({"sandbox": fork.describe(self._domain(request), with_tokens=True)})
            except SandbinError as error:
                refusal = wire.as_http_error(error)
                results.append({"error": {"code": refusal.status, "message": refusal.message}})
        return reply(201, results)

    async def snapshot(self, request: Request, tenant: Tenant, sandbox_id: str) -> Response:
        sandbox = self._sandboxes.find(tenant, sandbox_id)
        own_name = read_line("name", read_body(request).get("name") or "")
        record = sandbox.record.replace(secret="", snapshot_name=own_name, snapshot_of=sandbox.id)
        await sandbox.copy(name := SNAPSHOT_PREFIX + secrets.token_hex(10), record)
        return reply(201, _describe_snapshot(name, record))

    async def snapshots(self, request: Request, tenant: Tenant) -> Response:
        query = read_query(request)
        found = [
            (f"{workspace.created_at:015}-{workspace.name}", _describe_snapshot(workspace.name, it))
            for workspace, it in await self._sandboxes.snapshots(tenant, query.get("name", ""))
            if query.get("sandboxID") in (None, it.snapshot_of)
        ]
        return wire.page(request, found, ascending=False)
