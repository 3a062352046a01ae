"""A front end: it admits runs to the shared queue, and follows those that its callers ask for."""

import asyncio
import contextlib
import itertools
import json
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from sandbin._errors import KeyReused, SettingError
from sandbin._settings import Settings
from sandbin.cluster import counters
from sandbin.cluster.admission import Admission
from sandbin.cluster.link import Unavailable
from sandbin.cluster.mirror import Mirror
from sandbin.cluster.node import Node
from sandbin.cluster.offers import ClusterCatalog
from sandbin.cluster.postgres import PostgresExecutor, SharedArchive, SharedKeyStore, account_name
from sandbin.cluster.requests import QueuedRun, kind_of, pack
from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Event
from sandbin.model.wire import Json
from sandbin.service.access import Access, Caller, used_up
from sandbin.service.backend import (
    Accepted,
    MetricsSnapshot,
    QueueMetrics,
    RunBackend,
    RunMetadata,
    RunStatus,
    Submission,
)
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.metrics import Metrics
from sandbin.service.queue import lane_full, queue_full
from sandbin.service.refusal import Refusal
from sandbin.store.database import Database
from sandbin.store.permalinks import RUN_ID

_log = logging.getLogger("sandbin")

_OFFER_S = 60  # how long a language outlives its last worker; equals UNSERVED_MS in the Lua
_POSITIONS_S = 0.05
_ROLL_CALL_TICKS = 60
_MOST_AT_ONCE = 4096  # a script takes no more than 8,000 arguments
_LIVE = (b"waiting", b"running", b"doomed")
_WORKER_FIELDS = ("id", "host", "pid", "languages", "slots", "running", "commands")


