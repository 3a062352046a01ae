"""Backs up all stored data to a folder while sandbin runs, and restores it. All calls block.

A backup is a data folder with an SQLite database, whichever stores it was taken from. Its manifest
is written last.
"""

import contextlib
import filecmp
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from sandbin._errors import Conflict, SettingError, StoreError
from sandbin._settings import WorkspaceSettings
from sandbin.store.backends import connect, is_in_memory, open_blobs, reading, sqlite_file
from sandbin.store.blobs import (
    IS_BLOB,
    Blobs,
    blob_key,
    copy_blob,
    is_intact,
    make_durable_folder,
    sync_folder,
)
from sandbin.store.database import Database, placeholders
from sandbin.store.schema import STEPS
from sandbin.store.sqlite import Sqlite

Show = Callable[[float, str], None]

_VERSION = 1
_MANIFEST = "backup.json"
_KEYS = "*.key"
_FILES = ("keys.jsonl", "runs/*.json")
_ATTEMPTS = 20


def _tables(version: int) -> list[str]:
    """Return the tables to copy.

    `holders`, the list of live processes, is left out so that every lease and pin in the copy has
    expired.
    """
    names = re.findall(r"CREATE TABLE (\w+)", "".join(STEPS[:version]))
    return [name for name in names if name != "holders"]


def _copy_rows(source: Database, target: Database, show: Show) -> set[str]:
    """Copy all rows, and return the keys of the inline contents that are damaged."""
    tables, damaged = _tables(source.version), set()
    with target.transaction() as sql, contextlib.closing(source.dump(tables)) as batches:
        for table, rows in batches:
            show(tables.index(table) / len(tables), table)
            sql.many(f"INSERT INTO {table} VALUES ({placeholders(len(rows[0]))})", rows)
            for tenant, sha256, data in rows if table == "contents" else ():
                if hashlib.sha256(data).digest() != sha256:
                    damaged.add(blob_key(tenant, sha256))
    return damaged


def _named_blobs(database: Database) -> dict[str, int]:
    rows = database.rows(
        f"""SELECT DISTINCT w.tenant, v.sha256, v.size FROM versions v
        JOIN workspaces w ON w.id = v.workspace WHERE {IS_BLOB}"""
    )
    return {blob_key(tenant, sha256): size for tenant, sha256, size in rows}


def _copy_blobs(named: dict[str, int], source: Blobs, target: Blobs, show: Show) -> set[str]:
    """Copy the blobs, and return the keys of those that are missing or damaged."""
    failed, done, total = set(), 0, sum(named.values())
    for key, size in named.items():
        show(done / total, "large files")
        if not is_intact(target, key, size) and not copy_blob(source, target, key):
            failed.add(key)
        done += size
    return failed


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)]


def _copy_files(source: Path, target: Path, names: Sequence[Path], show: Show) -> None:
    for done, name in enumerate(names):
        show(done / len(names), "permalinks and keys")
        make_durable_folder((target / name).parent)
        draft = (target / name).with_suffix(".part")
        with contextlib.suppress(FileNotFoundError):  # it expired after it was listed
            shutil.copy2(source / name, draft)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(target / name)
    for folder in {(target / name).parent for name in names}:
        sync_folder(folder)


def _snapshot(source: Database, blobs: Blobs, copy: WorkspaceSettings, show: Show) -> set[str]:
    """Copy the database and its blobs, and return the keys of missing or damaged contents.

    A blob may be erased after its row is copied but before the blob is. The rows are then copied
    again.
    """
    kept, copied = open_blobs(copy), set[str]()
    for _ in range(_ATTEMPTS):
        sqlite_file(copy).unlink(missing_ok=True)
        with contextlib.closing(Sqlite(sqlite_file(copy))) as target:
            target.migrate(STEPS[: source.version])
            damaged = _copy_rows(source, target, show)
            named = _named_blobs(target)
            target.make_one_file()
        failed = _copy_blobs({key: named[key] for key in named.keys() - copied}, blobs, kept, show)
        copied |= named.keys() - failed
        if not failed or failed <= _named_blobs(source).keys():
            # Try these once more: a blob may have been erased and then stored again.
            failed = _copy_blobs({key: named[key] for key in failed}, blobs, kept, show)
            for key in copied - named.keys():
                kept.delete(key)
            return failed | damaged
    raise Conflict("large files kept being erased as they were copied; try again", "busy")


