"""What commands and sessions share: an overlay sandbox on a checkout, a proxy, and committing."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import NamedTuple

from sandbin._errors import Conflict, SandbinError
from sandbin._settings import WorkspaceSettings
from sandbin._units import format_bytes
from sandbin.engine.engine import Engine
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.host.processors import processor_variables
from sandbin.engine.overlay import OverlaySandbox, OverlaySandboxFactory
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
from sandbin.workspace.execution.layer import UpperLayer
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.threads import Threads
from sandbin.workspace.versions import entries
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.workspace_row import WorkspaceRow, commit

_log = logging.getLogger("sandbin")

_MAX_SKIPPED = 100


class Committed(NamedTuple):
    number: int
    skipped: list[str]
    changes: dict[bytes, entries.TreeEntry | None]  # relative to the checkout

    def add_to(self, result: CommandResult) -> CommandResult:
        return replace(result, commit=self.number, skipped=tuple(self.skipped))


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


class WorkspaceExecutor:
    def __init__(
        self,
        settings: WorkspaceSettings,
        engine: Engine,
        stores: Stores,
        threads: Threads,
        resolver: Resolver,
    ) -> None:
        """Set up the checkout cache, the trust store and the sandbox factory. Blocks."""
        self.stores = stores
        self.threads = threads
        self.limited_by = "cgroup" if engine.host.cgroups else "rlimit"
        self._uid_allocator = engine.host.uid_allocator
        self._resolver = resolver
        self._sessions_bytes = 0
        self._in_use: dict[OverlaySandbox, Checkout] = {}
        self._checkouts = Checkouts(stores, settings.checkout_bytes)
        self._checkouts.folder.mkdir(0o700, exist_ok=True)
        self._trust = TrustStore(stores.folder / "egress-v1", settings.egress_ca)
        self.overlays = OverlaySandboxFactory(
            engine,
            self._checkouts.folder,
            self._trust.files,
            settings.workspace_tools,
            settings.workspace_memory_bytes,
            tracing=settings.workspace_tracing,
        )

    @contextlib.asynccontextmanager
    async def memory(
        self, limits: Limits, *, session: bool, spare_bytes: int = 0
    ) -> AsyncIterator[None]:
        """Reserve memory from the budget.

        This waits for commands to free theirs, but raises Conflict rather than wait for sessions,
        which may last a day.
        """
        size, total = limits.memory_bytes, self.overlays.budget.total_bytes
        if self._sessions_bytes + size > max(size, total - spare_bytes):
            held, needed, whole = map(format_bytes, (self._sessions_bytes, size, total))
            raise Conflict(
                f"this needs {needed}, and live sessions hold {held} of the {whole} in "
                "workspace_memory_bytes; end one, or lower limits.memoryBytes",
                "quota",
            )
        self._sessions_bytes += size * session
        try:
            async with self.overlays.memory(size):
                yield
        finally:
            self._sessions_bytes -= size * session

    @contextlib.asynccontextmanager
    async def overlay(
        self, held: WorkspaceRow, limits: Limits, *, session: bool
    ) -> AsyncIterator[OverlaySandbox]:
        """Open an overlay sandbox on a checkout. The caller must hold the lease and the memory."""
        checkout = await self.threads(self._checkouts.take, held, self._uid_allocator)
        with contextlib.closing(checkout):
            async with self.overlays.open(
                checkout.name, checkout.uid, limits, session=session
            ) as overlay:
                self._in_use[overlay] = checkout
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

    async def execute(self, command: RunningCommand, sandbox: Sandbox, proxy: Proxy) -> Outcome:
        """Runs a command to its end, in a sandbox or in a session's process."""
        processors = processor_variables(command.limits)
        variables = {"PATH": self.overlays.path, **processors, **proxy.variables}
        return await command.execute(sandbox, variables, tracing=self.overlays.tracing)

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
        self._in_use[overlay].check_in_place()
        with Staging(stores.contents, held.tenant) as staging:
            # Read the quota again, since it may have changed.
            quota_bytes = stores.registry.find(held.tenant, held.name).quota_bytes
            layer = UpperLayer(overlay.changes, held._replace(quota_bytes=quota_bytes), staging)
            changes = layer.changes(lower := held.tree(stores.database))
            undone = earlier.changes.keys() - changes.keys() if earlier else set()
            as_they_were = dict.fromkeys(undone) | lower.entries(undone)
            skipped = [entries.to_text(path[:300]) for path in layer.skipped[:_MAX_SKIPPED]]
            with stores.database.transaction() as sql:
                workspace = stores.leases.lock_held(sql, held)
                staging.settle(sql)
                workspace = commit(
                    sql, workspace, as_they_were | changes, lease["kind"], lease["id"]
                )
                committed = Committed(workspace.head, skipped, changes)
                if also:
                    also(sql, committed)
        return committed
