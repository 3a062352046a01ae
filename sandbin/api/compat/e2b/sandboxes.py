"""The sandboxes that this process looks after, and the snapshots that new ones may start from."""

import asyncio
import base64
import binascii
import contextlib
import secrets
from collections.abc import Awaitable, Callable

from sandbin._errors import BadRequest, NotFound
from sandbin._settings import Settings
from sandbin._units import quote
from sandbin.api.compat.e2b.guest import HOME
from sandbin.api.compat.e2b.record import (
    SANDBOX_PREFIX,
    SNAPSHOT_PREFIX,
    Record,
    derive,
    read_record,
)
from sandbin.api.compat.e2b.sandbox import Sandbox, perform
from sandbin.model.images import ImageInfo
from sandbin.model.operations import workspaces as api
from sandbin.model.operations.images import GetImage
from sandbin.model.wire import Json
from sandbin.model.workspaces import WorkspaceInfo
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.versions.workspace_row import WorkspaceRow

DEFAULT_TEMPLATES = ("base", "code-interpreter-v1")
# An image keeps its template's commands in these variables, in base64.
START_VARIABLE, READY_VARIABLE = "SANDBIN_E2B_START", "SANDBIN_E2B_READY"
_ON_THE_HOST = {
    "HOME": HOME,
    "USER": "user",
    "LOGNAME": "user",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "NPM_CONFIG_PREFIX": f"{HOME}/.local",
}


def _command(image: ImageInfo, variable: str) -> str | None:
    try:
        return base64.b64decode(image.env.get(variable, "")).decode() or None
    except (binascii.Error, ValueError):
        raise BadRequest(f"the image's {variable} is not a command in base64") from None


def _names(workspace: WorkspaceInfo, record: Record) -> list[str]:
    return [workspace.name, *filter(None, [record.snapshot_name])]


