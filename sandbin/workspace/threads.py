"""Runs the log's blocking work off the event loop."""

import asyncio
import functools
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, ParamSpec, TypeVar

from sandbin._errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")
_SHARE = 4


def with_clear_errors(work: Callable[[], T]) -> T:
    try:
        return work()
    except OSError as error:
        raise StoreError(f"the data folder failed: {error.strerror or error}") from None


class Threads:
    """Its own, since a large commit must not hold up the engine's clearing away."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(16, "sandbin workspaces")

    async def __call__(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        call = functools.partial(with_clear_errors, functools.partial(work, *args, **kwargs))
        try:
            future = asyncio.get_running_loop().run_in_executor(self._executor, call)
        except RuntimeError:  # no thread to be had, as when the interpreter is exiting
            return call()
        return await future

    def close(self) -> None:
        self._executor.shutdown()


class Bulk:
    """For work whose size a tenant chooses. None gets every thread, or any that commands need."""

    def __init__(self) -> None:
        self.threads = Threads()
        self._shares = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def __call__(
        self, tenant: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def on_done(done: asyncio.Task[T]) -> None:
            share.release()  # only now: the thread works on though its caller has gone
            if not done.cancelled():
                done.exception()

        share = self._shares.setdefault(tenant, asyncio.Semaphore(_SHARE))
        await share.acquire()
        (task := asyncio.create_task(self.threads(work, *args, **kwargs))).add_done_callback(
            on_done
        )
        return await asyncio.shield(task)

    async def stream(
        self, tenant: str, pieces: Generator[bytes, None, None]
    ) -> AsyncGenerator[bytes, None]:
        while (piece := await self(tenant, lambda: next(pieces, None))) is not None:
            yield piece


class Once(Generic[T]):
    """Made when it is first needed. A failure is tried again by the next caller."""

    def __init__(self, make: Callable[[], "asyncio.Future[T]"]) -> None:
        self._make = make
        self._making: asyncio.Future[T] | None = None

    @property
    def made(self) -> T | None:
        making = self._making
        return making.result() if making and making.done() and not making.exception() else None

    async def __call__(self) -> T:
        if not self._making or (self._making.done() and self._making.exception()):
            self._making = self._make()
        return await asyncio.shield(self._making)

    async def settled(self) -> T | None:
        if self._making:
            await asyncio.wait([self._making])
        return self.made
