"""What the routes may ask of runs, whether those are on this machine or in a cluster."""

import abc
import asyncio
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sandbin.engine.languages.catalog import Catalog
from sandbin.engine.request import RunRequest
from sandbin.model.events import Compilation, Event
from sandbin.model.lazy_json import Encoded
from sandbin.model.wire import Json
from sandbin.service.access import Access, Caller
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.messages import Controls
from sandbin.service.metrics import Metrics
from sandbin.service.transcript import Transcript
from sandbin.store.permalink_format import Permalink


@dataclass(frozen=True, slots=True)
class Submission:
    request: RunRequest
    save: bool = False
    retry: bool = False  # on another worker, if its own dies
    listener: Callable[[Event], None] | None = None  # for a peer's protocol
    note: bytes = b""  # which a cluster keeps with the result, for its other front ends
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class RunControls(Controls, Protocol):
    compilation: Compilation | None

    def signal(self, number: int) -> bool: ...


class LiveRun(Transcript):
    run: RunControls

    def __init__(self, listener: Callable[[Event], None] | None) -> None:
        super().__init__()
        self.listener = listener
        self.awaiters: list[Callable[[], None]] = []  # of the result alone

    def conclude(self, result_json: Encoded) -> None:
        self.result_json, self.position, self.listener = result_json, None, None
        self.notify()
        self.watchers.clear()
        while self.awaiters:
            self.awaiters.pop()()


class Accepted(NamedTuple):
    id: str
    position: int | None
    live: LiveRun | None  # always, if it was to be followed and is no repeat


class RunStatus(NamedTuple):
    position: int | None  # None once it runs


class RunMetadata(NamedTuple):
    note: bytes
    has_started: bool
    result_json: bytes | None
    finished_at_ms: int


class QueueMetrics(NamedTuple):
    running: int
    waiting: int
    lanes: int
    max_concurrency: int
    max_length: int
    max_per_lane: int


class MetricsSnapshot(NamedTuple):
    metrics: Metrics
    queue: QueueMetrics
    parked: dict[str, int]
    workers: list[Json] | None = None


class ResultStore(Protocol):
    """Where runs are once they have ended."""

    def recent_result(self, run_id: str) -> Encoded | None: ...
    async def result(self, run_id: str) -> Encoded | None: ...
    async def permalink(self, run_id: str) -> Permalink | None: ...
    async def has_permalink(self, run_id: str) -> bool: ...


class RunBackend(abc.ABC):
    """On one machine, `submit`, `find` and `standing` never wait."""

    is_shared = False
    catalog: Catalog
    access: Access
    archive: ResultStore
    metrics: Metrics  # for the routes to count in

    @abc.abstractmethod
    def check_open(self) -> None:
        """Refuses if no run at all can be taken now."""

    @abc.abstractmethod
    def shed_load(self, caller: Caller) -> None:
        """Refuses what can be refused before the body is read."""

    @abc.abstractmethod
    async def submit(
        self,
        orders: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        attempt: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        """All or none, and they count once against `max_per_key`. The refused use no quota."""

    @abc.abstractmethod
    async def find(self, run_id: str) -> LiveRun | None:
        """None unless it is waiting or running."""

    @abc.abstractmethod
    async def standing(self, run_id: str) -> RunStatus | None: ...

    async def noted(self, run_id: str) -> RunMetadata | None:
        return None

    async def drop_note(self, run_id: str) -> None:  # noqa: B027
        """Only a cluster keeps any."""

    @abc.abstractmethod
    async def figures(self) -> MetricsSnapshot: ...

    @abc.abstractmethod
    def learn_versions(self) -> asyncio.Future[object]:
        """Once it is done, a language's `version` no longer blocks."""

    @abc.abstractmethod
    async def unready_because(self) -> str | None: ...

    @property
    @abc.abstractmethod
    def is_busy(self) -> bool: ...

    @abc.abstractmethod
    async def drain(self, grace_s: float) -> None:
        """Stops admission, and gives the runs that were accepted time to finish."""

    @abc.abstractmethod
    async def close(self) -> None: ...