class FrontEnd(RunBackend):
    is_shared = True
    catalog: ClusterCatalog
    archive: SharedArchive

    def __init__(self, settings: Settings, node: Node, database: Database) -> None:
        self._settings = settings
        self._node = node
        self._link = node.link
        self._admission = Admission(node.link)
        self._postgres = PostgresExecutor(database)
        self.catalog = ClusterCatalog(settings, [])
        self.access = Access(settings, SharedKeyStore(node.link, self._postgres))
        self.archive = SharedArchive(settings, node.link, self._postgres)
        self.metrics = Metrics()  # counts not yet sent to Redis
        self.on_new_catalog: Callable[[], None] = lambda: None
        self._offers: dict[str, tuple[float, Json]] = {}
        self._settings_error: str | None = None
        self._mirrors: dict[str, Mirror] = {}
        self._stopping = False
        node.report = lambda: ({"counted": self._take_counts()}, {})
        node.on_survey = self._learn_offers
        node.handlers[b"E"] = self._on_events
        node.on_joined.append(self._catch_up)

    async def open(self) -> None:
        await self._node.join()
        for work in (self._postgres.watch, self.archive.move_forever, self._follow_positions):
            self._node.spawn(work())

    def _take_counts(self) -> dict[str, int]:
        counted, self.metrics = self.metrics, Metrics()
        return counters.increments(counted)

    async def _learn_offers(self) -> None:
        now, before = time.monotonic(), set(self._offers)
        for digest in {worker["catalog"] for worker in self._node.survey.workers}:
            if digest in self._offers:
                self._offers[digest] = now, self._offers[digest][1]
            elif offer := await self._link.call("catalog", digest):
                self._offers[digest] = now, json.loads(offer)
        self._offers = {k: v for k, v in self._offers.items() if v[0] > now - _OFFER_S}
        if set(self._offers) != before:
            self.catalog = ClusterCatalog(
                self._settings, (self._offers[k][1] for k in sorted(self._offers))
            )
            try:
                self.on_new_catalog()
                self._settings_error = None
            except SettingError as error:
                _log.error("no run is taken, since a worker does not fit: %s", error)
                self._settings_error = f"a worker does not fit this front end's settings: {error}"

    def check_open(self) -> None:
        if self._stopping:
            raise Refusal("unavailable", "this server is stopping")
        if why := self._postgres.outage or self._settings_error:
            raise Unavailable(why)
        if not self._offers:
            raise Unavailable(
                self._node.outage or "there is no worker; start one with sandbin worker"
            )

    def shed_load(self, caller: Caller) -> None:
        """Does nothing: only Redis knows whether the queue is full."""

    def _mirror(self, run_id: str, listener: Callable[[Event], None] | None = None) -> Mirror:
        mirror = Mirror(self._node, run_id, listener, self._mirrors.pop, self.archive)
        self._mirrors[run_id] = mirror
        return mirror

    def _terms(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        idempotency_key: IdempotencyKey | None,
    ) -> Json:
        terms: Json = {
            "lane": caller.lane,
            "maxLength": self._settings.max_queue_length,
            "maxPerLane": self._settings.max_per_key,
            "runs": [{"id": o.id, "kind": kind_of(o.request), "save": o.save} for o in submissions],
        }
        if quota := caller.quota:
            terms |= {"quota": account_name(quota, caller.account), "perHour": quota.per_hour}
        return terms | (idempotency_key._asdict() if idempotency_key else {})

    async def submit(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        self.check_open()
        terms = self._terms(submissions, caller, idempotency_key) | {
            "follower": self._node.id * follow
        }
        blobs = [
            blob
            for submission in submissions
            for blob in (
                pack(
                    QueuedRun(submission.request, caller.label, submission.save, submission.retry)
                ),
                submission.attachment,
            )
        ]
        # Create the mirrors first, since a run's events can arrive before Redis replies.
        mirrors = [
            self._mirror(submission.id, submission.listener) if follow else None
            for submission in submissions
        ]
        outcome = b""
        try:
            outcome, *details = await self._admission.submit(
                json.dumps(terms), blobs, may_wait=follow
            )
        except asyncio.CancelledError:  # the caller hung up, but Redis still gets the runs
            for abandoned in filter(None, () if idempotency_key else mirrors):
                abandoned.run.cancel()
            raise
        finally:
            for submission in submissions if outcome != b"accepted" else ():
                self._mirrors.pop(submission.id, None)
        if outcome == b"repeat" and idempotency_key:
            if details[0][36:].decode() != idempotency_key.fingerprint:
                raise KeyReused
            return [Accepted(details[0][:36].decode(), details[1], None)]
        if outcome == b"rate_limited" and caller.quota:
            raise used_up(caller.quota, details[0], len(submissions))
        if outcome != b"accepted":
            is_full = outcome == b"queue_full"
            raise queue_full(details[0]) if is_full else lane_full(self._settings.max_per_key)
        self._admission.note_position(details[-1] if details else None)
        for mirror, position in zip(mirrors, details, strict=True):
            if mirror:
                mirror.set_position(position)
        return list(map(Accepted, (submission.id for submission in submissions), details, mirrors))

    async def status(self, run_id: str) -> RunStatus | None:
        if not RUN_ID.fullmatch(run_id):
            return None
        [(state, position)] = await self._link.call("standings", run_id)
        return RunStatus(position) if state in _LIVE else None

    async def find(self, run_id: str) -> Mirror | None:
        if not (status := await self.status(run_id)):
            return None
        if not (mirror := self._mirrors.get(run_id)):
            (mirror := self._mirror(run_id)).catch_up()
        mirror.set_position(status.position)
        return mirror

    def _on_events(self, message: bytes) -> None:
        if mirror := self._mirrors.get(message[:36].decode()):
            mirror.on_batch(message[36:])

    def _catch_up(self) -> None:
        for mirror in self._mirrors.values():
            mirror.catch_up()

    async def _follow_positions(self) -> None:
        """Polls the queue positions of watched runs.

        It sometimes polls every run, in case Redis has lost one.
        """
        for tick in itertools.count(1):
            await asyncio.sleep(_POSITIONS_S)
            is_roll_call = not tick % _ROLL_CALL_TICKS
            watched = [
                (run_id, it)
                for run_id, it in self._mirrors.items()
                if is_roll_call or (it.watchers and not it.frames)
            ][:_MOST_AT_ONCE]
            with contextlib.suppress(Unavailable):
                statuses = await self._link.call("standings", *dict(watched)) if watched else []
                for (run_id, mirror), (state, position) in zip(watched, statuses, strict=True):
                    mirror.set_position(position)
                    if not state and self._mirrors.get(run_id) is mirror:
                        mirror.catch_up()

    async def metadata(self, run_id: str) -> RunMetadata | None:
        if not RUN_ID.fullmatch(run_id):
            return None
        attachment, batches, result_json, finished_at_ms = await self._link.call("noted", run_id)
        return (
            RunMetadata(attachment, bool(batches), result_json, int(finished_at_ms or 0))
            if attachment
            else None
        )

    async def delete_attachment(self, run_id: str) -> None:
        await self._link.call("drop_note", run_id)

    async def snapshot(self) -> MetricsSnapshot:
        stored = await self._link.call("figures", json.dumps(self._take_counts()))
        totals, steps, about, uptime_ms, running, capacity, waiting, lanes = stored
        workers = sorted(map(json.loads, about), key=lambda worker: (worker["host"], worker["pid"]))
        if {w["id"] for w in workers} != {w["id"] for w in self._node.survey.workers}:
            await self._node.heartbeat()  # refresh, so that every worker listed is also in use
        starting = min(waiting, max(0, capacity - running))
        bounds = capacity, self._settings.max_queue_length, self._settings.max_per_key
        parked = {n: sum(w["parked"].get(n, 0) for w in workers) for n in self.catalog.available}
        return MetricsSnapshot(
            counters.ClusterMetrics(totals, steps, max(1, uptime_ms)),
            QueueMetrics(running + starting, waiting - starting, lanes, *bounds),
            parked,
            [{name: worker[name] for name in _WORKER_FIELDS} for worker in workers],
        )

    async def learn_versions(self, languages: Iterable[Language]) -> None:
        """Workers send the versions with their offers."""

    async def unready_because(self) -> str | None:
        try:
            self.check_open()
            await self._link.command("PING")
        except Refusal as refusal:
            return str(refusal)
        has_slots = any(worker["slots"] for worker in self._node.survey.workers)
        return self._node.outage or (None if has_slots else "there is no worker that takes runs")

    @property
    def is_busy(self) -> bool:
        """Whether a caller is waiting for a run here. Other runs do not need this front end."""
        return any(mirror.waiters or mirror.listener for mirror in self._mirrors.values())

    async def drain(self, grace_s: float) -> None:
        self._stopping = True
        deadline = time.monotonic() + grace_s
        while time.monotonic() < deadline and self.is_busy:
            await asyncio.sleep(_POSITIONS_S)

    async def close(self) -> None:
        """Closes this front end. Runs continue, and their watchers can reconnect to another."""
        self._stopping = True
        for mirror in self._mirrors.values():
            mirror.run.is_out_of_reach = True
        await self.archive.move_the_rest()
        self._postgres.close()
