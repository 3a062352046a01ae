"""Finished runs: the latest results in memory, and permalinks on disk, off the event loop."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sandbin._settings import Settings
from sandbin._units import MIB
from sandbin._wire import Json, encode
from sandbin.store.permalinks import Permalinks

_log = logging.getLogger("sandbin")

# Most runs end before their WebSocket has connected, and some keep no permalink.
_RECENT_S = 60
_RECENT_BYTES = 32 * MIB
_ENTRY_BYTES = 2048
_SWEEP_S = 3600


class Archive:
    def __init__(self, settings: Settings) -> None:
        self._loop = asyncio.get_running_loop()
        self._permalinks = Permalinks(
            settings.data_dir / "runs", settings.permalink_lifetime_ms, settings.permalink_bytes
        )
        self._recent_s = min(_RECENT_S, settings.permalink_lifetime_ms / 1000)
        self._recent: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._recent_bytes = 0
        self._writer = ThreadPoolExecutor(1, "sandbin-permalinks")
        self._failing = False
        self._sweep_now = asyncio.Event()
        self._sweeper = asyncio.create_task(self._sweep_forever())

    def save(self, run_id: str, document: bytes, then: Callable[[bool], None]) -> None:
        """Calls `then` on the loop, with whether the permalink can now be read."""

        def write() -> None:
            failure = None
            try:
                self._permalinks.save(run_id, document)
            except OSError as error:
                failure = error
            self._loop.call_soon_threadsafe(self._on_written, failure, then)

        self._writer.submit(write)

    def _on_written(self, failure: OSError | None, then: Callable[[bool], None]) -> None:
        if failure and not self._failing:
            _log.warning("a permalink was not saved: %s", failure.strerror or failure)
        self._failing = failure is not None
        if self._permalinks.over_cap:
            self._sweep_now.set()
        then(failure is None)

    def remember(self, run_id: str, result_json: bytes) -> None:
        now = time.monotonic()
        while self._recent:
            expires, oldest = next(iter(self._recent.values()))
            if expires > now and self._recent_bytes + len(result_json) <= _RECENT_BYTES:
                break
            self._recent.popitem(last=False)
            self._recent_bytes -= len(oldest) + _ENTRY_BYTES
        self._recent[run_id] = now + self._recent_s, result_json
        self._recent_bytes += len(result_json) + _ENTRY_BYTES

    def recent_result(self, run_id: str) -> bytes | None:
        expires, result_json = self._recent.get(run_id, (0, None))
        return result_json if expires > time.monotonic() else None

    async def result(self, run_id: str) -> bytes | None:
        if recent := self.recent_result(run_id):
            return recent
        document = await self.permalink(run_id)
        return encode(document["result"]) if document else None

    async def permalink(self, run_id: str) -> Json | None:
        return await asyncio.to_thread(self._permalinks.load, run_id)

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
        self._writer.shutdown()
