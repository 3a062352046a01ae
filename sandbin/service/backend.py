"""The interface through which routes use runs, on this machine or in a cluster."""

import abc
import asyncio
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from sandbin.engine.languages.catalog import Catalog, Language
from sandbin.engine.request import RunRequest
from sandbin.model.events import Compilation, Event, Result
from sandbin.model.lazy_json import Encoded, decode
from sandbin.model.wire import Json, result_from_json
from sandbin.service.access import Access, Caller
from sandbin.service.idempotency import IdempotencyKey
from sandbin.service.messages import Controls
from sandbin.service.metrics import Metrics
from sandbin.service.transcript import Transcript
from sandbin.store.permalink_format import Permalink


@dataclass(frozen=True, slots=True)
class Submission:
    """A request for a run, with the options for queueing and recording it."""

    request: RunRequest
    save: bool = False
    retry: bool = False  # on another worker, if its own dies
    listener: Callable[[Event], None] | None = None  # gets its start and output as they happen
    attachment: bytes = b""  # a cluster stores this with the run, for its other front ends
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class RunControls(Controls, Protocol):
    compilation: Compilation | None

    def signal(self, number: int) -> bool: ...


class LiveRun(Transcript):
    """A queued or running run: its transcript, its controls and the callers waiting for it."""

    run: RunControls

    def __init__(self, listener: Callable[[Event], None] | None) -> None:
        super().__init__()
        self.listener = listener
        self.waiters = 0
        self._result: Result | None = None
        self._concluded = asyncio.Event()

    async def encoded_result(self) -> Encoded:
        """Waits until the run has ended and been recorded, and returns its result as JSON."""
        self.waiters += 1
        try:
            await self._concluded.wait()
        finally:
            self.waiters -= 1
        assert self.result_json
        return self.result_json

    async def result(self) -> Result:
        encoded = await self.encoded_result()
        return self._result or result_from_json(decode(encoded))

    def conclude(self, result_json: Encoded, result: Result | None = None) -> None:
        self.result_json, self.position, self.listener = result_json, None, None
        self._result = result
        self.notify()
        self.watchers.clear()
        self._concluded.set()


class Accepted(NamedTuple):
    id: str
    position: int | None
    live: LiveRun | None  # always set if `follow` was true and the request is not a repeat


class RunStatus(NamedTuple):
    position: int | None  # None once it runs


class RunMetadata(NamedTuple):
    attachment: bytes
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
    """Looks up the results and permalinks of finished runs."""

    def recent_result(self, run_id: str) -> Encoded | None: ...
    async def result(self, run_id: str) -> Encoded | None: ...
    async def permalink(self, run_id: str) -> Permalink | None: ...
    async def has_permalink(self, run_id: str) -> bool: ...


class Siblings(Protocol):
    """The other engine processes of this server, for state that is kept beside a run."""

    def answer(self, question: str, handler: Callable[..., Awaitable[Any]]) -> None:
        """Sets what this process does when another asks about one of its runs."""

    def is_elsewhere(self, run_id: str) -> bool: ...
    def check_here(self, run_id: str) -> None:
        """Raises Elsewhere if another process has the run, so that the request moves there."""

    async def ask_owner(self, question: str, run_id: str, *arguments: object) -> Any: ...
    def lost_result(self, run_id: str) -> Result | None:
        """Returns the result of a run that the previous process in this place died with."""

    def stay_for(self, seconds: float) -> None:
        """Keeps this process from leaving, since it holds something that may be asked for."""


class RunBackend(abc.ABC):
    """Accepts and tracks runs. In a single process, `submit`, `find` and `status` never suspend."""

    is_shared = False
    siblings: Siblings | None = None
    catalog: Catalog
    access: Access
    archive: ResultStore
    metrics: Metrics  # for the routes to count in

    def new_run_id(self) -> str:
        return str(uuid.uuid4())

    @abc.abstractmethod
    def check_open(self) -> None:
        """Raises Refusal if no run at all can be accepted now."""

    @abc.abstractmethod
    def shed_load(self, caller: Caller) -> None:
        """Raises Refusal under overload, before the request's body is parsed."""

    @abc.abstractmethod
    async def submit(
        self,
        submissions: Sequence[Submission],
        caller: Caller,
        *,
        follow: bool = True,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[Accepted]:
        """Queues all the submissions or none.

        Together they count once against `max_per_key`. Refused submissions use no quota.
        """

    @abc.abstractmethod
    async def find(self, run_id: str) -> LiveRun | None:
        """Returns the run if it is queued or running, or else None."""

    @abc.abstractmethod
    async def status(self, run_id: str) -> RunStatus | None: ...

    async def metadata(self, run_id: str) -> RunMetadata | None:
        """Returns what is stored of a run that has an attachment. Only a cluster stores those."""
        return None

    async def delete_attachment(self, run_id: str) -> None:  # noqa: B027
        """Deletes a run's attachment."""

    @abc.abstractmethod
    async def snapshot(self) -> MetricsSnapshot: ...

    def is_unused(self, language: Language) -> bool:
        """Returns whether this is an on-demand language that no run has needed yet."""
        return False

    @abc.abstractmethod
    async def learn_versions(self, languages: Iterable[Language]) -> None:
        """Finds these languages' versions. After that, their `version` no longer blocks."""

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
