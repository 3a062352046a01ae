"""A cluster's keys and permalinks in PostgreSQL. Permalinks are written to Redis first."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sandbin._errors import StoreError
from sandbin._settings import Settings
from sandbin.cluster.endings import StoredRun
from sandbin.cluster.link import RedisLink, Unavailable
from sandbin.cluster.offers import placeholder_language
from sandbin.cluster.requests import unpack
from sandbin.model.lazy_json import Encoded
from sandbin.service.access import used_up
from sandbin.service.permalink import permalink_of
from sandbin.service.quota import Quota
from sandbin.store.database import Database
from sandbin.store.permalink_format import Permalink, read
from sandbin.store.permalinks import RUN_ID
from sandbin.store.shared import KeyTable, PermalinkTable

_log = logging.getLogger("sandbin")
T = TypeVar("T")

_TIMEOUT_S = 5
_GATHER_S = 0.5
_SWEEP_S = 60
_KNOWN_KEYS = 100_000


class PostgresExecutor:
    """Runs blocking queries in threads, and tracks whether the database is reachable."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.outage: str | None = None
        self._threads = ThreadPoolExecutor(4, "sandbin database")

    async def __call__(self, work: Callable[..., T], *args: object) -> T:
        if self.outage:
            raise Unavailable(self.outage)
        try:
            return await asyncio.wrap_future(self._threads.submit(work, *args))
        except StoreError as error:
            raise Unavailable(str(error)) from None

    async def watch(self) -> None:
        while True:
            asking = asyncio.ensure_future(asyncio.to_thread(self.database.rows, "SELECT 1"))
            if not (await asyncio.wait([asking], timeout=_TIMEOUT_S))[0]:
                self._note("PostgreSQL did not answer in time")
            try:
                await asking
                self._note(None)
            except StoreError as error:
                self._note(str(error))
            await asyncio.sleep(0.25 if self.outage else 1)

    def _note(self, outage: str | None) -> None:
        if bool(outage) != bool(self.outage):
            _log.warning("%s", outage or "PostgreSQL is back")
        self.outage = outage

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def account_name(quota: Quota, account: str) -> str:
    return f"{quota.name}:{account}"


class SharedKeyStore:
    def __init__(self, link: RedisLink, postgres: PostgresExecutor) -> None:
        self._link = link
        self._postgres = postgres
        self._table = KeyTable(postgres.database)
        self._known: set[str] = set()  # keys are never revoked, so this cannot go stale

    async def has_key(self, digest: str) -> bool:
        if digest not in self._known and await self._postgres(self._table.has, digest):
            if len(self._known) >= _KNOWN_KEYS:
                self._known.pop()
            self._known.add(digest)
        return digest in self._known

    async def add_key(self, digest: str) -> None:
        await self._postgres(self._table.add, [digest])

    async def usage(self, quota: Quota, account: str) -> tuple[int, int]:
        used, left_ms = await self._link.call("quota", account_name(quota, account))
        return used, left_ms

    async def spend(self, quota: Quota, account: str) -> None:
        if wait_ms := await self._link.call("spend", account_name(quota, account), quota.per_hour):
            raise used_up(quota, wait_ms)


def _document(record: StoredRun) -> tuple[bytes, str]:
    """Returns a stored run's permalink, and its caller's label."""
    queued = unpack(record.request or b"", placeholder_language)
    parts = record.created_at_ms, queued.request, record.frames, record.result_json or b""
    return permalink_of(record.id.decode(), *parts), queued.caller_label


class SharedArchive:
    """Reads results and permalinks, and moves permalinks from Redis to PostgreSQL.

    A permalink reaches Redis with its result, so it can be read before it has been moved.
    """

    def __init__(self, settings: Settings, link: RedisLink, postgres: PostgresExecutor) -> None:
        self._link = link
        self._postgres = postgres
        self._patience_ms = settings.worker_timeout_ms
        self._table = PermalinkTable(
            postgres.database, settings.permalink_lifetime_ms, settings.permalink_bytes
        )
        # Read one permalink at a time: anyone may request one, and it may be 100 MB.
        self._reading = asyncio.Lock()
        self._moving = asyncio.Lock()

    def recent_result(self, run_id: str) -> bytes | None:
        return None

    async def result(self, run_id: str) -> Encoded | None:
        if not RUN_ID.fullmatch(run_id):
            return None
        if result_json := await self._link.call("result", run_id):
            return bytes(result_json)
        permalink = await self.permalink(run_id)
        return permalink.result_json if permalink else None

    async def permalink(self, run_id: str) -> Permalink | None:
        if not RUN_ID.fullmatch(run_id):
            return None
        async with self._reading:
            if unsaved := await self._link.call("unsaved_one", run_id):
                stored, _ = await asyncio.to_thread(_document, StoredRun(*unsaved))
                return await asyncio.to_thread(read, stored, trusted=True)
            return await self._postgres(self._table.load, run_id)

    async def has_permalink(self, run_id: str) -> bool:
        return bool(RUN_ID.fullmatch(run_id)) and bool(
            await self._link.call("is_unsaved", run_id)
            or await self._postgres(self._table.has, run_id)
        )

    def _save(self, records: Sequence[StoredRun]) -> None:
        self._table.save([_document(record) for record in records if record.request])

    async def _move_some(self) -> bool:
        """Moves a batch of permalinks, and returns whether more are waiting."""
        taken, has_more = await self._link.call("unsaved", self._patience_ms)
        if taken:
            await self._postgres(self._save, [StoredRun(*record) for _, record in taken])
            await self._link.call(
                "saved", *(word for entry, run in taken for word in (entry, run[0]))
            )
        return bool(has_more)

    async def move_the_rest(self) -> None:
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_S):
                async with self._moving:
                    while await self._move_some():
                        pass

    async def move_forever(self) -> None:
        next_sweep = 0.0
        while True:
            has_more = False
            with contextlib.suppress(Unavailable):
                async with self._moving:
                    has_more = not self._postgres.outage and await self._move_some()
                if time.monotonic() > next_sweep:
                    next_sweep = time.monotonic() + _SWEEP_S
                    await self._postgres(self._table.sweep)
            if not has_more:
                await asyncio.sleep(_GATHER_S)
