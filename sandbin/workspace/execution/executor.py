"""What commands and sessions share: an overlay sandbox on a checkout, a proxy, and committing."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from sandbin._errors import SandbinError
from sandbin._native import Overlays, Purpose
from sandbin._units import GIB
from sandbin.engine.engine import Engine
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.host.processors import processor_variables
from sandbin.engine.images.layers import Layers
from sandbin.engine.overlay import HOME_FOLDER, OverlaySandbox, OverlaySandboxFactory
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.model.events import CommandResult, OutputEncoding, to_text
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure, Judgement
from sandbin.store.database import Transaction
from sandbin.workspace.egress.addresses import Resolver
from sandbin.workspace.egress.policy import Rules
from sandbin.workspace.egress.proxy import Proxy
from sandbin.workspace.egress.trust import TrustStore
from sandbin.workspace.execution.checkouts import Checkout, Checkouts
from sandbin.workspace.execution.command import RunningCommand
from sandbin.workspace.execution.image_root import ImageRoot, readable
from sandbin.workspace.execution.layer import UpperLayer
from sandbin.workspace.execution.memory import WorkspaceMemory
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.workspaces import ForkPlan
from sandbin.workspace.requests import RequestReader
from sandbin.workspace.threads import Threads
from sandbin.workspace.versions import entries
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.tree import Tree
from sandbin.workspace.versions.workspace_row import WorkspaceRow, commit, find

_log = logging.getLogger("sandbin")

_MAX_SKIPPED = 100
_LEAST_DISK_BYTES = 2 * GIB  # a small quota still leaves room for temporary files
_USUAL = {"LANG": "C.UTF-8", "TZ": "UTC", "PYTHONUNBUFFERED": "1"}
# HOME is not kept, so that tools' caches and logs stay out of the commit.
_ON_THE_HOST = _USUAL | {"HOME": "/tmp", "USER": "sandbox", "LOGNAME": "sandbox"}
# Distributions tell pip to leave their Python alone. Here an install harms only this workspace.
_INSTALLING = {"PIP_BREAK_SYSTEM_PACKAGES": "1"}
_WITH_A_HOME = _INSTALLING | {"HOME": HOME_FOLDER, "NPM_CONFIG_PREFIX": f"{HOME_FOLDER}/.local"}
_ON_AN_IMAGE = _INSTALLING | {
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "DEBIAN_FRONTEND": "noninteractive",
}


_Changes = dict[bytes, entries.TreeEntry | None]


class Committed(NamedTuple):
    number: int
    skipped: list[str]
    changes: _Changes  # relative to the checkout

    def add_to(self, result: CommandResult) -> CommandResult:
        return replace(result, commit=self.number, skipped=tuple(self.skipped))


def _growth(lower: Tree, changes: entries.Changes) -> int:
    added = sum(entry.size for entry in changes.values() if entry)
    return added - sum(entry.size for entry in lower.entries(changes).values())


def never_ran(error: Exception, encoding: OutputEncoding) -> Outcome:
    if isinstance(error, Failure):
        judgement = error.judgement
    elif isinstance(error, SandbinError | OSError):
        judgement = Judgement("setup_failed", None, f"The command could not start: {error}.")
    else:
        _log.error("a command failed inside sandbin", exc_info=error)
        judgement = Failure("spawn_failed", "a fault in sandbin").judgement
    return Outcome(
        judgement, stderr=to_text(f"{judgement.message}\n".encode(errors="replace"), encoding)
    )


class _Mounted(NamedTuple):
    checkout: Checkout | None  # None for a step of a build
    root: ImageRoot | None
    has_home: bool = False
    has_work_aliases: bool = False


class WorkspaceExecutor:
    def __init__(
        self,
        reader: RequestReader,
        engine: Engine,
        stores: Stores,
        threads: Threads,
        resolver: Resolver,
        layers: Callable[[], Awaitable[Layers]],
    ) -> None:
        """Set up the checkout cache, the trust store and the sandbox factory. Blocks."""
        settings = reader.settings
        self.stores = stores
        self.threads = threads
        self.reader = reader
        self.limited_by = "cgroup" if engine.host.cgroups else "rlimit"
        self.memory = WorkspaceMemory(
            engine, settings.workspace_memory_bytes, reader.default_memory_bytes
        )
        self._layers = layers
        self._uid_allocator = engine.host.uid_allocator
        self._resolver = resolver
        self._in_use: dict[OverlaySandbox, _Mounted] = {}
        self._checkouts = Checkouts(stores, settings.checkout_bytes)
        self._checkouts.folder.mkdir(0o700, exist_ok=True)
        self._trust = TrustStore(stores.folder / "egress-v1", settings.egress_ca)
        self.overlays = OverlaySandboxFactory(
            engine,
            self._checkouts.folder,
            self._trust.files,
            settings.workspace_tools,
            tracing=settings.workspace_tracing,
        )

    @contextlib.asynccontextmanager
    async def image_root(self, held: WorkspaceRow) -> AsyncIterator[ImageRoot | None]:
        """Unpack and hold the workspace's layers, if it has an image.

        Do this before reserving the command's memory, since unpacking needs some of its own.
        """
        if "image" not in held.settings:
            yield None
            return
        stores = self.stores
        record, own = await self.threads(stores.images.layers_of, held)
        parts = await self._layers(), readable(stores, record.layers), own, stores, record.facts
        with contextlib.closing(await ImageRoot.open(*parts, has_work=True)) as root:
            yield root

    @contextlib.asynccontextmanager
    async def overlay(
        self,
        held: WorkspaceRow,
        root: ImageRoot | None,
        limits: Limits,
        *,
        session: bool,
        in_memory: bool,
        has_work_aliases: bool = False,
    ) -> AsyncIterator[OverlaySandbox]:
        """Open an overlay sandbox on a checkout. The caller must hold the lease and the memory."""
        owner = root.owner if root else None
        has_home = not root and held.settings.get("keepHome", False)
        checkout = await self.threads(self._checkouts.take, held, self._uid_allocator, owner)
        disk_bytes = None if in_memory else max(held.quota_bytes, _LEAST_DISK_BYTES)
        with contextlib.closing(checkout):
            mounted = _Mounted(checkout, root, has_home, has_work_aliases)
            async with self._open(mounted, limits, disk_bytes, session=session) as overlay:
                yield overlay

    def build_overlay(
        self, root: ImageRoot, limits: Limits, disk_bytes: int
    ) -> contextlib.AbstractAsyncContextManager[OverlaySandbox]:
        """Open a sandbox for a step of a build. It has no workspace: /work is the image's own."""
        return self._open(_Mounted(None, root), limits, disk_bytes, session=False)

    @contextlib.asynccontextmanager
    async def _open(
        self, mounted: _Mounted, limits: Limits, disk_bytes: int | None, *, session: bool
    ) -> AsyncIterator[OverlaySandbox]:
        checkout, root, has_home, has_work_aliases = mounted
        name = checkout.name if checkout else ""
        aliases = len(self.overlays.work_aliases) if has_work_aliases else 0
        overlays = Overlays(Purpose.WORKSPACE, name, has_home, aliases)
        if root:
            overlays = overlays._replace(
                purpose=Purpose.IMAGE,
                stacks=(root.stack,),
                layer_uid=root.cache.owner,
                owner=root.owner,
            )
        async with self.overlays.open(
            overlays,
            checkout.uid if checkout else 0,
            limits,
            session=session,
            disk_bytes=disk_bytes,
            layers=root.cache.folder if root else None,
        ) as overlay:
            self._in_use[overlay] = mounted
            try:
                yield overlay
            finally:
                del self._in_use[overlay]

    @contextlib.asynccontextmanager
    async def proxy(self, overlay: OverlaySandbox, rules: Rules) -> AsyncIterator[Proxy]:
        proxy = Proxy(await overlay.open_socket(), rules, self._resolver, self._trust)
        try:
            yield proxy
        finally:
            await proxy.close()

    def environment(
        self, overlay: OverlaySandbox, limits: Limits, proxy: Proxy
    ) -> tuple[dict[str, str], str]:
        """Returns a process's usual variables, and its usual user if there is an image."""
        checkout, root, has_home, _ = self._in_use[overlay]
        user, path = "", self.overlays.path
        if not root:
            variables = {**_ON_THE_HOST, "PATH": path}
            if has_home:
                variables |= _WITH_A_HOME | {"PATH": f"{HOME_FOLDER}/.local/bin:{path}"}
        elif checkout:
            path = ":".join([root.env["PATH"], *self.overlays.tools_in_images])
            user, variables = root.user, {**_ON_AN_IMAGE, **root.env, "PATH": path}
        else:
            user, variables = root.user, {**root.env}
        return variables | processor_variables(limits) | proxy.variables, user

    async def execute(
        self, command: RunningCommand, overlay: OverlaySandbox, sandbox: Sandbox, proxy: Proxy
    ) -> Outcome:
        """Runs a command to its end, in the overlay's own sandbox or in a session's process."""
        variables, user = self.environment(overlay, command.limits, proxy)
        return await command.execute(sandbox, variables, user, tracing=self.overlays.tracing)

    def _changes(
        self, overlay: OverlaySandbox, held: WorkspaceRow, staging: Staging
    ) -> tuple[_Changes, list[bytes]]:
        checkout, root, has_home, _ = self._in_use[overlay]
        assert checkout
        checkout.check_in_place()
        lower, owner = (
            held.tree(self.stores.database),
            root.owner if root and checkout.uid else None,
        )
        with overlay.upper("files") as upper:
            layer = UpperLayer(upper, held.check_quota, staging, image_owner=owner)
        changes, skipped = layer.changes(lower), layer.skipped
        if has_home:
            with overlay.upper("home") as upper:
                layer = UpperLayer(upper, held.check_quota, staging, entries.HOME)
            changes, skipped = changes | layer.changes(lower), skipped + layer.skipped
        if root:
            rest_bytes = held.bytes - root.own_bytes + _growth(lower, changes)
            with overlay.upper("root") as upper:
                more, left_out = root.changes(
                    upper, staging, lambda size: held.check_quota(rest_bytes + size)
                )
            changes, skipped = changes | more, skipped + left_out
        if changes:
            overlay.check_written()
        return changes, skipped

    def _since(self, earlier: Committed | None, held: WorkspaceRow, changes: _Changes) -> _Changes:
        """Adds the paths that an earlier commit changed, and that are now as they were before."""
        undone = earlier.changes.keys() - changes.keys() if earlier else set()
        return dict.fromkeys(undone) | held.tree(self.stores.database).entries(undone) | changes

    def fork(
        self, overlay: OverlaySandbox, held: WorkspaceRow, earlier: Committed | None, plan: ForkPlan
    ) -> WorkspaceRow:
        """Make a fork that has the overlay's changes, and leave the workspace as it is. Blocks."""
        stores = self.stores
        with Staging(stores.contents, held.tenant) as staging:
            changes, _ = self._changes(
                overlay, held._replace(quota_bytes=plan.quota_bytes), staging
            )
            since = self._since(earlier, held, changes)

            def fill(sql: Transaction) -> None:
                staging.settle(sql)
                stores.leases.lock_held(sql, held)
                fork = find(sql, held.tenant, plan.name)
                commit(sql, fork, since, "session", (held.lease or {})["id"])

            stores.registry.create(held.tenant, *plan, source=held, also=fill)
        return stores.registry.find(held.tenant, plan.name)

    def commit(
        self,
        overlay: OverlaySandbox,
        held: WorkspaceRow,
        earlier: Committed | None = None,
        also: Callable[[Transaction, Committed], object] | None = None,
    ) -> Committed:
        """Commit the overlay's changes to the workspace. Blocks.

        `earlier` is the previous commit of the same overlay, if any. `also` is called inside the
        commit's transaction.
        """
        stores, lease = self.stores, held.lease or {}
        stores.database.check_in_place()
        with Staging(stores.contents, held.tenant) as staging:
            # Read the quota again, since it may have changed.
            quota_bytes = stores.registry.find(held.tenant, held.name).quota_bytes
            changes, left_out = self._changes(
                overlay, held._replace(quota_bytes=quota_bytes), staging
            )
            since = self._since(earlier, held, changes)
            skipped = [entries.to_text(path[:300]) for path in left_out[:_MAX_SKIPPED]]
            with stores.database.transaction() as sql:
                workspace = stores.leases.lock_held(sql, held)
                staging.settle(sql)
                workspace = commit(sql, workspace, since, lease["kind"], lease["id"])
                committed = Committed(workspace.head, skipped, changes)
                if also:
                    also(sql, committed)
        return committed
