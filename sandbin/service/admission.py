"""Decides which runs are accepted: the queue's bounds, quotas and idempotency keys. No I/O."""

import math
import time
from typing import Generic, TypeVar

from sandbin._settings import Settings
from sandbin.service.access import Caller, check_quota, spend_quota
from sandbin.service.backend import QueueMetrics
from sandbin.service.idempotency import IdempotencyCache, IdempotencyKey
from sandbin.service.queue import FairQueue, queue_full

T = TypeVar("T")


class Admission(Generic[T]):
    """A server has one, however many processes it has."""

    def __init__(self, settings: Settings) -> None:
        self.queue: FairQueue[T] = FairQueue(
            settings.max_concurrency, settings.max_queue_length, settings.max_per_key
        )
        self.waiting_bytes = 0
        self._max_waiting_bytes = settings.max_queue_bytes or math.inf
        self._idempotency_cache = IdempotencyCache()

    def first_run(self, idempotency_key: IdempotencyKey) -> str | None:
        """Returns the run that this key began, if it has been seen before."""
        return self._idempotency_cache.first_run(idempotency_key, time.monotonic() * 1000)

    def check_room(self, caller: Caller, *, can_start: bool = True, count: int = 1) -> None:
        if caller.quota:
            check_quota(caller.quota, caller.account, count)
        if self.waiting_bytes > self._max_waiting_bytes:
            raise queue_full(self.queue.waiting)
        unlimited = not caller.quota
        self.queue.check_room(caller.lane, unlimited=unlimited, can_start=can_start, count=count)

    def accept(
        self,
        caller: Caller,
        run_ids: list[str],
        idempotency_key: IdempotencyKey | None,
        *,
        can_start: bool,
    ) -> None:
        """Charges the caller for the runs, which must be queued next. Raises Refusal."""
        self.check_room(caller, can_start=can_start, count=len(run_ids))
        if idempotency_key:
            self._idempotency_cache.add(idempotency_key, run_ids[0], time.monotonic() * 1000)
        if caller.quota:
            for _ in run_ids:
                spend_quota(caller.quota, caller.account)

    def queue_metrics(self) -> QueueMetrics:
        return QueueMetrics(*(getattr(self.queue, name) for name in QueueMetrics._fields))