def back_up(settings: WorkspaceSettings, folder: Path, show: Show, *, with_key: bool) -> set[str]:
    """Write a backup to `folder`, and return the keys of missing or damaged contents."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Conflict(f"{folder} is there already; name a new or an empty folder", "exists")
    lacking: set[str] = set()
    with reading(settings) as source:
        try:
            make_durable_folder(folder)
        except OSError as error:
            raise SettingError(f"cannot make {folder}: {error.strerror}") from None
        if source:
            blobs = open_blobs(settings, read_only=True)
            lacking = _snapshot(source, blobs, WorkspaceSettings(data_dir=folder), show)
    # Copy files after the database, since a key file may only just have been made for its secrets.
    names = _files(settings.data_dir, [*_FILES, *[_KEYS] * with_key])
    _copy_files(settings.data_dir, folder, names, show)
    manifest = {"version": _VERSION, "createdAt": time.time_ns() // 1_000_000}
    with (folder / _MANIFEST).open("w") as file:
        json.dump(
            manifest | {"hasDatabase": bool(source), "files": len(_files(folder, _FILES))}, file
        )
        file.flush()
        os.fsync(file.fileno())
    sync_folder(folder)
    return lacking


def summarize(settings: WorkspaceSettings) -> str:
    """Return counts of what is stored, so that an operator can check it is the right store."""
    counts = {"permalinks": len(_files(settings.data_dir, ["runs/*.json"]))}
    with reading(settings) as database:
        if database:
            hidden = "'=', '+', '@', '#'"
            named = f"SELECT count(*) FROM workspaces WHERE substr(name, 1, 1) NOT IN ({hidden})"
            counts["workspaces"] = database.rows(named)[0][0]
            if "images" in _tables(database.version):
                named = "SELECT count(*) FROM images WHERE substr(name, 1, 1) != '='"
                if count := database.rows(named)[0][0]:
                    counts["images"] = count
            if "problems" in _tables(database.version):
                named = "SELECT count(*) FROM (SELECT DISTINCT tenant, name FROM problems) AS names"
                if count := database.rows(named)[0][0]:
                    counts["problems"] = count
            for table in {"commits", "permalinks", "agent_sessions"} & {*_tables(database.version)}:
                [(count,)] = database.rows(f"SELECT count(*) FROM {table}")
                counts[table] = counts.get(table, 0) + count
    return ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in sorted(counts.items()))


def _check_whole(copy: WorkspaceSettings) -> None:
    try:
        manifest = json.loads((copy.data_dir / _MANIFEST).read_bytes())
        version, has_database, count = (
            manifest[key] for key in ("version", "hasDatabase", "files")
        )
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise StoreError(f"{copy.data_dir} is no backup, or one that was never finished") from None
    if version != _VERSION:
        raise StoreError(f"{copy.data_dir} is a backup of version {version}; upgrade sandbin")
    if has_database and not (sqlite_file(copy).exists() and sqlite_file(copy).stat().st_size):
        raise StoreError(f"the backup has lost {sqlite_file(copy)}")
    if (found := len(_files(copy.data_dir, _FILES))) < count:
        raise StoreError(
            f"the backup has {found} of its {count} files of permalinks and keys; to restore the "
            f"rest, set `files` in its {_MANIFEST} to {found}"
        )


def _check_empty(target: Database, version: int) -> None:
    tables = _tables(target.version)
    if any(target.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
        raise Conflict("the database is not empty; restore into a new one", "exists")
    if target.version > version:
        raise Conflict("the database is newer than the backup; restore into a new one", "exists")


def restore(folder: Path, settings: WorkspaceSettings, show: Show) -> set[str]:
    """Restore a backup without overwriting anything.

    The rows are written last and in one transaction, so an interrupted restore can be repeated.
    Returns the keys of the contents that are missing or damaged in the backup.
    """
    _check_whole(copy := WorkspaceSettings(data_dir=folder))
    if is_in_memory(settings):
        raise SettingError("database is memory, which would keep nothing of it")
    names = _files(folder, [*_FILES, _KEYS])
    for name in names:
        if (there := settings.data_dir / name).exists() and not filecmp.cmp(folder / name, there):
            raise Conflict(f"{there} is there already; restore into a new data folder", "exists")
    with reading(copy) as source, contextlib.ExitStack() as stack:
        if not source:
            _copy_files(folder, settings.data_dir, names, show)
            return set()
        if damage := source.find_damage():
            raise StoreError(f"the backup's database is damaged: {damage[0]}")
        target = stack.enter_context(contextlib.closing(connect(settings)))
        _check_empty(target, source.version)
        _copy_files(folder, settings.data_dir, names, show)
        blobs = open_blobs(copy, read_only=True), open_blobs(settings)
        lacking = _copy_blobs(_named_blobs(source), *blobs, show)
        target.migrate(STEPS[: source.version])
        lacking |= _copy_rows(source, target, show)
        target.migrate()
    return lacking
