"""The runs of one engine process, whose queue, quotas and metrics are the coordinator's.

A run stays in the process that read its request. The last byte of its id names that process, so a
request about it can move there without asking anyone.
"""

import asyncio
import functools
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sandbin._shared import SharedNumbers
from sandbin.engine.engine import Engine
from sandbin.http.messages import Elsewhere
from sandbin.model.events import Result
from sandbin.model.lazy_json import Encoded, encode_lazily
from sandbin.model.wire import result_to_json
from sandbin.processes.channel import Channel, settle
from sandbin.processes.coordinator import ServerDetails
from sandbin.processes.lost import lost_run
from sandbin.processes.member import Member
from sandbin.processes.queue import NewRun
from sandbin.service.access import Caller, LocalKeyStore
from sandbin.service.archive import Archive
from sandbin.service.backend import Accepted, MetricsSnapshot, RunStatus, Submission
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.log import ServerLog
from sandbin.service.metrics import Metrics
from sandbin.service.quota import Quota
from sandbin.service.record import RunRecord
from sandbin.service.refusal import Refusal
from sandbin.service.runs import RunService
from sandbin.service.slots import QueueSlots
from sandbin.store.permalinks import RUN_ID

_FULL_S = 0.005  # how long a full queue is taken to stay full, under a flood of requests
_LOST_S = 3600
_MOST_ASKED = 4


class _Keys(LocalKeyStore):
    def __init__(self, member: Member) -> None:
        super().__init__(member.settings)
        self._channel = member.channel

    async def usage(self, quota: Quota, account: str) -> tuple[int, int]:
        usage: tuple[int, int] = await self._channel.call("usage", quota.name, account)
        return usage

    async def spend(self, quota: Quota, account: str) -> None:
        await self._channel.call("spend", quota.name, account)


class _Metrics(Metrics):
    """Sends what the routes count to the coordinator, before their answers leave."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def count_refusal(self, verdict: str) -> None:
        self._channel.send("count refusal", verdict)

    def count_key(self) -> None:
        self._channel.send("count key")


class _Queue:
    """What a run's slots see of the coordinator's queue."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def add(self, lane: str, item: QueueSlots) -> None:
        """Does nothing: the run was added as it was admitted."""

    def ask_again(self, lane: str, item: QueueSlots) -> None:
        self._channel.send("ask again", item.run_id)

    def free_slot(self) -> None:
        self._channel.send("free slot")

    def remove(self, lane: str, item: QueueSlots) -> None:
        """Does nothing: the message with the run's result removes it."""


class _Archive(Archive):
    def __init__(self, member: Member, lost_result: Callable[[str], Result | None]) -> None:
        super().__init__(member.settings, SharedNumbers(member.details.permalinks_fd, member.index))
        self._lost_result = lost_result

    async def result(self, run_id: str) -> Encoded | None:
        if found := await super().result(run_id):
            return found
        lost = self._lost_result(run_id)
        return encode_lazily(result_to_json(lost)) if lost else None


