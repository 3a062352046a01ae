"""Where shells keep their files, whose files they are, and how history is thinned."""

import asyncio
import contextlib
import hashlib
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from sandbin._errors import BadRequest, Conflict, StoreError
from sandbin._settings import load_settings
from sandbin._units import quote
from sandbin.engine.request import check_text
from sandbin.store.choice import is_in_memory
from sandbin.workspace.editing import retention
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.workspaces import PLAIN_TRAITS
from sandbin.workspace.requests import NAME, TENANT, need_number
from sandbin.workspace.threads import Threads, with_clear_errors

T = TypeVar("T")
_HASHED = "x--"


def _as_name(label: str, given: object, is_name: Callable[[str], object]) -> str:
    """No two ids come to the same name."""
    if not (text := check_text(label, given)):
        raise BadRequest(f"{label} is empty")
    if is_name(text) and not text.startswith(_HASHED):
        return text
    return _HASHED + hashlib.sha256(text.encode()).hexdigest()[:48]


@dataclass(frozen=True, slots=True)
class Scope:
    """One agent's files: the workspace `workspace` of the tenant `tenant`.

    Those are the two ids themselves, or their hashes if they could not be such names.
    """

    tenant_id: str
    agent_id: str

    def __post_init__(self) -> None:
        _ = self.tenant, self.workspace

    @property
    def tenant(self) -> str:
        return _as_name("tenant_id", self.tenant_id, TENANT.fullmatch)

    @property
    def workspace(self) -> str:
        return _as_name("agent_id", self.agent_id, NAME.fullmatch)


class Store:
    """The stores of workspaces, with the same settings. Opening them blocks, and migrates them.

    `pool` is a `psycopg_pool.ConnectionPool`, in place of a URL as `database`.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        database: str | None = None,
        blobs: str | os.PathLike[str] | None = None,
        pool: object = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        if pool is not None and database is not None:
            raise BadRequest("give either database or pool, and not both")
        given = {
            "data_dir": data_dir,
            "database": "pool" if pool is not None else database,  # whatever the variables say
            "blobs": blobs and os.fspath(blobs),
        }
        settings = load_settings(given, config=os.fspath(config) if config else None)
        self._quota_bytes = settings.workspace_bytes
        self._stores = with_clear_errors(lambda: Stores(settings, pool))
        # Memory never makes a caller wait, so a thread would only cost time.
        self._threads = None if is_in_memory(settings) else Threads()
        self._release = weakref.finalize(self, self._stores.close)

    async def _perform(self, work: Callable[[Stores], T]) -> T:
        if not self._release.alive:
            raise StoreError("the store is closed")
        if self._threads:
            return await self._threads(work, self._stores)
        return work(self._stores)

    def _create(self, scope: Scope) -> None:
        with contextlib.suppress(Conflict):  # another shell came first
            registry = self._stores.registry
            registry.create(scope.tenant, scope.workspace, PLAIN_TRAITS, self._quota_bytes, None)

    def close(self) -> None:
        """Waits for the commands that have begun."""
        if self._threads:
            self._threads.close()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


def check_pair(store: object, scope: object) -> None:
    for label, given, kind in (("store", store, Store), ("scope", scope, Scope)):
        if not isinstance(given, kind):
            raise BadRequest(f"{label} is {quote(given)}; it must be a sandbin.{kind.__name__}")


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    keep_versions: int  # of each path, a deletion counting as one

    def __post_init__(self) -> None:
        if type(self.keep_versions) is not int:
            raise BadRequest(f"keep_versions is {quote(self.keep_versions)}; it must be a number")
        need_number("keep_versions", self.keep_versions, 1)


async def compact(store: Store, scope: Scope, policy: RetentionPolicy) -> int:
    """Removes old versions that no fork needs, and returns how many."""
    check_pair(store, scope)
    if not isinstance(policy, RetentionPolicy):
        raise BadRequest(f"policy is {quote(policy)}; it must be a sandbin.RetentionPolicy")

    def work(stores: Stores) -> int:
        found = stores.registry.find_or_none(scope.tenant, scope.workspace)
        return retention.compact(stores, found, policy.keep_versions) if found else 0

    return await store._perform(work)