class Sandboxes:
    def __init__(self, settings: Settings, operations: Operations) -> None:
        self.by_id: dict[str, Sandbox] = {}
        self.by_token: dict[str, Sandbox] = {}
        self._settings = settings
        self._operations = operations
        self._loaded: set[str] = set()  # tenants
        self._has_loaded_all = False
        self._loading = asyncio.Lock()
        operations.service.on_delete.append(self._forget)
        operations.service.on_end_work.append(self._forget_all)

    def _add(self, tenant: Tenant, name: str, record: Record) -> Sandbox:
        sandbox = Sandbox(self._operations, tenant, name, record, self._remove)
        self.by_id[sandbox.id] = sandbox
        self.by_token |= dict.fromkeys((sandbox.access_token, sandbox.traffic_token), sandbox)
        return sandbox

    def _remove(self, sandbox: Sandbox) -> None:
        self.by_id.pop(sandbox.id, None)
        self.by_token.pop(sandbox.access_token, None)
        self.by_token.pop(sandbox.traffic_token, None)

    def _forget(self, workspace: WorkspaceRow) -> None:
        sandbox = self.by_id.get(workspace.name.removeprefix(SANDBOX_PREFIX))
        if sandbox and (sandbox.tenant.name, sandbox.name) == (workspace.tenant, workspace.name):
            sandbox.forget()
            self._remove(sandbox)

    async def _forget_all(self, tenant: str | None) -> None:
        """Called when the tenant is revoked or the server stops. The sessions then commit."""
        self._loaded.discard(tenant or "")
        for sandbox in [it for it in self.by_id.values() if tenant in (None, it.tenant.name)]:
            sandbox.forget()
            self._remove(sandbox)

    async def _stored(self, tenant: Tenant) -> list[tuple[WorkspaceInfo, Record]]:
        workspaces = await perform(self._operations, tenant, api.ListWorkspaces())
        return [(it, record) for it in workspaces if (record := read_record(it.metadata))]

    async def load(self, tenant: Tenant) -> None:
        """Takes over the tenant's sandboxes that an earlier server left. They are paused."""
        if tenant.name not in self._loaded:
            async with self._loading:
                for workspace, record in await self._stored(tenant):
                    own_id = derive("id", tenant.name, record.secret)
                    if workspace.name == SANDBOX_PREFIX + own_id and own_id not in self.by_id:
                        self._add(tenant, workspace.name, record.replace(is_paused=True))
                self._loaded.add(tenant.name)

    async def load_all(self) -> None:
        """Loads every tenant once, since a request with only a sandbox's token names none."""
        if not self._has_loaded_all and (service := self._operations.service).has_stores:
            for tenant in (OPERATOR, *await service.threads((await service.stores()).tenants.all)):
                await self.load(tenant)
        self._has_loaded_all = True

    def find(self, tenant: Tenant, sandbox_id: str) -> Sandbox:
        sandbox = self.by_id.get(sandbox_id)
        if not sandbox or sandbox.tenant.name != tenant.name:
            raise NotFound(f"the sandbox {quote(sandbox_id)} was not found")
        sandbox.tenant = tenant  # whose grants may have changed
        return sandbox

    async def snapshots(self, tenant: Tenant, name: str = "") -> list[tuple[WorkspaceInfo, Record]]:
        """Returns the newest first. `name` may be a snapshot's id or its name."""
        found = [
            (workspace, record)
            for workspace, record in await self._stored(tenant)
            if workspace.name.startswith(SNAPSHOT_PREFIX)
            if not name or name.removesuffix(":default") in _names(workspace, record)
        ]
        return sorted(found, key=lambda it: -it[0].created_at)

    async def image(self, tenant: Tenant, template: str) -> ImageInfo | None:
        """Returns a template's image, or None for the host's software."""
        name = template.removesuffix(":default")
        try:
            return await perform(self._operations, tenant, GetImage.from_fields({"name": name}))
        except NotFound:
            if name not in DEFAULT_TEMPLATES:
                raise
        if not (own := self._settings.e2b_template):
            return None
        return await perform(self._operations, tenant, GetImage.from_fields({"name": own}))

    async def _start(
        self, tenant: Tenant, record: Record, make: Callable[[str, Record], Awaitable[object]]
    ) -> Sandbox:
        """`make` makes the workspace, given its name and record."""
        record = record.replace(secret=secrets.token_hex(32))
        name = SANDBOX_PREFIX + derive("id", tenant.name, record.secret)
        await make(name, record)
        sandbox = self._add(tenant, name, record)
        try:
            await sandbox.start()
        except BaseException:
            with contextlib.suppress(NotFound):
                await sandbox.kill()
            raise
        return sandbox

    async def create(self, tenant: Tenant, record: Record, fields: Json) -> Sandbox:
        """`fields` has the workspace's policy, env and limits."""
        is_default = record.template in DEFAULT_TEMPLATES
        kind: type[api.Fork | api.CreateWorkspace] = api.CreateWorkspace
        if found := not is_default and await self.snapshots(tenant, record.template):
            (source, old), kind, place = found[0], api.Fork, "to"
            fields |= {"name": source.name, "env": source.env | fields["env"]}
            fields["limits"] = source.limits | fields["limits"]
            kept = ("working_dir", "start_command", "ready_command")
            record = record.replace(**{key: vars(old).get(key) for key in kept})
        elif image := await self.image(tenant, record.template):
            fields, place = fields | {"image": image.name}, "name"
            record = record.replace(
                working_dir=None if image.working_dir == "/" else image.working_dir,
                start_command=_command(image, START_VARIABLE),
                ready_command=_command(image, READY_VARIABLE),
            )
        else:
            path = (await self._operations.service.command_registry()).executor.overlays.path
            usual = _ON_THE_HOST | {"PATH": f"{HOME}/.local/bin:{path}"}
            fields, place = fields | {"env": usual | fields["env"]}, "name"

        async def make(name: str, record: Record) -> None:
            asked = kind.from_fields(fields | {place: name, "metadata": record.as_metadata()})
            await perform(self._operations, tenant, asked)

        return await self._start(tenant, record, make)

    async def fork(self, source: Sandbox, record: Record) -> Sandbox:
        return await self._start(source.tenant, record, source.copy)