class MemberRuns(RunService):
    def __init__(self, member: Member, engine: Engine, log: ServerLog) -> None:
        archive = _Archive(member, self.lost_result)
        super().__init__(member.settings, engine, log, _Keys(member), archive)
        details: ServerDetails = member.details
        self.siblings = self
        self.metrics = _Metrics(member.channel)
        self.stays_until = time.monotonic() + (_LOST_S if details.lost else 0)
        self._index = member.index
        self._channel = member.channel
        self._present = SharedNumbers(details.present_fd).all
        self._lost = dict(details.lost)
        self._queue = _Queue(member.channel)
        self._in_queue: dict[str, RunRecord] = {}
        self._admissions: set[asyncio.Future[Any]] = set()
        self._asking = asyncio.Semaphore(_MOST_ASKED)
        self._full: tuple[float, Refusal | None] = -math.inf, None
        member.channel.handlers |= {"grant": self._on_grant, "parked": self.parked}

    def new_run_id(self) -> str:
        return f"{str(uuid.uuid4())[:-2]}{self._index:02x}"

    def is_elsewhere(self, run_id: str) -> bool:
        place = int(run_id[-2:], 16) if RUN_ID.fullmatch(run_id) else self._index
        return place != self._index and place < len(self._present) and bool(self._present[place])

    def answer(self, question: str, handler: Callable[..., Awaitable[Any]]) -> None:
        self._channel.handlers[question] = handler

    async def ask_owner(self, question: str, run_id: str, *arguments: object) -> Any:
        """An answer may be large, and passes through the coordinator, so few are on their way."""

        def on_answer(value: object) -> None:
            self._asking.release()
            settle(answer, value)

        answer = asyncio.get_running_loop().create_future()
        await self._asking.acquire()
        self._channel.request(on_answer, "ask", int(run_id[-2:], 16), question, run_id, *arguments)
        return await answer

    def lost_result(self, run_id: str) -> Result | None:
        return lost_run(run_id, self._lost[run_id]) if run_id in self._lost else None

    def stay_for(self, seconds: float) -> None:
        self.stays_until = max(self.stays_until, time.monotonic() + seconds)

    def check_here(self, run_id: str) -> None:
        if self.is_elsewhere(run_id):
            raise Elsewhere(int(run_id[-2:], 16))

    async def find(self, run_id: str) -> RunRecord | None:
        self.check_here(run_id)
        return await super().find(run_id)

    async def status(self, run_id: str) -> RunStatus | None:
        self.check_here(run_id)
        return await super().status(run_id)

    def shed_load(self, caller: Caller) -> None:
        at, refusal = self._full
        if refusal and time.monotonic() < at + _FULL_S and self._is_flooded():
            raise refusal.with_traceback(None)

    async def submit(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        self.check_open()
        builds = [self.engine.preparation(each.request.language) for each in submissions]
        runs = [
            _describe(each, bool(build)) for each, build in zip(submissions, builds, strict=True)
        ]
        answered = asyncio.get_running_loop().create_future()
        self._admissions.add(admitted := asyncio.get_running_loop().create_future())
        admitted.add_done_callback(self._admissions.discard)

        # This runs even if the caller has gone, since the coordinator has queued the runs.
        def on_answer(answer: Any) -> None:
            if isinstance(answer, list):
                answer = list(
                    map(functools.partial(self._admit, caller), submissions, builds, answer)
                )
            elif isinstance(answer, Refusal) and answer.verdict == "queue_full":
                self._full = time.monotonic(), answer
            admitted.set_result(answer if isinstance(answer, list) else [])
            settle(answered, answer)

        who = caller.lane, caller.quota and caller.quota.name, caller.account
        self._channel.request(on_answer, "admit", who, runs, idempotency_key)
        try:
            answer = await answered
        except asyncio.CancelledError:
            if not idempotency_key:  # with a key, the caller may ask again
                admitted.add_done_callback(_cancel_all)
            raise
        if isinstance(answer, str):
            live = await self.find(answer)
            return [Accepted(answer, live.position if live else None, live)]
        return [Accepted(record.run.id, record.position, record) for record in answer]

    def _admit(
        self,
        caller: Caller,
        submission: Submission,
        build: asyncio.Task[None] | None,
        position: int | None,
    ) -> RunRecord:
        slots = QueueSlots(self._queue, caller.lane, lambda: None)
        record = self._in_queue[submission.id] = self._create(submission, caller, slots)
        if position is None:
            self._grant(record)
        else:
            record.position = position
        if build:
            build.add_done_callback(lambda _: self._on_prepared(submission.id))
        return record

    def _on_prepared(self, run_id: str) -> None:
        if run_id in self._in_queue:
            self._channel.send("release", run_id)

    def _on_grant(self, run_id: str) -> None:
        if record := self._in_queue.get(run_id):
            self._grant(record)
        else:  # it ended while the message was on its way
            self._queue.free_slot()

    def _leave(self, record: RunRecord, result: Result) -> None:
        del self._in_queue[result.id]
        record.slots.leave()
        times = result.queued_ms, result.duration_ms, result.cpu_ms
        summary = result.verdict, result.start, *times, result.peak_bytes
        self._channel.send("leave", result.id, *summary)
        self.stay_for(self.archive.recent_s)

    async def _positions(self, records: list[RunRecord]) -> list[int | None]:
        ids = [record.run.id for record in records]
        positions: list[int | None] = await self._channel.call("positions", ids)
        return positions

    async def snapshot(self) -> MetricsSnapshot:
        snapshot: MetricsSnapshot = await self._channel.call("snapshot")
        return snapshot

    async def _stop_admitting(self) -> None:
        await super()._stop_admitting()
        if self._admissions:
            await asyncio.wait(self._admissions)


def _describe(submission: Submission, is_held: bool) -> NewRun:
    request = submission.request
    return submission.id, request.language.name, request.size_bytes(), request.case_count, is_held


def _cancel_all(admitted: asyncio.Future[list[RunRecord]]) -> None:
    for record in admitted.result():
        record.run.cancel()
