"""Opens the database and the blob store that the settings name."""

import os
from pathlib import Path

from sandbin._errors import SettingError, needs_extra
from sandbin._settings import WorkspaceSettings
from sandbin.store.blobs import Blobs, FolderBlobs, MemoryBlobs, make_lasting_folder, sync_folder
from sandbin.store.database import Database


def sqlite_file(settings: WorkspaceSettings) -> Path:
    return settings.data_dir / "workspaces.sqlite3"


def is_in_memory(settings: WorkspaceSettings) -> bool:
    return (settings.database or "").lower() in ("memory", ":memory:")


def is_on_postgres(settings: WorkspaceSettings) -> bool:
    return (settings.database or "").lower().startswith("postgres")


def blob_folder(settings: WorkspaceSettings) -> Path | None:
    if not settings.blobs:
        return None if is_in_memory(settings) else settings.data_dir / "blobs"
    return None if "://" in settings.blobs else Path(os.path.expanduser(settings.blobs)).absolute()


def open_database(settings: WorkspaceSettings, pool: object = None) -> Database:
    database: Database
    scheme, _, rest = (settings.database or "").partition("://")
    if pool is not None:
        with needs_extra("postgres", "PostgreSQL"):
            from sandbin.store.postgres import BorrowedPostgres
        database = BorrowedPostgres(pool)
    elif scheme.lower() in ("postgres", "postgresql"):
        with needs_extra("postgres", "PostgreSQL"):
            from sandbin.store.postgres import OwnPostgres
        database = OwnPostgres(f"postgresql://{rest}")
    else:
        from sandbin.store.sqlite import Sqlite  # some Pythons are built without it

        if is_in_memory(settings):
            database = Sqlite(None)
        elif settings.database:  # not shown, since it may hold a password
            raise SettingError("database must be a postgresql:// URL, or memory, or left out")
        else:
            make_lasting_folder(settings.data_dir)
            database = Sqlite(sqlite_file(settings))
            sync_folder(settings.data_dir)
    try:
        database.migrate()
    except BaseException:
        database.close()
        raise
    return database


def open_blobs(settings: WorkspaceSettings) -> Blobs:
    if folder := blob_folder(settings):
        return FolderBlobs(folder)
    if not settings.blobs:
        return MemoryBlobs()
    if not settings.blobs.lower().startswith("s3://"):
        raise SettingError("blobs must be s3://bucket/prefix, or a folder")
    with needs_extra("s3", "S3"):
        from sandbin.store.s3 import S3Blobs
    return S3Blobs(settings.blobs)
