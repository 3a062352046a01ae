"""Verifies stored data against its hashes. All calls block, and nothing is modified."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sandbin._settings import WorkspaceSettings
from sandbin.store.backends import open_blobs, reading
from sandbin.store.blobs import Blobs, blob_key, is_intact
from sandbin.store.database import Database, in_batches, placeholders
from sandbin.store.keys import KeyFile
from sandbin.store.permalink_format import read
from sandbin.workspace.execution.checkouts import altered_checkouts
from sandbin.workspace.versions.entries import EVERYTHING, quote_path
from sandbin.workspace.versions.workspace_row import COLUMNS, WorkspaceRow, parse_workspace_row

ShowProgress = Callable[[float, str], None]

_RESTORE = "restore a backup"
_PLACES_SHOWN = 3


class Damage(NamedTuple):
    what: str
    remedy: str


def _places(database: Database, tenant: str, sha256: bytes) -> list[str]:
    rows = database.rows(
        """SELECT w.name, v.folder, v.name, v.number FROM versions v
        JOIN workspaces w ON w.id = v.workspace WHERE v.sha256 = ? AND w.tenant = ?
        ORDER BY v.number DESC LIMIT ?""",
        sha256,
        tenant,
        _PLACES_SHOWN,
    )
    return [
        f"{quote_path(folder + name)} in {workspace or 'the parent of a fork'} at commit {number}"
        for workspace, folder, name, number in rows
    ]


def _contents(database: Database, blobs: Blobs, show: ShowProgress) -> Iterator[Damage]:
    named = database.rows(
        """SELECT DISTINCT w.tenant, v.sha256, v.size FROM versions v
        JOIN workspaces w ON w.id = v.workspace WHERE v.sha256 IS NOT NULL"""
    )
    done, total = 0, sum(size + 1 for _, _, size in named)
    for batch in in_batches(named, 100):
        wanted = "SELECT tenant, sha256, data FROM contents WHERE tenant = ? AND sha256 IN "
        inline: dict[tuple[str, bytes], bytes] = {}
        for tenant in {tenant for tenant, _, _ in batch}:
            hashes = [sha256 for owner, sha256, _ in batch if owner == tenant]
            rows = database.rows(f"{wanted}({placeholders(len(hashes))})", tenant, *hashes)
            inline |= {(tenant, sha256): data for _, sha256, data in rows}
        for tenant, sha256, size in batch:
            show(done / total, "files")
            done += size + 1
            if size and (tenant, sha256) not in inline:
                is_whole = is_intact(blobs, blob_key(tenant, sha256), size)
            else:
                is_whole = hashlib.sha256(inline.get((tenant, sha256), b"")).digest() == sha256
            # If no version refers to the content, it was deleted after it was listed.
            if not is_whole and (places := _places(database, tenant, sha256)):
                yield Damage(
                    f"the content of {', and of '.join(places)} is missing or damaged",
                    f"as the tenant {tenant}, write the same {size} bytes (SHA-256 "
                    f"{sha256.hex()}) to any file; or {_RESTORE}",
                )


def _workspace(database: Database, workspace_id: int) -> WorkspaceRow | None:
    wanted = f"SELECT {COLUMNS} FROM workspaces WHERE id = ? AND name IS NOT NULL"
    return next(map(parse_workspace_row, database.rows(wanted, workspace_id)), None)


def _workspaces(database: Database, data_dir: Path, show: ShowProgress) -> Iterator[Damage]:
    ids = database.rows("SELECT id FROM workspaces")
    for done, (workspace_id,) in enumerate(ids):
        show(done / len(ids), "workspaces")
        if not (workspace := _workspace(database, workspace_id)):
            continue
        entries = workspace.tree(database).below(EVERYTHING)
        found = len(entries), sum(entry.size for entry in entries.values())
        if (
            found != (workspace.entries, workspace.bytes)
            and _workspace(database, workspace_id) == workspace
        ):
            recorded = f"{workspace.entries} entries of {workspace.bytes} bytes"
            what = f"{workspace.name} should have {recorded}"
            yield Damage(f"{what}, but has {found[0]} of {found[1]}", _RESTORE)
        for folder, path in altered_checkouts(data_dir, database, workspace):
            yield Damage(
                f"the checkout of {workspace.name} differs from its commit at {quote_path(path)}",
                f"delete {folder}, and look over the commits made since it changed",
            )


def _permalinks(database: Database | None, data_dir: Path, show: ShowProgress) -> Iterator[Damage]:
    paths = list(data_dir.glob("runs/*-*.json"))
    for done, path in enumerate(paths):
        show(done / len(paths), "permalinks")
        # Read twice: a file that is still being written is not damaged, and will have changed.
        with contextlib.suppress(FileNotFoundError):
            if not read(stored := path.read_bytes()) and stored and path.read_bytes() == stored:
                yield Damage(f"the permalink {path} is damaged", f"delete it, or {_RESTORE}")
    if database and database.version > 1:
        with contextlib.closing(database.dump(["permalinks"])) as batches:
            for run_id, _, _, stored, *_ in (row for _, rows in batches for row in rows):
                if not read(stored):
                    yield Damage(f"the permalink of the run {run_id} is damaged", _RESTORE)


def _keys(data_dir: Path) -> Iterator[Damage]:
    keys = KeyFile(path := data_dir / "keys.jsonl")
    keys.load()
    if keys.damaged_lines:
        what = f"{path} has damaged lines: {keys.damaged_lines}"
        yield Damage(what, "delete those lines, and issue their keys again")


def find_damage(settings: WorkspaceSettings, show: ShowProgress) -> Iterator[Damage]:
    with reading(settings) as database:
        if database:
            show(0, "the database")
            for said in database.find_damage():
                yield Damage(f"the database is damaged: {said}", _RESTORE)
            yield from _contents(database, open_blobs(settings, read_only=True), show)
            yield from _workspaces(database, settings.data_dir, show)
        yield from _permalinks(database, settings.data_dir, show)
    yield from _keys(settings.data_dir)
