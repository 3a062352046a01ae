"""Operations on whole workspaces, their setups, and the tenants that own them."""

import functools
import secrets

from sandbin._errors import BadRequest, Refused
from sandbin.model.images import ImageName
from sandbin.model.operations import workspaces as api
from sandbin.model.workspaces import WorkspaceInfo
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.registry.workspaces import DEFAULT_OPTIONS, ForkPlan
from sandbin.workspace.requests import Setup, read_tenant
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow


def _describe(stores: Stores, workspace: WorkspaceRow) -> WorkspaceInfo:
    return WorkspaceInfo(
        name=workspace.name,
        **{name: workspace.settings[name] for name in DEFAULT_OPTIONS},
        quota_bytes=workspace.quota_bytes,
        bytes=workspace.bytes,
        entries=workspace.entries,
        head=workspace.head,
        created_at=workspace.created_at,
        lease=stores.leases.current(stores.database, workspace),
        image=workspace.settings.get("image", {}).get("name"),
        env=workspace.settings.get("env", {}),
        limits=workspace.settings.get("limits", {}),
        timeout_ms=workspace.settings.get("timeoutMs"),
        keep_home="image" in workspace.settings or workspace.settings.get("keepHome", False),
    )


class RegistryOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._reader = service.reader
        self._threads = service.threads
        self.handlers: Handlers = {
            api.CreateWorkspace: self.create,
            api.ListWorkspaces: self.list,
            api.GetWorkspace: self.get,
            api.UpdateWorkspace: self.update,
            api.DeleteWorkspace: self.delete,
            api.Fork: self.fork,
            api.ForkSession: self.fork_session,
            api.MakeSetup: self.make_setup,
            api.DeleteSetup: self.delete_setup,
            api.IssueToken: self.issue_token,
            api.ListTenants: self.tenants,
            api.RevokeTenant: self.revoke,
        }

    def _most(self, tenant: Tenant) -> int | None:
        return None if tenant.grants is None else self._service.settings.max_workspaces

    def _setup(self, tenant: Tenant, given: object) -> Setup | None:
        if given is None:
            return self._reader.default_setup
        return None if given is False else self._reader.setup(tenant, given)

    async def create(self, call: OperationCall[api.CreateWorkspace]) -> Reply:
        tenant, asked = call.tenant, call.operation
        name = asked.name or f"ws-{secrets.token_hex(8)}"
        options = DEFAULT_OPTIONS | self._reader.options(tenant, asked, has_image=bool(asked.image))
        quota = self._reader.quota(tenant, asked.quota_bytes)
        stores, setup = await self._service.stores(), self._setup(tenant, asked.setup)
        if asked.image:
            image = await self._threads(stores.images.find, ImageName(tenant.name, asked.image))
            options["image"] = image.as_setting()
        create = stores.images.create_workspace
        # Skip the setup if the name is already taken, since a setup may run for minutes.
        if setup and not await self._threads(stores.registry.find_or_none, tenant.name, name):
            own = setup.for_workspace(options)
            source, _ = await self._service.setups.ensure(tenant, own, verify=True)
            create = functools.partial(stores.registry.create, source=source)
        quota = quota or self._service.settings.workspace_bytes
        workspace = await self._threads(
            create, tenant.name, name, options, quota, self._most(tenant)
        )
        return call.answer(_describe(stores, workspace))

    async def _named_setup(self, tenant: Tenant, given: object) -> Setup:
        if not (setup := self._setup(tenant, given)):
            raise BadRequest("there is no setup; give one, or set workspace_setup")
        await self._service.stores()
        return setup

    async def delete_setup(self, call: OperationCall[api.DeleteSetup]) -> Reply:
        setup = await self._named_setup(call.tenant, call.operation.setup)
        deleted = await self._threads(self._service.setups.delete, call.tenant, setup)
        return call.answer(api.SetupDeleted(fingerprint=setup.fingerprint, deleted=deleted))

    async def make_setup(self, call: OperationCall[api.MakeSetup]) -> Reply:
        setup = await self._named_setup(call.tenant, call.operation.setup)
        _, created = await self._service.setups.ensure(call.tenant, setup, verify=False)
        return call.answer(api.SetupMade(fingerprint=setup.fingerprint, created=created))

    async def list(self, call: OperationCall[api.ListWorkspaces]) -> Reply:
        stores = await self._service.stores()
        workspaces = await self._threads(stores.registry.all, call.tenant.name)
        return await self._threads(
            lambda: call.answer([_describe(stores, it) for it in workspaces])
        )

    async def get(self, call: OperationCall[api.GetWorkspace]) -> Reply:
        return call.answer(await self._threads(_describe, *await self._service.find(call)))

    async def update(self, call: OperationCall[api.UpdateWorkspace]) -> Reply:
        quota = self._reader.quota(call.tenant, call.operation.quota_bytes)
        stores, workspace = await self._service.find(call)
        has_image = "image" in workspace.settings
        options = self._reader.options(call.tenant, call.operation, has_image=has_image)
        workspace = await self._threads(stores.registry.update, workspace, options, quota)
        command_registry = self._service.command_registry.made
        if session := command_registry and command_registry.session(workspace, None):
            await session.keep_only(workspace.settings["ports"])
        return call.answer(await self._threads(_describe, stores, workspace))

    async def delete(self, call: OperationCall[api.DeleteWorkspace]) -> Reply:
        stores, workspace = await self._service.find(call)
        await self._threads(stores.registry.delete, workspace)
        self._service.uploads.close(workspace.id)
        for callback in self._service.on_delete:
            callback(workspace)
        if command_registry := self._service.command_registry.made:
            command_registry.forget(workspace.id)
        await self._threads(forget_checkouts, stores, workspace.id)
        if "image" in workspace.settings:
            await self._threads(stores.images.sweep)
        return call.answer(workspace.name)

    def _plan_fork(self, tenant: Tenant, source: WorkspaceRow, asked: api.ForkFields) -> ForkPlan:
        options = self._reader.options(tenant, asked, has_image="image" in source.settings)
        quota = self._reader.quota(tenant, asked.quota_bytes) or source.quota_bytes
        return ForkPlan(asked.to, source.settings | options, quota, self._most(tenant))

    async def fork(self, call: OperationCall[api.Fork]) -> Reply:
        stores, source = await self._service.find(call)
        plan, commit = self._plan_fork(call.tenant, source, call.operation), call.operation.commit
        workspace = await self._threads(
            stores.registry.create, source.tenant, *plan, source=source, commit=commit
        )
        return call.answer(_describe(stores, workspace))

    async def fork_session(self, call: OperationCall[api.ForkSession]) -> Reply:
        stores, source = await self._service.find(call)
        plan = self._plan_fork(call.tenant, source, call.operation)
        workspace = await (await self._service.session(call)).fork(plan)
        return call.answer(_describe(stores, workspace))

    async def _as_operator(self, tenant: Tenant) -> Stores:
        if tenant.grants is not None:
            raise Refused("tenants are the operator's to manage", "forbidden")
        return await self._service.stores()

    async def issue_token(self, call: OperationCall[api.IssueToken]) -> Reply:
        stores, name = await self._as_operator(call.tenant), read_tenant(call.operation.name)
        grants = self._reader.grants(call.operation.credentials)
        token = await self._threads(stores.tenants.issue, name, grants)
        return call.answer(api.IssuedToken(name=name, token=token))

    async def tenants(self, call: OperationCall[api.ListTenants]) -> Reply:
        tenants = await self._threads((await self._as_operator(call.tenant)).tenants.all)
        return call.answer([api.TenantGrants(name=n, credentials=it or {}) for n, it in tenants])

    async def revoke(self, call: OperationCall[api.RevokeTenant]) -> Reply:
        stores, name = await self._as_operator(call.tenant), read_tenant(call.operation.name)
        await self._threads(stores.tenants.revoke, name)
        await self._service.end_all_of(name)
        return call.answer(name)
