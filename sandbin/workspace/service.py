"""The workspace service of one process. The stores and the engine are opened on first use."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sandbin._errors import Conflict, NotFound, StoreError
from sandbin._settings import WorkspaceSettings
from sandbin.model.lazy_json import Encoded, decode, encode_lazily
from sandbin.model.operations import A, Operation
from sandbin.model.operations.workspaces import OnSession, OnWorkspace
from sandbin.model.schema import to_json
from sandbin.model.values import read_name
from sandbin.store.backends import blob_folder, sqlite_file
from sandbin.workspace.egress.addresses import Resolver
from sandbin.workspace.execution.previews import Previews
from sandbin.workspace.execution.setups import Setups
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.requests import RequestReader
from sandbin.workspace.run_images import RunImages
from sandbin.workspace.run_problems import RunProblems
from sandbin.workspace.threads import Once, TenantThreadPool, Threads
from sandbin.workspace.uploads import Uploads
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine
    from sandbin.engine.images.layers import Layers
    from sandbin.workspace.execution.commands import CommandRegistry
    from sandbin.workspace.execution.session import LiveSession


Op = TypeVar("Op", bound=Operation[Any], covariant=True)


class OperationCall(NamedTuple, Generic[Op]):
    """One validated operation, and who called it."""

    tenant: Tenant
    operation: Op
    content: bytes | IO[bytes] = b""
    known_as: str | None = None  # the name by which the caller reached this machine
    hidden: bool = False  # set by sandbin itself to name a hidden workspace, which callers cannot
    idempotency_key: str | None = None

    def answer(self: "OperationCall[Operation[A]]", answer: A) -> Encoded:
        """Encodes the answer, whose type the operation declares."""
        shaped, key = to_json(answer), self.operation.endpoint.key
        return encode_lazily({key: shaped} if key else shaped or {})

    def instead(self, operation: Operation[Any]) -> "OperationCall[Any]":
        """Returns the same caller's call of another operation."""
        return OperationCall(self.tenant, operation, *self[2:])


Download = AsyncGenerator[bytes, None]
Reply = Encoded | Download
Handler = Callable[[Any], Awaitable[Reply]]
Handlers = dict[type[Operation[Any]], Handler]


async def answer_to(operation: Operation[A], perform: Handler, call: OperationCall[Any]) -> A:
    """Performs an operation for the caller of `call`, and parses its answer."""
    reply = await perform(call.instead(operation))
    assert isinstance(reply, Encoded)
    return operation.parse_answer(decode(reply))


def private_folders(settings: WorkspaceSettings) -> list[Path]:
    """Return the folders that no guest may see."""
    return [folder for folder in (settings.data_dir, blob_folder(settings)) if folder]


class WorkspaceService:
    setups: Setups
    uploads: Uploads

    def __init__(
        self,
        settings: WorkspaceSettings,
        open_engine: Callable[[], Awaitable["Engine"]],
        host: str = "127.0.0.1",
        tls: Callable[[], ssl.SSLContext] | None = None,
    ) -> None:
        self.settings = settings
        self.reader = RequestReader(settings, os.environ)
        self._previews = Previews(host, settings.preview_url, settings.preview_port, tls)
        self.resolver = Resolver(settings.egress_private, settings.egress_routes)
        self.open_engine = open_engine
        self._closed = False
        self.threads = Threads()
        self.bulk = TenantThreadPool()
        self.stores = Once(lambda: asyncio.create_task(self._open_stores()))
        self.command_registry: Once[CommandRegistry] = Once(
            lambda: asyncio.create_task(self._open_command_registry())
        )
        self.layers: Once[Layers] = Once(lambda: asyncio.create_task(self._open_layers()))
        self.run_images = RunImages(self._existing_stores, self.threads, open_engine, self.layers)
        self.run_problems = RunProblems(settings, self._existing_stores, self.threads)
        # Each ends a higher layer's work for one tenant, or for all.
        self.on_end_work: list[Callable[[str | None], Awaitable[object]]] = []
        self.on_delete: list[Callable[[WorkspaceRow], object]] = []

    @property
    def has_stores(self) -> bool:
        return bool(
            self.stores.made or self.settings.database or sqlite_file(self.settings).exists()
        )

    def unready_because(self) -> str | None:
        """Return why the service is not ready, if its open stores can no longer save data."""
        try:
            if stores := self.stores.made:
                stores.database.check_in_place()
        except StoreError:
            return "the data folder was deleted or replaced; restore it, and start sandbin again"
        return None

    def check_open(self) -> None:
        if self._closed:
            raise Conflict("sandbin is stopping", "failed")

    async def _open_stores(self) -> Stores:
        self.check_open()
        stores = await self.threads(Stores, self.settings)
        self.setups = Setups(stores, self.threads, self.reader, self.command_registry)
        self.uploads = Uploads(stores.folder, self.threads)
        return stores

    async def _existing_stores(self) -> Stores | None:
        return await self.stores() if self.has_stores else None

    async def _open_layers(self) -> "Layers":
        engine, stores = await self.open_engine(), await self.stores()
        from sandbin.engine.images.layers import Layers  # which needs the native helper

        return await self.threads(Layers, engine, stores.folder, self.settings.image_cache_bytes)

    async def _open_command_registry(self) -> "CommandRegistry":
        self.check_open()
        engine, stores = await self.open_engine(), await self.stores()
        # Imported here, since these modules need the native helper.
        from sandbin.workspace.execution.commands import CommandRegistry
        from sandbin.workspace.execution.executor import WorkspaceExecutor

        parts = self.reader, engine, stores, self.threads, self.resolver, self.layers
        return CommandRegistry(
            await self.threads(WorkspaceExecutor, *parts), self.reader, self._previews
        )

    async def find(self, call: OperationCall[OnWorkspace[Any]]) -> tuple[Stores, WorkspaceRow]:
        stores = await self.stores()
        name = call.operation.name if call.hidden else read_name(call.operation.name)
        return stores, await self.threads(stores.registry.find, call.tenant.name, name)

    async def session(self, call: OperationCall[OnSession[Any]]) -> "LiveSession":
        stores, workspace = await self.find(call)
        command_registry, wanted = self.command_registry.made, call.operation.session
        wanted = wanted and wanted.lower()
        if session := command_registry and command_registry.session(workspace, wanted):
            session.check_open()
            return session
        lease = await self.threads(stores.leases.current, stores.database, workspace)
        if lease and lease["kind"] == "session" and wanted in (None, lease["id"]):
            where = f"process {lease['pid']} on {lease['host']}"
            raise Conflict(f"the session lives in {where}; reach it through that", "busy", lease)
        raise NotFound(
            f"that session of {workspace.name} has ended"
            if wanted
            else f"{workspace.name} has no session"
        )

    async def end_all_of(self, tenant: str) -> None:
        """End what a tenant is running, which holds its credentials for as long as it runs."""
        for callback in self.on_end_work:
            await callback(tenant)
        if command_registry := self.command_registry.made:
            await command_registry.end_all_of(tenant)

    async def drain(self, grace_s: float) -> None:
        """Stop accepting new work, and end the commands and sessions that are running."""
        self._closed = True
        for callback in self.on_end_work:
            await callback(None)
        if command_registry := await self.command_registry.settled():
            await command_registry.close(grace_s)

    async def close(self) -> None:
        await self.drain(0)
        await self._previews.close()
        self.resolver.close()
        stores = await self.stores.settled()
        self.bulk.threads.close()
        self.threads.close()
        if stores:
            self.uploads.close()
            stores.close()
