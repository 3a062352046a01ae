"""Opens the database and the blob store that the settings name."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sandbin._errors import SettingError, StoreError, needs_extra
from sandbin._settings import WorkspaceSettings
from sandbin.store.async_pool import AsyncPool, AsyncPostgres
from sandbin.store.blobs import Blobs, FolderBlobs, MemoryBlobs, make_durable_folder, sync_folder
from sandbin.store.database import Database, check_known
from sandbin.store.schema import STEPS


def sqlite_file(settings: WorkspaceSettings) -> Path:
    return settings.data_dir / "workspaces.sqlite3"


def is_in_memory(settings: WorkspaceSettings) -> bool:
    return (settings.database or "").lower() in ("memory", ":memory:")


def is_on_postgres(settings: WorkspaceSettings) -> bool:
    return (settings.database or "").lower().startswith("postgres")


def _default_blob_folder(settings: WorkspaceSettings) -> Path:
    """Each schema has its own, since a store deletes the blobs that its tables do not name."""
    is_usual = not settings.database or settings.schema == "sandbin"
    return settings.data_dir / ("blobs" if is_usual else f"blobs-{settings.schema}")


def blob_folder(settings: WorkspaceSettings) -> Path | None:
    if not settings.blobs:
        return None if is_in_memory(settings) else _default_blob_folder(settings)
    return None if "://" in settings.blobs else Path(os.path.expanduser(settings.blobs)).absolute()


def connect(
    settings: WorkspaceSettings, pool: object = None, *, read_only: bool = False
) -> Database:
    """Connect to the database without migrating its schema."""
    database: Database
    scheme, _, rest = (settings.database or "").partition("://")
    if isinstance(pool, AsyncPool):
        database = AsyncPostgres(pool, settings.schema)
    elif pool is not None:
        with needs_extra("postgres", "PostgreSQL"):
            from sandbin.store.postgres import BorrowedPostgres
        database = BorrowedPostgres(pool, settings.schema)
    elif scheme.lower() in ("postgres", "postgresql"):
        with needs_extra("postgres", "PostgreSQL"):
            from sandbin.store.postgres import OwnPostgres
        database = OwnPostgres(f"postgresql://{rest}", settings.schema)
    else:
        from sandbin.store.sqlite import Sqlite  # some Pythons are built without sqlite3

        if is_in_memory(settings):
            database = Sqlite(None)
        elif settings.database:  # the error omits the value, which may hold a password
            raise SettingError("database must be a postgresql:// URL, or memory, or left out")
        elif read_only:
            database = Sqlite(sqlite_file(settings), read_only=True)
        else:
            make_durable_folder(settings.data_dir)
            database = Sqlite(sqlite_file(settings))
            sync_folder(settings.data_dir)
    return database


@contextlib.contextmanager
def reading(settings: WorkspaceSettings) -> Iterator[Database | None]:
    """Open the database for reading only. Yields None if there is no database yet."""
    if is_in_memory(settings):
        raise SettingError("database is memory, which only its own process can see")
    if not settings.database and not settings.data_dir.is_dir():
        raise SettingError(f"data_dir is {settings.data_dir}, which is no folder")
    with contextlib.ExitStack() as stack:
        if settings.database or sqlite_file(settings).exists():
            database = stack.enter_context(contextlib.closing(connect(settings, read_only=True)))
            check_known(database.version, STEPS)
            if database.version:
                yield database
                return
        if any(_default_blob_folder(settings).glob("*/*")):
            raise StoreError(
                f"{settings.data_dir} has large files, but the database is missing or empty; "
                "give the right --database, or restore a backup"
            )
        if not any(any(settings.data_dir.glob(name)) for name in ("keys.jsonl", "runs/*.json")):
            raise SettingError(f"sandbin has stored nothing in {settings.data_dir} or its database")
        yield None


def open_database(settings: WorkspaceSettings, pool: object = None) -> Database:
    database = connect(settings, pool)
    try:
        database.migrate()
    except BaseException:
        database.close()
        raise
    return database


def open_blobs(
    settings: WorkspaceSettings, s3_client: object = None, *, read_only: bool = False
) -> Blobs:
    if folder := blob_folder(settings):
        return FolderBlobs(folder, read_only=read_only)
    if not settings.blobs:
        return MemoryBlobs()
    if not settings.blobs.lower().startswith("s3://"):
        raise SettingError("blobs must be s3://bucket/prefix, or a folder")
    with needs_extra("s3", "S3"):
        from sandbin.store.s3 import S3Blobs
    return S3Blobs(settings.blobs, s3_client)
