"""The coordinator's one queue, one set of quotas and one set of metrics, for all its processes.

Every run passes through here, and nothing else on its path is shared. So each message is a plain
tuple, and does a few dictionary operations.
"""

import functools
import time
from collections import deque
from typing import NamedTuple

from sandbin._settings import Settings
from sandbin.processes.channel import Handlers
from sandbin.processes.group import Child
from sandbin.service.access import Caller, quota_usage, quotas_of, spend_quota
from sandbin.service.admission import Admission
from sandbin.service.archive import RECENT_S
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.metrics import Metrics, Summary

_MOST_RECENT = 16384  # more than a process's own memory of recent results holds

# A run's id, language, size and number of cases, and whether it waits for a one-time build.
NewRun = tuple[str, str, int, int, bool]


class Entry:
    """An accepted run."""

    __slots__ = ("cases", "id", "lane", "language", "owner", "since", "waiting_bytes")

    def __init__(self, owner: "Holdings", lane: str, run: NewRun) -> None:
        self.id, self.language, self.waiting_bytes, self.cases, _ = run
        self.owner = owner
        self.lane = lane
        self.since = time.monotonic()  # when it was accepted, and later when it ended


class LostRun(NamedTuple):
    id: str
    cases: int


class Holdings:
    """What one engine process has, which must be given back if it dies."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.runs: dict[str, Entry] = {}
        self.slots = 0
        self.recent: deque[Entry] = deque(maxlen=_MOST_RECENT)  # whose results it may still have


class SharedQueue:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.admission: Admission[Entry] = Admission(settings)
        self._queue = self.admission.queue
        self._quotas = {quota.name: quota for quota in quotas_of(settings)}
        self._holdings: dict[Child, Holdings] = {}

    def handlers(self, child: Child) -> Handlers:
        own = self._holdings[child] = Holdings(child)
        queue, quotas = self._queue, self._quotas
        return {
            "admit": functools.partial(self._admit, own),
            "ask again": lambda id: queue.ask_again(own.runs[id].lane, own.runs[id]),
            "release": lambda id: queue.release(own.runs[id]),
            "free slot": functools.partial(self._free_slot, own),
            "leave": functools.partial(self._leave, own),
            "positions": lambda ids: [
                queue.position(own.runs[id]) if id in own.runs else None for id in ids
            ],
            "usage": lambda name, account: quota_usage(quotas[name], account),
            "spend": lambda name, account: spend_quota(quotas[name], account),
            "count refusal": self.metrics.count_refusal,
            "count key": self.metrics.count_key,
        }

    def _admit(
        self,
        own: Holdings,
        who: tuple[str, str | None, str],
        runs: list[NewRun],
        key: IdempotencyKey | None,
    ) -> str | list[int | None]:
        """Returns each run's position, or the run that a repeated request began."""
        if key and (first := self.admission.first_run(key)):
            return first
        lane, quota, account = who
        caller = Caller(lane, self._quotas[quota] if quota else None, account)
        can_start = not any(run[4] for run in runs)
        self.dispatch()  # slots that were just freed go to those that wait
        self.admission.accept(caller, [run[0] for run in runs], key, can_start=can_start)
        self.metrics.accepted += len(runs)
        own.child.load += len(runs)
        positions = []
        for run in runs:
            entry = own.runs[run[0]] = Entry(own, lane, run)
            self.admission.waiting_bytes += entry.waiting_bytes
            self._queue.add(lane, entry)
            if run[4]:
                self._queue.hold(entry)
            # Nothing else could start, so a free slot is this run's. The answer grants it.
            if taken := self._queue.take_next():
                self._give_slot(taken)
            positions.append(self._queue.position(entry))
        return positions

    def dispatch(self) -> None:
        while entry := self._queue.take_next():
            self._give_slot(entry)
            entry.owner.child.channel.send("grant", entry.id)

    def _give_slot(self, entry: Entry) -> None:
        entry.owner.slots += 1
        self._stop_waiting(entry)

    def _stop_waiting(self, entry: Entry) -> None:
        self.admission.waiting_bytes -= entry.waiting_bytes
        entry.waiting_bytes = 0

    def _free_slot(self, own: Holdings) -> None:
        own.slots -= 1
        self._queue.free_slot()

    def _leave(self, own: Holdings, run_id: str, *summary: object) -> None:
        entry, now = own.runs.pop(run_id), time.monotonic()
        own.child.load -= 1
        self._stop_waiting(entry)
        self._queue.remove(entry.lane, entry)
        latency_ms, entry.since = (now - entry.since) * 1000, now
        self.metrics.count_finished(entry.language, Summary._make(summary), latency_ms)
        own.recent.append(entry)

    def write_off(self, child: Child) -> list[LostRun]:
        """Ends a dead process's runs. Returns them, and those whose results it alone had."""
        own = self._holdings.pop(child)
        while own.slots:
            self._free_slot(own)
        since = time.monotonic() - RECENT_S
        lost = [*(it for it in own.recent if it.since > since), *own.runs.values()]
        for run_id in list(own.runs):
            self._leave(own, run_id, *Summary("killed"))
        self.dispatch()
        return [LostRun(entry.id, entry.cases) for entry in lost]
