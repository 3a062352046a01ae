"""Starts admitted runs on this process's engine, and records their events and results."""

import abc
import asyncio
import contextlib
import functools
import time
from collections.abc import Iterable
from dataclasses import replace

from sandbin._settings import Settings
from sandbin.engine.engine import Engine
from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Event, Finished, Queued, Result
from sandbin.model.lazy_json import encode_lazily, memory_bytes
from sandbin.model.verdict import Failure
from sandbin.model.wire import result_to_json
from sandbin.service.access import Access, Caller, KeyStore
from sandbin.service.archive import Archive
from sandbin.service.backend import RunBackend, RunStatus, Submission
from sandbin.service.log import ServerLog
from sandbin.service.permalink import permalink_of
from sandbin.service.record import RunRecord
from sandbin.service.refusal import Refusal
from sandbin.service.slots import QueueSlots

_PROBE_INTERVAL_S = 1
_READ_WHILE_FULL = 50  # requests a second
_POSITIONS_S = 0.05
_POSITIONS_AT_ONCE = 50  # with more watchers, each hears less often


class RunService(RunBackend):
    """A subclass supplies the queue, which is in this process or in a coordinator."""

    archive: Archive

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        log: ServerLog,
        key_store: KeyStore,
        archive: Archive,
    ) -> None:
        self._log = log
        self.engine = engine
        self.catalog = engine.catalog
        self.access = Access(settings, key_store)
        self.archive = archive
        self.live: dict[str, RunRecord] = {}
        self._watched: set[RunRecord] = set()  # queued runs whose positions are kept up to date
        self._following: asyncio.Task[None] | None = None
        self._stopping = False
        self._versions: dict[str, asyncio.Task[str | None]] = {}
        self._met_full_queue = 0, 0  # in which second, and how many requests
        self._recorders: set[asyncio.Task[None]] = set()  # one for each live run
        self._probe: tuple[float, asyncio.Task[str | None]] | None = None

    @abc.abstractmethod
    def _leave(self, record: RunRecord, result: Result) -> None:
        """Counts a finished run, and gives up its place and its slots."""

    @abc.abstractmethod
    async def _positions(self, records: list[RunRecord]) -> list[int | None]: ...

    def _is_flooded(self) -> bool:
        """Counts a request that met a full queue. Returns whether parsing all would slow runs."""
        second, count = int(time.monotonic()), self._met_full_queue[1]
        self._met_full_queue = second, (count + 1 if second == self._met_full_queue[0] else 1)
        return self._met_full_queue[1] > _READ_WHILE_FULL

    def check_open(self) -> None:
        if self._stopping:
            raise Refusal("unavailable", "this server is stopping")

    async def find(self, run_id: str) -> RunRecord | None:
        if (record := self.live.get(run_id)) and record.position is not None:
            self._watched.add(record)
            self._following = self._following or asyncio.create_task(self._follow_positions())
            await self._renumber([record])
        return record

    async def status(self, run_id: str) -> RunStatus | None:
        if (record := self.live.get(run_id)) and record.position is not None:
            await self._renumber([record])
        return RunStatus(record.position) if record else None

    def parked(self) -> dict[str, int]:
        return {name: self.engine.parked(it) for name, it in self.catalog.available.items()}

    def _create(self, submission: Submission, caller: Caller, slots: QueueSlots) -> RunRecord:
        """Creates an admitted run, which waits until `_grant` is called."""
        record = RunRecord(submission, caller.label, slots)
        emit = functools.partial(self._on_event, record)
        record.run = self.engine.create(
            submission.request, emit, slots, submission.id, caller=caller.lane
        )
        record.position = 0  # which marks it as waiting
        slots.run_id = submission.id
        self.live[submission.id] = record
        self._recorders.add(recorder := asyncio.create_task(self._record_result(record)))
        recorder.add_done_callback(self._recorders.discard)
        return record

    def _grant(self, record: RunRecord) -> None:
        if record.slots.grant():
            self._stop_waiting(record)
            record.run.start()

    def _stop_waiting(self, record: RunRecord) -> None:
        record.position = None
        self._watched.discard(record)

    async def _follow_positions(self) -> None:
        """Updates positions on a timer, so that watchers add nothing to a run's own path."""
        while self._watched:
            watched = list(self._watched)
            for first in range(0, len(watched), _POSITIONS_AT_ONCE):
                await asyncio.sleep(_POSITIONS_S)
                if some := [
                    it for it in watched[first : first + _POSITIONS_AT_ONCE] if it.watchers
                ]:
                    await self._renumber(some)
        self._following = None

    async def _renumber(self, records: list[RunRecord]) -> None:
        for record, position in zip(records, await self._positions(records), strict=True):
            if position not in (None, record.position) and record.position is not None:
                record.position = position
                record.notify()

    def _on_event(self, record: RunRecord, event: Event) -> None:
        if record.listener:
            record.listener(event)
        if not isinstance(event, Queued | Finished):
            record.add(event)

    async def _record_result(self, record: RunRecord) -> None:
        """Waits for a run's end, frees its slot, saves its permalink, and answers its callers."""
        result, request = await record.run.result(), record.run.request
        self._log.add_run(record.caller_label, request.language.name, result)
        self._stop_waiting(record)
        self._leave(record, result)
        result_json = encode_lazily(result_to_json(result) | {"saved": (saved := record.save)})
        if record.save:
            parts = result.id, record.created_at_ms, request, record.frames, result_json
            compose = functools.partial(permalink_of, *parts)
            size = memory_bytes(result_json) + request.size_bytes()
            if not (
                saved := await self.archive.save(result.id, record.caller_label, compose, size)
            ):
                result = replace(
                    result, message=f"{result.message} Its permalink could not be saved."
                )
                result_json = encode_lazily(result_to_json(result))
        record.conclude(result_json, result)
        self.archive.remember(result.id, result_json, saved=saved)
        del self.live[result.id]

    def is_unused(self, language: Language) -> bool:
        return self.engine.is_unused(language)

    async def learn_versions(self, languages: Iterable[Language]) -> None:
        asks = []
        for language in languages:
            if language.name not in self._versions:
                ask = self.engine.learn_version(language)
                self._versions[language.name] = asyncio.create_task(ask)
            asks.append(self._versions[language.name])
        for task in asks:
            await asyncio.shield(task)

    async def unready_because(self) -> str | None:
        """Returns why a sandbox cannot start, or None.

        It builds at most one test sandbox a second.
        """
        if self._stopping:
            return "this server is stopping"
        now = time.monotonic()
        if not self._probe or (self._probe[1].done() and now > self._probe[0] + _PROBE_INTERVAL_S):
            self._probe = now, asyncio.create_task(self._try_sandbox())
        return await asyncio.shield(self._probe[1])

    async def _try_sandbox(self) -> str | None:
        try:
            await self.engine.probe()
        except Failure as failure:
            return failure.judgement.message
        return None

    async def _until_none_live(self) -> None:
        while self._recorders:
            await asyncio.wait(self._recorders)

    @property
    def is_busy(self) -> bool:
        return bool(self.live)

    async def _stop_admitting(self) -> None:
        self._stopping = True

    async def drain(self, grace_s: float) -> None:
        await self._stop_admitting()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                await self._until_none_live()

    async def close(self) -> None:
        """Ends the remaining runs as `killed`. Each still gets its result."""
        await self._stop_admitting()
        # Cancel queued runs first, or each freed slot would start one of them.
        for record in sorted(self.live.values(), key=lambda record: record.position is None):
            record.run.cancel("shutdown")
        await self._until_none_live()
        self.archive.close()
