"""Admits runs, starts them as slots become free, and records their events."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from sandbin._settings import Settings
from sandbin.engine.engine import Engine
from sandbin.model.events import Event, Finished, Queued
from sandbin.model.lazy_json import encode_lazily, memory_bytes
from sandbin.model.verdict import Failure
from sandbin.model.wire import result_to_json
from sandbin.service.access import Access, Caller, LocalKeyStore
from sandbin.service.archive import Archive
from sandbin.service.backend import (
    Accepted,
    MetricsSnapshot,
    QueueMetrics,
    RunBackend,
    RunStatus,
    Submission,
)
from sandbin.service.idempotency import IdempotencyCache, IdempotencyKey
from sandbin.service.log import ServerLog
from sandbin.service.metrics import Metrics
from sandbin.service.permalink import permalink_of
from sandbin.service.queue import FairQueue, queue_full
from sandbin.service.record import RunRecord
from sandbin.service.refusal import Refusal
from sandbin.service.slots import QueueSlots

_PROBE_INTERVAL_S = 1
_READ_WHILE_FULL = 50  # requests a second


class RunService(RunBackend):
    archive: Archive

    def __init__(self, settings: Settings, engine: Engine, log: ServerLog) -> None:
        self._log = log
        self.engine = engine
        self.catalog = engine.catalog
        self._key_store = LocalKeyStore(settings)
        self._idempotency_cache = IdempotencyCache()
        self.access = Access(settings, self._key_store)
        self.archive = Archive(settings)
        self.metrics = Metrics()
        self.queue: FairQueue[QueueSlots] = FairQueue(
            settings.max_concurrency, settings.max_queue_length, settings.max_per_key
        )
        self.live: dict[str, RunRecord] = {}
        self._unprepared: set[str] = set()
        self._watched: set[RunRecord] = set()  # queued runs whose positions are kept up to date
        self._waiting_bytes = 0
        self._max_waiting_bytes = settings.max_queue_bytes or math.inf
        self._stopping = False
        self._versions: asyncio.Future[list[str | None]] | None = None
        self._met_full_queue = 0, 0  # in which second, and how many requests
        self._recorders: set[asyncio.Task[None]] = set()  # one for each live run
        self._probe: tuple[float, asyncio.Task[str | None]] | None = None

    def shed_load(self, caller: Caller) -> None:
        """Refuses early once the queue is full and parsing every body would slow the runs."""
        if self.queue.is_full:
            second, count = int(time.monotonic()), self._met_full_queue[1]
            self._met_full_queue = second, (count + 1 if second == self._met_full_queue[0] else 1)
            if self._met_full_queue[1] > _READ_WHILE_FULL:
                self._check_room(caller)

    def check_open(self) -> None:
        if self._stopping:
            raise Refusal("unavailable", "this server is stopping")

    def _check_room(self, caller: Caller, *, can_start: bool = True, count: int = 1) -> None:
        self.check_open()
        if caller.quota:
            self._key_store.check(caller.quota, caller.account, count)
        if self._waiting_bytes > self._max_waiting_bytes:
            raise queue_full(self.queue.waiting)
        unlimited = not caller.quota
        self.queue.check_room(caller.lane, unlimited=unlimited, can_start=can_start, count=count)

    async def submit(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        now_ms = time.monotonic() * 1000
        if idempotency_key and (
            first := self._idempotency_cache.first_run(idempotency_key, now_ms)
        ):
            live = await self.find(first)
            return [Accepted(first, live.position if live else None, live)]
        preparing = any(
            self.engine.preparation(submission.request.language) for submission in submissions
        )
        self._check_room(caller, can_start=not preparing, count=len(submissions))
        if idempotency_key:
            self._idempotency_cache.add(idempotency_key, submissions[0].id, now_ms)
        accepted = []
        for submission in submissions:
            if caller.quota:
                await self._key_store.spend(caller.quota, caller.account)
            record = self._admit(submission, caller)
            accepted.append(Accepted(submission.id, record.position, record))
        return accepted

    async def find(self, run_id: str) -> RunRecord | None:
        if (record := self.live.get(run_id)) and record.position is not None:
            self._watched.add(record)
            self._renumber()
        return record

    async def status(self, run_id: str) -> RunStatus | None:
        if (record := self.live.get(run_id)) and record.position is not None:
            self._renumber()
        return RunStatus(record.position) if record else None

    async def snapshot(self) -> MetricsSnapshot:
        queue = QueueMetrics(*(getattr(self.queue, name) for name in QueueMetrics._fields))
        available = self.catalog.available.items()
        return MetricsSnapshot(
            self.metrics, queue, {name: self.engine.parked(it) for name, it in available}
        )

    def _admit(self, submission: Submission, caller: Caller) -> RunRecord:
        self.metrics.accepted += 1
        request, slots = submission.request, QueueSlots(self.queue, caller.lane, self._dispatch)
        record = RunRecord(submission, caller.label, slots)
        emit = functools.partial(self._on_event, record)
        record.run = run = self.engine.create(
            request, emit, slots, submission.id, caller=caller.lane
        )
        slots.run_id = run.id
        self.live[run.id] = record
        self._recorders.add(recorder := asyncio.create_task(self._record_result(record)))
        recorder.add_done_callback(self._recorders.discard)
        # A run that waits for its language's one-time build must not hold a slot meanwhile.
        if preparation := self.engine.preparation(request.language):
            self._unprepared.add(run.id)
            preparation.add_done_callback(functools.partial(self._on_prepared, run.id))
        record.position = 0  # which marks it as waiting
        self._waiting_bytes += request.size_bytes()
        self._dispatch()
        if record.position is not None:
            record.position = self.queue.order().index(slots)
        return record

    def _on_prepared(self, run_id: str, _: object) -> None:
        self._unprepared.discard(run_id)
        self._dispatch()

    def _can_start(self, slots: QueueSlots) -> bool:
        return slots.run_id not in self._unprepared

    def _waiting(self) -> list[RunRecord]:
        return (
            [self.live[slots.run_id] for slots in self.queue.order()] if self.queue.waiting else []
        )

    def _dispatch(self) -> None:
        while slots := self.queue.take_next(self._can_start):
            if slots.grant():
                record = self.live[slots.run_id]
                self._stop_waiting(record)
                record.run.start()
        if self._watched:
            self._renumber()

    def _stop_waiting(self, record: RunRecord) -> None:
        if record.position is not None:
            record.position = None
            self._watched.discard(record)
            self._waiting_bytes -= record.run.request.size_bytes()

    def _renumber(self) -> None:
        """Updates queue positions. This scans the queue, so it is done only when someone asks."""
        for position, record in enumerate(self._waiting()):
            if record.position != position:
                record.position = position
                if record.watchers:
                    record.notify()

    def _on_event(self, record: RunRecord, event: Event) -> None:
        if record.listener:
            record.listener(event)
        if not isinstance(event, Queued | Finished):
            record.add(event)

    async def _record_result(self, record: RunRecord) -> None:
        """Waits for a run's end, frees its slot, saves its permalink, and answers its callers."""
        result, request = await record.run.result(), record.run.request
        latency_ms = (time.monotonic() - record.accepted_at) * 1000
        self.metrics.count_finished(request.language.name, result, latency_ms)
        self._log.add_run(record.caller_label, request.language.name, result)
        self._unprepared.discard(result.id)
        self._stop_waiting(record)
        record.slots.leave()
        self._dispatch()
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

    def learn_versions(self) -> asyncio.Future[Any]:
        if self._versions is None:
            languages = self.engine.catalog.available.values()
            asks = (asyncio.to_thread(attrgetter("version"), language) for language in languages)
            self._versions = asyncio.gather(*asks)
        return asyncio.shield(self._versions)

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

    async def drain(self, grace_s: float) -> None:
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                await self._until_none_live()

    async def close(self) -> None:
        """Ends the remaining runs as `killed`. Each still gets its result."""
        self._stopping = True
        # Cancel queued runs first, or each freed slot would start one of them.
        for record in [*reversed(self._waiting()), *self.live.values()]:
            record.run.cancel("shutdown")
        await self._until_none_live()
        self.archive.close()
