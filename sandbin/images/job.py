"""A pull, import, build or save in progress: its news, its threads and its end."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from sandbin._errors import Conflict, HostError, SandbinError, StoreError
from sandbin._units import MIB
from sandbin.model.operations.images import ImageJob
from sandbin.workspace.registry.images import NamedImage
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.service import WorkspaceService
from sandbin.workspace.threads import Threads

if TYPE_CHECKING:
    from sandbin.engine.images.layers import Layers

_log = logging.getLogger("sandbin")

P = ParamSpec("P")
T = TypeVar("T")
_LOG_CHARACTERS = MIB  # older output is dropped


class Job:
    layers: "Layers"

    def __init__(self, service: WorkspaceService, stores: Stores, tenant: Tenant) -> None:
        self.id = secrets.token_hex(16)
        self.service = service
        self.stores = stores
        self.tenant = tenant
        self.most_bytes = service.settings.image_bytes
        self.on_cancel: set[Callable[[], None]] = set()  # each wakes a thread that waits
        self.is_cancelled = False
        self.done_bytes = 0
        self.ended = asyncio.Event()
        self._step, self._total_bytes = "starting", 0
        self._log, self._logged = "", 0
        self._outcome: NamedImage | SandbinError | None = None
        self._task: asyncio.Task[NamedImage] | None = None
        self._threads = Threads()  # its own, since a registry may be arbitrarily slow

    def begin_step(self, step: str, total_bytes: int = 0) -> None:
        self._step, self.done_bytes, self._total_bytes = step, 0, total_bytes

    def print(self, text: str) -> None:
        self._log, self._logged = (self._log + text)[-_LOG_CHARACTERS:], self._logged + len(text)

    def check_wanted(self) -> None:
        """For long work in a thread to call now and then."""
        if self.is_cancelled:
            raise Conflict("it was cancelled", "failed")

    async def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Even if cancelled, this waits for the thread, so that its files stay open meanwhile."""
        task = asyncio.ensure_future(self._threads(work, *args, **kwargs))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._stop_threads()
            with contextlib.suppress(Exception):
                await task
            raise

    def _stop_threads(self) -> None:
        self.is_cancelled = True
        for wake in list(self.on_cancel):
            wake()

    def cancel(self) -> None:
        if not self.is_cancelled:
            self._stop_threads()
            if self._task:
                self._task.cancel()

    async def carry_out(self, work: Callable[["Job"], Awaitable[NamedImage]]) -> None:
        async def with_layers() -> NamedImage:
            self.layers = await self.service.layers()
            self.check_wanted()
            return await work(self)

        self._task = asyncio.create_task(with_layers())
        await asyncio.wait([self._task])
        outcome = _outcome_of(self._task)
        with contextlib.suppress(SandbinError):  # the next job sweeps too
            await self._threads(self.stores.images.prune, self.tenant.name, everything=False)
            await self.service.run_images.forget()
            await self._threads(self.stores.images.sweep)
        self._threads.close()
        self._outcome = outcome
        self.ended.set()

    def news(self, after: int) -> ImageJob:
        """Returns the output past `after`. Once that is all told, raises the error if it failed."""
        log = self._log[max(0, len(self._log) - (self._logged - after)) :]
        if isinstance(self._outcome, SandbinError) and not log:
            raise self._outcome.with_traceback(None)
        return ImageJob(
            id=self.id,
            step=self._step,
            done_bytes=self.done_bytes,
            total_bytes=self._total_bytes,
            log=log,
            next=self._logged,
            image=self._outcome.info() if isinstance(self._outcome, NamedImage) else None,
        )


def _outcome_of(task: asyncio.Task[NamedImage]) -> NamedImage | SandbinError:
    """Turns errors that a client would try again into those that it reports."""
    if task.cancelled():
        return Conflict("it was cancelled", "failed")
    if not (error := task.exception()):
        return task.result()
    if isinstance(error, StoreError | OSError):
        return StoreError(str(error))
    if isinstance(error, SandbinError):
        return Conflict(str(error), "failed") if isinstance(error, HostError) else error
    _log.error("work on an image failed inside sandbin", exc_info=error)
    return Conflict("sandbin failed; its log has the cause", "failed")
