"""Runs blocking storage work off the event loop."""

import asyncio
import contextlib
import functools
import queue
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from sandbin._errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")
_THREADS = 16
_SHARE = 4


def with_clear_errors(work: Callable[[], T]) -> T:
    try:
        return work()
    except OSError as error:
        raise StoreError(f"the data folder failed: {error.strerror or error}") from None


class _Job(NamedTuple):
    work: Callable[[], Any]
    answer: "asyncio.Future[Any]"


def _settle(answer: "asyncio.Future[T]", how: Callable[[Any], None], outcome: object) -> None:
    if not answer.cancelled():
        how(outcome)


def _carry_out(job: _Job, idle: deque[None]) -> None:
    work, answer = job
    try:
        how, outcome = answer.set_result, None if answer.cancelled() else with_clear_errors(work)
    except BaseException as error:
        how, outcome = answer.set_exception, error
    idle.append(None)
    with contextlib.suppress(RuntimeError):  # its loop has closed
        answer.get_loop().call_soon_threadsafe(_settle, answer, how, outcome)


def _serve(jobs: "queue.SimpleQueue[_Job | None]", idle: deque[None]) -> None:
    while job := jobs.get():
        _carry_out(job, idle)
        del job  # otherwise an idle thread would keep the job's owner alive
    jobs.put(None)


class Threads:
    """A thread pool for storage work, so that a large commit cannot delay the engine's cleanup.

    It is not a ThreadPoolExecutor, whose second future and locks make a small read on PostgreSQL
    20% slower.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle: deque[None] = deque(maxlen=_THREADS)
        self._lock = threading.Lock()
        self._dismiss = weakref.finalize(self, self._jobs.put, None)
        self._dismiss.atexit = False  # commands are still being committed at exit

    async def __call__(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        call = functools.partial(work, *args, **kwargs)
        return await answer if self._hand_over(_Job(call, answer)) else with_clear_errors(call)

    def _hand_over(self, job: _Job) -> bool:
        """Queue a job. Returns False if no thread is available, as at interpreter exit."""
        with self._lock:
            if not self._dismiss.alive:
                return False
            if self._idle:
                self._idle.pop()
            elif len(self._threads) < _THREADS:
                thread = threading.Thread(
                    target=_serve, args=(self._jobs, self._idle), name="sandbin stores", daemon=True
                )
                with contextlib.suppress(RuntimeError):
                    thread.start()
                    self._threads.append(thread)
            if self._threads:
                self._jobs.put(job)
            return bool(self._threads)

    def close(self) -> None:
        """Wait for all queued jobs to finish, and stop the threads."""
        with self._lock:
            if self._dismiss.detach():  # calling it does nothing once the interpreter is exiting
                self._jobs.put(None)
        for thread in self._threads:
            thread.join()


class TenantThreadPool:
    """A separate thread pool for work whose size a tenant controls.

    No tenant can occupy all of its threads, or any of the threads that commands need.
    """

    def __init__(self) -> None:
        self.threads = Threads()
        self._shares = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def __call__(
        self, tenant: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def on_done(done: asyncio.Task[T]) -> None:
            share.release()  # not earlier: the thread keeps working if its caller is cancelled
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
    """A value that is created on first use. If that fails, the next caller tries again."""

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
