"""A worker: it takes queued runs in the languages that it has, while it has free slots."""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import Callable

from sandbin._settings import Settings
from sandbin.cluster import offers
from sandbin.cluster.exchange import BLOCK_MS, Begun, Exchange
from sandbin.cluster.job import Ticket, WorkerRun
from sandbin.cluster.node import Node
from sandbin.cluster.requests import unpack
from sandbin.engine.engine import Engine
from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Result
from sandbin.model.verdict import Failure
from sandbin.model.wire import Json
from sandbin.service.log import ServerLog
from sandbin.service.queue import FairQueue
from sandbin.service.slots import QueueSlots

_log = logging.getLogger("sandbin")

_SHUTDOWN_TIMEOUT_S = 10


class Worker:
    def __init__(self, settings: Settings, node: Node, engine: Engine, log: ServerLog) -> None:
        self._node = node
        self._engine = engine
        self._log = log
        self._slots = settings.max_concurrency
        # Shares slots among cases.
        self._queue: FairQueue[QueueSlots] = FairQueue(self._slots, 0, 0)
        self._jobs: dict[Ticket, WorkerRun] = {}
        self._by_id: dict[str, WorkerRun] = {}
        self._exchange = Exchange(
            settings.redis or "", node, self._slots, self._room, self._jobs.keys, self._begin
        )
        self._unprepared: set[str] = set()
        self._changed = asyncio.Event()
        self._stopping = self._is_unhealthy = False
        self._offer = self._digest = b""
        self.count_commands: Callable[[], int] = lambda: 0
        node.report = self._report
        node.on_survey = self._on_survey
        node.handlers[b"I"] = self._on_input
        node.on_joined.append(self._catch_up)

    async def open(self) -> None:
        engine = self._engine
        await asyncio.gather(*map(engine.learn_version, engine.catalog.available.values()))
        self._offer = await asyncio.to_thread(
            offers.describe, engine.catalog, engine.budget.total_bytes
        )
        self._digest = hashlib.sha256(self._offer).hexdigest()[:32].encode()
        for name, language in engine.catalog.available.items():
            if preparation := engine.preparation(language):  # meanwhile, others may take its runs
                self._unprepared.add(name)
                preparation.add_done_callback(lambda _, name=name: self._unprepared.discard(name))  # type: ignore[misc]
        await self._node.join()

    def _kinds(self) -> list[str]:
        own = self._engine.catalog.available.keys()
        kinds = {*self._node.survey.kinds, *(json.dumps([name]) for name in own)}
        return sorted(kind for kind in kinds if own >= set(json.loads(kind)))

    def _report(self) -> tuple[Json, Json]:
        engine, digest = self._engine, self._digest.decode()
        tickets = (*self._jobs, *self._exchange.tickets_in_hand)
        held = [[part.decode() for part in ticket] for ticket in tickets]
        about = {
            "catalog": digest,
            "languages": list(engine.catalog.available),
            "slots": 0 if self._stopping or self._is_unhealthy else self._slots,
            "running": len(self._jobs),
            "commands": self.count_commands(),
            "parked": {name: engine.parked(it) for name, it in engine.catalog.available.items()},
        }
        kinds = self._kinds() if about["slots"] else []
        return {"catalog": digest, "kinds": kinds, "tickets": held}, about

    async def _on_survey(self) -> None:
        for lost in self._node.survey.lost_tickets:
            if job := self._jobs.get(Ticket(*lost)):
                job.lose()
        if not self._node.survey.has_catalog:
            await self._node.link.call("offer", self._digest, self._offer)
        known = self._node.survey.kinds
        ready = [
            k for k in self._kinds() if k in known and self._unprepared.isdisjoint(json.loads(k))
        ]
        self._exchange.serve(ready)

    def _room(self) -> int:
        if self._stopping or self._is_unhealthy:
            return 0
        plain = sum(job.holds_a_slot for job in self._jobs.values())
        return min(self._slots - plain, 2 * self._slots - len(self._jobs))

    def _language(self, name: str) -> Language:
        """A language that this host lacks can only have come with an image."""
        catalog = self._engine.catalog
        return catalog.available.get(name) or catalog.for_image(name)

    def _begin(self, begun: Begun, has_input: bool) -> None:
        run_id, lane, waited_s = begun.id.decode(), begun.lane.decode(), begun.waited_ms / 1000
        queued = unpack(begun.request, self._language)
        slots = QueueSlots(self._queue, lane, self._dispatch)
        ticket = Ticket(begun.kind, begun.ticket)
        job = WorkerRun(self._node, ticket, queued, slots, self._exchange.publish, self._on_end)
        job.record.accepted_at -= waited_s
        job.record.run = self._engine.create(
            queued.request, job.on_event, slots, run_id, waited_s, lane
        )
        slots.run_id = run_id
        if earlier := self._by_id.get(run_id):  # it was reassigned while this worker stalled
            earlier.lose()
        self._jobs[job.ticket] = self._by_id[run_id] = job
        if has_input:
            job.listen()
        self._node.spawn(self._finish(job))
        self._dispatch()

    async def _finish(self, job: WorkerRun) -> None:
        result = await job.record.run.result()
        # Stop taking runs if sandboxes fail. A worker that fails each run at once would otherwise
        # take most of the queue.
        if result.verdict in ("spawn_failed", "setup_failed") and not self._is_unhealthy:
            self._is_unhealthy = True
            self._node.spawn(self._recover())
        job.finish(result)

    def _dispatch(self) -> None:
        while slots := self._queue.take_next():
            if slots.grant():
                self._by_id[slots.run_id].record.run.start()

    def _on_end(self, job: WorkerRun, result: Result | None) -> None:
        del self._jobs[job.ticket]
        if self._by_id.get(job.record.run.id) is job:
            del self._by_id[job.record.run.id]
        if result:
            self._log.add_run(job.queued.caller_label, job.queued.request.language.name, result)
        self._changed.set()
        self._dispatch()
        self._exchange.look_for_work()

    async def _recover(self) -> None:
        while self._is_unhealthy and not self._stopping:
            try:
                await self._engine.probe()
                self._is_unhealthy = False
            except Failure as failure:
                _log.warning("no runs are taken while sandboxes fail: %s", failure)
                await asyncio.sleep(2)
        self._exchange.look_for_work()

    def _on_input(self, run_id: bytes) -> None:
        if job := self._by_id.get(run_id.decode()):
            job.listen()
        else:
            self._exchange.note_input(run_id)

    def _catch_up(self) -> None:
        for job in self._jobs.values():
            job.listen()

    async def _until_idle(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._exchange.finish_calls()
                while self._jobs:
                    self._changed.clear()
                    await self._changed.wait()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    async def drain(self, grace_s: float) -> None:
        self._stopping = True
        self._node.heartbeat_soon()
        await self._until_idle(grace_s)

    async def close(self) -> None:
        """Stops the worker.

        Runs that have published nothing are requeued; the rest end `killed`.
        """
        await self.drain(2 * BLOCK_MS / 1000 if not self._jobs else 0)
        for job in list(self._jobs.values()):
            job.record.run.cancel("shutdown")
        await self._until_idle(_SHUTDOWN_TIMEOUT_S)
        await self._exchange.close()
