"""The shell's storage, the scopes that divide it, and the removal of old versions."""

import asyncio
import contextlib
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from sandbin._errors import BadRequest, Conflict, StoreError
from sandbin._settings import load_settings
from sandbin._units import quote
from sandbin.model.values import NAME, check_text, need_number
from sandbin.store.async_pool import AsyncPool, adapt
from sandbin.store.backends import is_in_memory, is_on_postgres
from sandbin.workspace.editing import retention
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.workspaces import DEFAULT_OPTIONS
from sandbin.workspace.requests import TENANT
from sandbin.workspace.threads import Threads, with_clear_errors

T = TypeVar("T")
_HASHED = "x--"


def _as_name(label: str, given: object, is_name: Callable[[str], object]) -> str:
    """Turn an id into a valid name, by hashing if needed. Different ids get different names."""
    if not (text := check_text(label, given)):
        raise BadRequest(f"{label} is empty")
    if is_name(text) and not text.startswith(_HASHED):
        return text
    return _HASHED + hashlib.sha256(text.encode()).hexdigest()[:48]


@dataclass(frozen=True, slots=True)
class Scope:
    """Selects one agent's files: a workspace of a tenant. A shell cannot leave its scope.

    Raises:
        BadRequest: An id is empty, or is not text.
    """

    tenant_id: str
    """Your id for the tenant. The operator's tenant is "default"."""
    agent_id: str
    """Your id for the agent."""

    def __post_init__(self) -> None:
        _ = self.tenant, self.workspace

    @property
    def tenant(self) -> str:
        """The tenant's name: `tenant_id`, or its hash if that is not a valid name."""
        return _as_name("tenant_id", self.tenant_id, TENANT.fullmatch)

    @property
    def workspace(self) -> str:
        """The workspace's name: `agent_id`, or its hash if that is not a valid name."""
        return _as_name("agent_id", self.agent_id, NAME.fullmatch)


