"""Finished runs: the latest results in memory, and permalinks on disk, off the event loop."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sandbin._settings import Settings
from sandbin._shared import SharedNumbers
from sandbin._units import MIB
from sandbin.model.lazy_json import Encoded, memory_bytes
from sandbin.store.permalink_format import Permalink
from sandbin.store.permalinks import Permalinks

_log = logging.getLogger("sandbin")

# Most runs end before their WebSocket has connected, and some keep no permalink.
RECENT_S = 60
_RECENT_BYTES = 32 * MIB
_ENTRY_BYTES = 2048
_UNWRITTEN_BYTES = 128 * MIB
_WRITE_S = 5
_SWEEP_S = 3600

_Written = asyncio.Future[OSError | None]
_Write = tuple[str, str, Callable[[], bytes], int, _Written]


class Archive:
    def __init__(self, settings: Settings, used_bytes: SharedNumbers | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._permalinks = Permalinks(
            settings.data_dir / "runs",
            settings.permalink_lifetime_ms,
            settings.permalink_bytes,
            used_bytes,
        )
        self.recent_s = min(RECENT_S, settings.permalink_lifetime_ms / 1000)
        self._recent: OrderedDict[str, tuple[float, Encoded]] = OrderedDict()
        self._recent_bytes = 0
        self._writes: queue.SimpleQueue[_Write] = queue.SimpleQueue()
        self._unwritten_bytes = 0
        threading.Thread(target=self._write_forever, name="permalinks", daemon=True).start()
        # Read one permalink at a time: anyone may request one, and it may be 100 MB.
        self._reading = asyncio.Lock()
        self._reader = ThreadPoolExecutor(1, "permalink reader")
        self._failing = False
        self._sweep_now = asyncio.Event()
        self._sweeper = asyncio.create_task(self._sweep_forever())

    async def save(self, run_id: str, owner: str, compose: Callable[[], bytes], size: int) -> bool:
        """Saves a permalink, and returns whether it was saved in time.

        `compose` runs in another thread, and holds about `size` bytes until then.
        """
        failure: OSError | None = OSError("the disk is too far behind")
        if self._unwritten_bytes <= _UNWRITTEN_BYTES:
            written: _Written = self._loop.create_future()
            self._unwritten_bytes += size + _ENTRY_BYTES
            self._writes.put((run_id, owner, compose, size + _ENTRY_BYTES, written))
            try:
                async with asyncio.timeout(_WRITE_S):
                    failure = await written
            except TimeoutError:
                failure = OSError("the disk is too slow")
        if failure and not self._failing:
            _log.warning("a permalink was not saved: %s", failure.strerror or failure)
        self._failing = failure is not None
        if self._permalinks.over_cap:
            self._sweep_now.set()
        return failure is None

    def _write_forever(self) -> None:
        while True:
            run_id, owner, compose, size, written = self._writes.get()
            failure = None
            try:
                self._permalinks.save(run_id, compose(), owner)
            except OSError as error:
                failure = error
            except Exception as error:  # this thread is the only writer, and must go on
                _log.exception("a permalink could not be composed")
                failure = OSError(str(error))
            with contextlib.suppress(RuntimeError):  # the server stopped while the disk hung
                self._loop.call_soon_threadsafe(self._on_written, size, written, failure)
            del compose, written

    def _on_written(self, size: int, written: _Written, failure: OSError | None) -> None:
        self._unwritten_bytes -= size
        if not written.done():
            written.set_result(failure)

    def remember(self, run_id: str, result_json: Encoded, *, saved: bool) -> None:
        """Keeps a result in memory for a while.

        Large results are skipped, so that they do not evict small ones that have no permalink.
        """
        if memory_bytes(result_json) > (_RECENT_BYTES // 512 if saved else _RECENT_BYTES // 4):
            return
        now = time.monotonic()
        while self._recent:
            expires, oldest = next(iter(self._recent.values()))
            if expires > now and self._recent_bytes + memory_bytes(result_json) <= _RECENT_BYTES:
                break
            self._recent.popitem(last=False)
            self._recent_bytes -= memory_bytes(oldest) + _ENTRY_BYTES
        self._recent[run_id] = now + self.recent_s, result_json
        self._recent_bytes += memory_bytes(result_json) + _ENTRY_BYTES

    def recent_result(self, run_id: str) -> Encoded | None:
        expires, result_json = self._recent.get(run_id, (0, None))
        return result_json if expires > time.monotonic() else None

    async def result(self, run_id: str) -> Encoded | None:
        if recent := self.recent_result(run_id):
            return recent
        permalink = await self.permalink(run_id)
        return permalink.result_json if permalink else None

    async def permalink(self, run_id: str) -> Permalink | None:
        async with self._reading:
            return await self._loop.run_in_executor(self._reader, self._permalinks.load, run_id)

    async def has_permalink(self, run_id: str) -> bool:
        return await self._loop.run_in_executor(self._reader, self._permalinks.has, run_id)

    async def _sweep_forever(self) -> None:
        while True:
            self._sweep_now.clear()
            try:
                await asyncio.to_thread(self._permalinks.sweep)
            except OSError as error:
                _log.warning("old permalinks were not removed: %s", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_S):
                    await self._sweep_now.wait()

    def close(self) -> None:
        self._sweeper.cancel()
