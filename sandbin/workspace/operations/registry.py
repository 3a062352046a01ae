"""Operations on whole workspaces, their setups, and the tenants that own them."""

from sandbin._errors import BadRequest, Refused
from sandbin.model.wire import Json
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.workspaces import DEFAULT_OPTIONS
from sandbin.workspace.requests import Setup, read_name, read_number, read_tenant
from sandbin.workspace.service import OperationCall, WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow


def _shape(stores: Stores, scope: WorkspaceRow) -> Json:
    return {
        "name": scope.name,
        **scope.settings,
        "quotaBytes": scope.quota_bytes,
        "bytes": scope.bytes,
        "entries": scope.entries,
        "head": scope.head,
        "createdAt": scope.created_at,
        "lease": stores.leases.current(stores.database, scope),
    }


class RegistryOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._reader = service.reader
        self._threads = service.threads

    def _most(self, call: OperationCall) -> int | None:
        return None if call.tenant.grants is None else self._service.settings.max_workspaces

    def _setup(self, call: OperationCall) -> Setup | None:
        if (given := call.fields.get("setup")) is None:
            return self._reader.default_setup
        return None if given is False else self._reader.setup(call.tenant, given)

    async def create(self, call: OperationCall) -> Json:
        name, traits = read_name(call.fields.get("name")), self._reader.traits(call.fields)
        quota = self._reader.quota(call.tenant, call.fields.get("quotaBytes"))
        stores, setup, source = await self._service.stores(), self._setup(call), None
        # Skip the setup if the name is already taken, since a setup may run for minutes.
        if setup and not await self._threads(stores.registry.find_or_none, call.tenant.name, name):
            source, _ = await self._service.setups.ensure(call.tenant, setup, verify=True)
        scope = await self._threads(
            stores.registry.create,
            call.tenant.name,
            name,
            DEFAULT_OPTIONS | traits,
            quota or self._service.settings.workspace_bytes,
            self._most(call),
            source=source,
        )
        return _shape(stores, scope)

    async def _named_setup(self, call: OperationCall) -> Setup:
        if not (setup := self._setup(call)):
            raise BadRequest("there is no setup; give one, or set workspace_setup")
        await self._service.stores()
        return setup

    async def delete_setup(self, call: OperationCall) -> Json:
        setup = await self._named_setup(call)
        deleted = await self._threads(self._service.setups.delete, call.tenant, setup)
        return {"fingerprint": setup.fingerprint, "deleted": deleted}

    async def bootstrap(self, call: OperationCall) -> Json:
        setup = await self._named_setup(call)
        _, created = await self._service.setups.ensure(call.tenant, setup, verify=False)
        return {"fingerprint": setup.fingerprint, "created": created}

    async def list(self, call: OperationCall) -> Json:
        stores = await self._service.stores()
        scopes = await self._threads(stores.registry.all, call.tenant.name)
        return {"workspaces": await self._threads(lambda: [_shape(stores, s) for s in scopes])}

    async def get(self, call: OperationCall) -> Json:
        return await self._threads(_shape, *await self._service.find(call))

    async def update(self, call: OperationCall) -> Json:
        traits = self._reader.traits(call.fields)
        quota = self._reader.quota(call.tenant, call.fields.get("quotaBytes"))
        stores, scope = await self._service.find(call)
        scope = await self._threads(stores.registry.update, scope, traits, quota)
        command_registry = self._service.command_registry.made
        if session := command_registry and command_registry.session(scope, None):
            await session.keep_only(scope.settings["ports"])
        return await self._threads(_shape, stores, scope)

    async def delete(self, call: OperationCall) -> Json:
        stores, scope = await self._service.find(call)
        await self._threads(stores.registry.delete, scope)
        self._service.uploads.close(scope)
        if command_registry := self._service.command_registry.made:
            command_registry.forget(scope.id)
        await self._threads(forget_checkouts, stores, scope.id)
        return {"deleted": scope.name}

    async def fork(self, call: OperationCall) -> Json:
        name, traits = read_name(call.fields.get("to"), "to"), self._reader.traits(call.fields)
        quota = self._reader.quota(call.tenant, call.fields.get("quotaBytes"))
        commit = read_number("commit", call.fields.get("commit"))
        stores, source = await self._service.find(call)
        scope = await self._threads(
            stores.registry.create,
            source.tenant,
            name,
            source.settings | traits,
            quota or source.quota_bytes,
            self._most(call),
            source=source,
            commit=commit,
        )
        return _shape(stores, scope)

    async def _as_operator(self, call: OperationCall) -> Stores:
        if call.tenant.grants is not None:
            raise Refused("tenants are the operator's to manage", "forbidden")
        return await self._service.stores()

    async def issue_token(self, call: OperationCall) -> Json:
        stores, name = await self._as_operator(call), read_tenant(call.fields.get("name"))
        grants = self._reader.grants(call.fields.get("credentials"))
        return {"name": name, "token": await self._threads(stores.tenants.issue, name, grants)}

    async def tenants(self, call: OperationCall) -> Json:
        tenants = await self._threads((await self._as_operator(call)).tenants.all)
        return {"tenants": [{"name": name, "credentials": grants} for name, grants in tenants]}

    async def revoke(self, call: OperationCall) -> Json:
        stores, name = await self._as_operator(call), read_tenant(call.fields.get("name"))
        await self._threads(stores.tenants.revoke, name)
        if command_registry := self._service.command_registry.made:
            await command_registry.end_all_of(name)
        return {"revoked": name}