class Store:
    """The database and blob store that hold shells' files. `Workspaces` uses the same ones.

    Create one for the process. Creating it blocks, and migrates the database's schema. With an
    async `pool`, that waits for `async with` or the first use, which must be on the pool's loop.

    Args:
        data_dir: The folder for the SQLite database and large files.
        database: A `postgresql://` URL, or "memory" for tests, to use instead of SQLite.
        blobs: Where large files are stored: `s3://bucket/prefix` or a folder.
        pool: Your application's PostgreSQL connections, instead of `database`: an `asyncpg.Pool`,
            SQLAlchemy's `AsyncEngine`, a `psycopg_pool.ConnectionPool`, or any object whose
            `async with pool.transaction()` gives a connection with an async `query(sql, params)`.
        schema: The PostgreSQL schema that holds the tables. Defaults to "sandbin".
        s3_client: Your application's boto3 client, for the bucket that `blobs` names.
        inline_threshold_bytes: New files above this size go to the blob store. It is 100 KiB by
            default, and at most 1 MiB. Files that are stored already stay where they are.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.

    Raises:
        BadRequest: Both `database` and `pool` are given, `s3_client` is given with no bucket,
            or `schema` with no PostgreSQL.
        SettingError: A setting is invalid.
        StoreError: The store cannot be opened.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        database: str | None = None,
        blobs: str | os.PathLike[str] | None = None,
        pool: object = None,
        schema: str | None = None,
        s3_client: object = None,
        inline_threshold_bytes: int | str | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        if pool is not None and database is not None:
            raise BadRequest("give either database or pool, and not both")
        given = {
            "data_dir": data_dir,
            "database": "pool" if pool is not None else database,  # overrides SANDBIN_DATABASE
            "blobs": blobs and os.fspath(blobs),
            "schema": schema,
            "inline_threshold_bytes": inline_threshold_bytes,
        }
        settings = load_settings(given, config=os.fspath(config) if config else None)
        if s3_client is not None and not (settings.blobs or "").lower().startswith("s3://"):
            raise BadRequest('s3_client needs a bucket; give blobs="s3://bucket/prefix" too')
        if schema is not None and pool is None and not is_on_postgres(settings):
            raise BadRequest(
                "schema needs PostgreSQL; with SQLite, give each store its own data_dir"
            )
        self._settings = settings
        self._s3_client = s3_client
        self._begin = adapt(pool)
        self._async_pool: AsyncPool | None = None
        self._opening = threading.Lock()
        self._release: weakref.finalize[[], Store] | None = None  # set once the stores are open
        self._is_closed = False
        # An in-memory store never blocks, so threads would only slow it down.
        self._threads = None if is_in_memory(settings) else Threads()
        if not self._begin:
            self._open(pool)

    def _open(self, pool: object) -> None:
        with self._opening:
            if not self._release:
                self._stores = with_clear_errors(
                    lambda: Stores(self._settings, pool, self._s3_client)
                )
                self._release = weakref.finalize(self, self._stores.close)

    async def _perform(self, work: Callable[[Stores], T]) -> T:
        if not self._release and not self._is_closed and self._begin and self._threads:
            self._async_pool = AsyncPool(self._begin, asyncio.get_running_loop())
            await self._threads(self._open, self._async_pool)
        if self._is_closed or not (self._release and self._release.alive):
            raise StoreError("the store is closed")
        if self._threads:
            return await self._threads(work, self._stores)
        return work(self._stores)

    def _create(self, scope: Scope) -> None:
        with contextlib.suppress(Conflict):  # another shell created it first
            registry, quota = self._stores.registry, self._settings.workspace_bytes
            registry.create(scope.tenant, scope.workspace, DEFAULT_OPTIONS, quota, None)

    def close(self) -> None:
        """Wait for the commands in progress, and then close the store. What you lent stays open.

        Raises:
            BadRequest: This would block the event loop of an async `pool`. Use `aclose` there.
        """
        if not self._is_closed and self._async_pool and self._async_pool.would_block_its_loop():
            raise BadRequest("close() would block the pool's event loop; await aclose() instead")
        self._is_closed = True
        if self._threads:
            self._threads.close()
        if self._release:
            self._release()

    async def aclose(self) -> None:
        """Close the store as `close` does, without blocking the event loop."""
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        if self._begin:
            await self._perform(lambda _: None)  # report a wrong setting now
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def check_pair(store: object, scope: object) -> None:
    for label, given, kind in (("store", store, Store), ("scope", scope, Scope)):
        if not isinstance(given, kind):
            raise BadRequest(f"{label} is {quote(given)}; it must be a sandbin.{kind.__name__}")


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    """How much history `compact` keeps."""

    keep_versions: int
    """How many of each path's newest versions to keep, at least 1. A deletion counts as one."""

    def __post_init__(self) -> None:
        if type(self.keep_versions) is not int:
            raise BadRequest(f"keep_versions is {quote(self.keep_versions)}; it must be a number")
        need_number("keep_versions", self.keep_versions, 1)


async def compact(store: Store, scope: Scope, policy: RetentionPolicy) -> int:
    """Remove old versions of a scope's files, except those that a fork needs.

    Commits that lose a version can no longer be read, forked or restored as a whole.

    Args:
        store: Where the files are kept.
        scope: Whose files to compact.
        policy: How many versions to keep.

    Returns:
        The number of versions removed.

    Raises:
        Conflict: A command or a session is running in the workspace.
    """
    check_pair(store, scope)
    if not isinstance(policy, RetentionPolicy):
        raise BadRequest(f"policy is {quote(policy)}; it must be a sandbin.RetentionPolicy")

    def work(stores: Stores) -> int:
        found = stores.registry.find_or_none(scope.tenant, scope.workspace)
        return retention.compact(stores, found, policy.keep_versions) if found else 0

    return await store._perform(work)
