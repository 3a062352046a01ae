"""The runs of a server that is one process, and so holds its own queue."""

import time
from collections.abc import Sequence

from sandbin._settings import Settings
from sandbin.engine.engine import Engine
from sandbin.model.events import Result
from sandbin.service.access import Caller, LocalKeyStore
from sandbin.service.admission import Admission
from sandbin.service.archive import Archive
from sandbin.service.backend import Accepted, MetricsSnapshot, Submission
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.log import ServerLog
from sandbin.service.metrics import Metrics
from sandbin.service.record import RunRecord
from sandbin.service.runs import RunService
from sandbin.service.slots import QueueSlots


class LocalRuns(RunService):
    def __init__(self, settings: Settings, engine: Engine, log: ServerLog) -> None:
        super().__init__(settings, engine, log, LocalKeyStore(settings), Archive(settings))
        self.metrics = Metrics()
        self._admission: Admission[QueueSlots] = Admission(settings)
        self._queue = self._admission.queue

    def shed_load(self, caller: Caller) -> None:
        if self._queue.is_full and self._is_flooded():
            self.check_open()
            self._admission.check_room(caller)

    async def submit(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        if idempotency_key and (first := self._admission.first_run(idempotency_key)):
            live = await self.find(first)
            return [Accepted(first, live.position if live else None, live)]
        self.check_open()
        preparing = any(self.engine.preparation(each.request.language) for each in submissions)
        run_ids = [submission.id for submission in submissions]
        self._admission.accept(caller, run_ids, idempotency_key, can_start=not preparing)
        records = [self._admit(submission, caller) for submission in submissions]
        return [Accepted(record.run.id, record.position, record) for record in records]

    def _admit(self, submission: Submission, caller: Caller) -> RunRecord:
        self.metrics.accepted += 1
        slots = QueueSlots(self._queue, caller.lane, self._dispatch)
        record = self._create(submission, caller, slots)
        # A run that waits for its language's one-time build must not hold a slot meanwhile.
        if preparation := self.engine.preparation(submission.request.language):
            self._queue.hold(slots)
            preparation.add_done_callback(lambda _: self._on_prepared(slots))
        self._admission.waiting_bytes += submission.request.size_bytes()
        self._dispatch()
        record.position = self._queue.position(slots)
        return record

    def _on_prepared(self, slots: QueueSlots) -> None:
        self._queue.release(slots)
        self._dispatch()

    def _dispatch(self) -> None:
        while slots := self._queue.take_next():
            self._grant(self.live[slots.run_id])

    def _stop_waiting(self, record: RunRecord) -> None:
        if record.position is not None:
            self._admission.waiting_bytes -= record.run.request.size_bytes()
        super()._stop_waiting(record)

    def _leave(self, record: RunRecord, result: Result) -> None:
        latency_ms = (time.monotonic() - record.accepted_at) * 1000
        self.metrics.count_finished(record.run.request.language.name, result, latency_ms)
        record.slots.leave()
        self._dispatch()

    async def _positions(self, records: list[RunRecord]) -> list[int | None]:
        return [self._queue.position(record.slots) for record in records]

    async def snapshot(self) -> MetricsSnapshot:
        return MetricsSnapshot(self.metrics, self._admission.queue_metrics(), self.parked())
