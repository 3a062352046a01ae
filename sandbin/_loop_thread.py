"""An event loop in a background thread, for blocking code to wait on."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from sandbin._errors import SandbinError

P = ParamSpec("P")
T = TypeVar("T")
_CLEAN_UP_S = 3


class Closed(SandbinError):
    """The owner of the loop has been closed."""


async def let_sockets_close() -> None:
    """Yield to the loop a few times: an aborted connection closes one layer per iteration."""
    for _ in range(4):
        await asyncio.sleep(0)


class _Worker(threading.Thread):
    """The thread of one of sandbin's own loops."""


async def call_back(function: Callable[[T], object], value: T) -> None:
    """Calls a caller's function, and awaits it if it is async.

    Blocking code's functions run in another thread, since they may be slow or call sandbin again.
    """
    is_own_loop = isinstance(threading.current_thread(), _Worker)
    answer = await asyncio.to_thread(function, value) if is_own_loop else function(value)
    if isinstance(answer, Awaitable):
        await answer


class _Executor(concurrent.futures.ThreadPoolExecutor):
    """Still works while the interpreter exits, when runs and commands are being wound up.

    A plain ThreadPoolExecutor refuses all work by then.
    """

    def submit(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        def work() -> None:
            # A pool that fails to start a thread has already queued the work, so it may come twice.
            if once.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        once = threading.Lock()
        try:
            super().submit(work)
        except RuntimeError:
            try:
                threading.Thread(target=work, daemon=True).start()
            except RuntimeError:  # some versions of Python start no threads at exit
                work()
        return future


class LoopThread:
    """Runs the loop. It does not refer to its owner, so the owner can be collected and stop it."""

    def __init__(self, owner: str, close: Callable[[], Awaitable[None]]) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_Executor(thread_name_prefix="sandbin"))
        self._owner = owner
        self._close = close
        self._pid = os.getpid()
        self._stopped = False
        self._lock = threading.RLock()
        self._thread = _Worker(target=self._work, name=f"sandbin {owner}", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while True:
            # A caller's function may raise these. Its task has the error, and hands it on.
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                self.loop.run_forever()
                break
        self.loop.run_until_complete(self._wind_up())
        self.loop.close()

    async def _wind_up(self) -> None:
        await self._close()
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await let_sockets_close()

    def submit(self, work: Callable[[], Awaitable[T]]) -> concurrent.futures.Future[T]:
        async def perform() -> T:
            try:
                return await work()
            except asyncio.CancelledError:
                if not self._stopped or future.cancelled():
                    raise
                raise Closed(f"the {self._owner} was closed during this call") from None

        if self._pid != os.getpid():
            raise SandbinError("this was opened before a fork; open it, or attach to it, again")
        with self._lock:
            if self._stopped:
                raise Closed(f"this {self._owner} is closed")
            return (future := asyncio.run_coroutine_threadsafe(perform(), self.loop))

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        async def watched() -> T:
            try:
                return await work()
            finally:
                ended.set()

        ended = threading.Event()
        future = self.submit(watched)
        try:
            return future.result()
        finally:
            if future.cancel():  # Ctrl+C: let the call clean up before the process exits
                ended.wait(_CLEAN_UP_S)

    def stop(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            if self._stopped:
                return
            self._stopped = True
            self.loop.call_soon_threadsafe(self.loop.stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()
