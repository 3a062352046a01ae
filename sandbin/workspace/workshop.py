"""What commands and sessions both need: a sandbox over a checkout, a proxy in it, and a commit."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from sandbin._errors import Conflict, SandbinError
from sandbin._settings import WorkspaceSettings
from sandbin._units import format_bytes
from sandbin._wire import Json
from sandbin.engine.engine import Engine
from sandbin.engine.events import OutputEncoding, to_text
from sandbin.engine.execution import Outcome
from sandbin.engine.limits import Limits
from sandbin.engine.processors import processor_variables
from sandbin.engine.sandbox import Sandbox
from sandbin.engine.verdict import Failure, Judgement
from sandbin.engine.workbench import Workbench, Workbenches
from sandbin.store.database import Transaction
from sandbin.workspace.checkouts import Checkout, Checkouts
from sandbin.workspace.command import Command
from sandbin.workspace.egress.addresses import Resolver
from sandbin.workspace.egress.policy import Rules
from sandbin.workspace.egress.proxy import Proxy
from sandbin.workspace.egress.trust import Trust
from sandbin.workspace.layer import Layer
from sandbin.workspace.log import entries
from sandbin.workspace.log.contents import Staging
from sandbin.workspace.log.scope import Scope, commit
from sandbin.workspace.log.stores import Stores
from sandbin.workspace.threads import Threads

_log = logging.getLogger("sandbin")

_MAX_SKIPPED = 100


class Committed(NamedTuple):
    number: int
    skipped: list[str]
    changes: dict[bytes, entries.Entry | None]  # against the checkout

    @property
    def shown(self) -> Json:
        return {"commit": self.number, "skipped": self.skipped}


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


class Workshop:
    def __init__(
        self,
        settings: WorkspaceSettings,
        engine: Engine,
        stores: Stores,
        threads: Threads,
        resolver: Resolver,
    ) -> None:
        """Blocks."""
        self.stores = stores
        self.threads = threads
        self.limited_by = "cgroup" if engine.host.cgroups else "rlimit"
        self._identities = engine.host.identities
        self._resolver = resolver
        self._sessions_bytes = 0
        self._in_use: dict[Workbench, Checkout] = {}
        self._checkouts = Checkouts(stores, settings.checkout_bytes)
        self._checkouts.folder.mkdir(0o700, exist_ok=True)
        self._trust = Trust(stores.folder / "egress-v1", settings.egress_ca)
        self.benches = Workbenches(
            *(engine, self._checkouts.folder, self._trust.files),
            *(settings.workspace_tools, settings.workspace_memory_bytes),
            tracing=settings.workspace_tracing,
        )

    @contextlib.asynccontextmanager
    async def memory(
        self, limits: Limits, *, session: bool, spare_bytes: int = 0
    ) -> AsyncIterator[None]:
        """Waits for commands to end, but not for sessions, which may last a day."""
        size, total = limits.memory_bytes, self.benches.budget.total_bytes
        if self._sessions_bytes + size > max(size, total - spare_bytes):
            held, needed, whole = map(format_bytes, (self._sessions_bytes, size, total))
            raise Conflict(
                f"this needs {needed}, and live sessions hold {held} of the {whole} in "
                "workspace_memory_bytes; end one, or lower limits.memoryBytes",
                "quota",
            )
        self._sessions_bytes += size * session
        try:
            async with self.benches.memory(size):
                yield
        finally:
            self._sessions_bytes -= size * session

    @contextlib.asynccontextmanager
    async def bench(
        self, held: Scope, limits: Limits, *, session: bool
    ) -> AsyncIterator[Workbench]:
        """The caller has the lease, and the memory."""
        checkout = await self.threads(self._checkouts.take, held, self._identities)
        with contextlib.closing(checkout):
            async with self.benches.open(
                checkout.name, checkout.uid, limits, session=session
            ) as bench:
                self._in_use[bench] = checkout
                try:
                    yield bench
                finally:
                    del self._in_use[bench]

    @contextlib.asynccontextmanager
    async def proxy(self, bench: Workbench, rules: Rules) -> AsyncIterator[Proxy]:
        proxy = Proxy(await bench.open_socket(), rules, self._resolver, self._trust)
        try:
            yield proxy
        finally:
            await proxy.close()

    async def execute(self, command: Command, sandbox: Sandbox, proxy: Proxy) -> Outcome:
        """Runs a command to its end, in a sandbox or in a session's process."""
        processors = processor_variables(command.limits)
        variables = {"PATH": self.benches.path, **processors, **proxy.variables}
        return await command.execute(sandbox, variables, tracing=self.benches.tracing)

    def commit(
        self,
        bench: Workbench,
        held: Scope,
        earlier: Committed | None = None,
        also: Callable[[Transaction, Committed], object] | None = None,
    ) -> Committed:
        """Blocks. `earlier` is a commit of the same layer, and `also` shares the transaction."""
        stores, lease = self.stores, held.lease or {}
        stores.database.check_in_place()
        self._in_use[bench].check_in_place()
        with Staging(stores.contents, held.tenant) as staging:
            quota_bytes = stores.registry.find(held.tenant, held.name).quota_bytes  # as it is now
            layer = Layer(bench.changes, held._replace(quota_bytes=quota_bytes), staging)
            changes = layer.changes(lower := held.tree(stores.database))
            undone = earlier.changes.keys() - changes.keys() if earlier else set()
            as_they_were = dict.fromkeys(undone) | lower.entries(undone)
            skipped = [entries.to_text(path[:300]) for path in layer.skipped[:_MAX_SKIPPED]]
            with stores.database.transaction() as sql:
                scope = stores.leases.lock_held(sql, held)
                staging.settle(sql)
                scope = commit(sql, scope, as_they_were | changes, lease["kind"], lease["id"])
                committed = Committed(scope.head, skipped, changes)
                if also:
                    also(sql, committed)
        return committed
