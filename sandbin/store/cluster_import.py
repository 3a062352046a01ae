"""Copies a single machine's data into a cluster's stores.

Repeating the move does not bring back workspaces or other records that were deleted since.
"""

from collections.abc import Iterator

from sandbin._errors import Conflict, StoreError
from sandbin._settings import Settings
from sandbin.model.lazy_json import decode
from sandbin.store.blobs import IS_BLOB, Blobs, blob_key, copy_blob, is_intact
from sandbin.store.database import Database, Row, Transaction, in_batches, placeholders
from sandbin.store.permalink_format import Permalink, pack
from sandbin.store.permalinks import Permalinks
from sandbin.store.shared import PermalinkTable

_KEYS = {"commits": "number", "versions": "folder, name, number", "commands": "id"}


def _as_stored(permalink: Permalink) -> bytes:
    """Return a permalink in the table's format, dropping its file's checksum and whitespace."""
    fields = decode(permalink.document)
    rest = {n: v for n, v in fields.items() if n not in ("version", "id", "createdAt", "crc32")}
    return pack(fields["id"], int(fields["createdAt"]), {"chunks": []} | rest)


def copy_permalinks(settings: Settings, target: Database) -> tuple[int, int]:
    """Copy the permalinks. Returns how many the target now has, and how many were unreadable."""
    folder, bounds = settings.data_dir / "runs", (settings.permalink_lifetime_ms, 1 << 62)
    files, table = Permalinks(folder, *bounds), PermalinkTable(target, *bounds)
    ids, saved = [path.stem for path in folder.glob("*.json")], 0
    for batch in in_batches(ids, 20):
        found = [(_as_stored(each), "") for each in map(files.load, batch) if each]
        table.save(found)
        saved += len(found)
    return saved, len(ids) - saved


def _rows(source: Database, table: str, workspace: int) -> Iterator[list[Row]]:
    wanted = f"SELECT * FROM {table} WHERE workspace = ? ORDER BY {_KEYS[table]} LIMIT ? OFFSET ?"
    offset, step = 0, 20 if table == "commands" else 50_000
    while rows := source.rows(wanted, workspace, step, offset):
        yield rows
        offset += step


def _add(sql: Transaction, table: str, rows: list[Row]) -> None:
    if rows:
        sql.many(
            f"INSERT INTO {table} VALUES ({placeholders(len(rows[0]))}) ON CONFLICT DO NOTHING",
            rows,
        )


def _is_new(sql: Transaction, item: str) -> bool:
    return bool(sql.rows("INSERT INTO moved VALUES (?) ON CONFLICT DO NOTHING RETURNING 1", item))


def _copy_blobs(source: Database, old: Blobs, new: Blobs, workspace: int, tenant: str) -> None:
    large = f"""SELECT DISTINCT v.sha256, v.size FROM versions v
        JOIN workspaces w ON w.id = v.workspace WHERE w.id = ? AND {IS_BLOB}"""
    for sha256, size in source.rows(large, workspace):
        key = blob_key(tenant, sha256)
        if not is_intact(new, key, size) and not copy_blob(old, new, key):
            raise StoreError(f"the blob {key} is neither in the data folder nor in `blobs`")


def _copy_workspace(source: Database, sql: Transaction, row: Row) -> None:
    workspace, tenant, name = row[:3]
    if sql.rows("SELECT 1 FROM workspaces WHERE tenant = ? AND name = ?", tenant, name):
        if name.startswith("@"):  # an image, named by its content
            fix = "use `sandbin image rm` and `prune` on one side"
            raise Conflict(f"the database already has an image of {tenant}'s; {fix}", "exists")
        if name.startswith("#"):  # a problem's name, and its content
            fix = "use `sandbin problem rm` on one side"
            raise Conflict(f"the database already has a problem of {tenant}'s; {fix}", "exists")
        raise Conflict(
            f"the database has another workspace {name} of {tenant}; delete one", "exists"
        )
    sql.lock(f"contents {tenant}", shared=True)
    _add(sql, "workspaces", [row])
    sql.rows("UPDATE workspaces SET holder = NULL, lease = NULL WHERE id = ?", workspace)
    for table in _KEYS:
        for rows in _rows(source, table, workspace):
            _add(sql, table, rows)
    for table, key in (("images", "record"), ("image_users", "workspace"), ("problems", "record")):
        _add(sql, table, source.rows(f"SELECT * FROM {table} WHERE {key} = ?", workspace))
    named = "SELECT DISTINCT sha256 FROM versions WHERE workspace = ? AND sha256 IS NOT NULL"
    for batch in in_batches([sha256 for (sha256,) in source.rows(named, workspace)], 200):
        held = f"SELECT * FROM contents WHERE tenant = ? AND sha256 IN ({placeholders(len(batch))})"
        _add(sql, "contents", source.rows(held, tenant, *batch))


def _check_tenants(source: Database, target: Database, moved: set[str]) -> None:
    """Refuse a tenant whose name the target already uses: each would get the other's data."""
    tokens = source.rows("SELECT sha256, tenant FROM tokens")
    known = {tenant for sha256, tenant in tokens if f"tokens {sha256}" in moved}
    theirs = {name for (name,) in target.rows("SELECT name FROM tenants")}
    for name in sorted({tenant for _, tenant in tokens} & theirs - known):
        raise Conflict(f"the database has another tenant {name}; move into a new one", "exists")


def copy_workspaces(source: Database, old: Blobs, target: Database, new: Blobs) -> tuple[int, int]:
    """Copy the workspaces that have not been moved yet, and the tenants and their tokens.

    Either all are copied or none, since forks need their parents. Returns how many workspaces were
    new, and how many had been moved before.
    """
    moved = {item for (item,) in target.rows("SELECT item FROM moved")}
    _check_tenants(source, target, moved)
    every = source.rows("SELECT * FROM workspaces")
    fresh = [row for row in every if f"workspace {row[0]}" not in moved]
    for row in fresh:
        if row[3] and f"workspace {row[3]}" in moved:
            raise Conflict(f"{row[2]} is a fork of one that was moved before; delete it", "failed")
        _copy_blobs(source, old, new, *row[:2])
    with target.transaction() as sql:
        for row in fresh:
            if _is_new(sql, f"workspace {row[0]}"):
                _copy_workspace(source, sql, row)
        _add(sql, "small_blob_tenants", source.rows("SELECT * FROM small_blob_tenants"))
        for table in ("tenants", "tokens"):
            rows = source.rows(f"SELECT * FROM {table}")
            _add(sql, table, [row for row in rows if _is_new(sql, f"{table} {row[0]}")])
    named, new_ones = (
        sum(bool(row[2]) and row[2][0] not in "=+@" for row in rows) for rows in (every, fresh)
    )
    return new_ones, named - new_ones


def copy_agents(source: Database, target: Database) -> tuple[int, int]:
    """Copy agent sessions and connections, and return how many of each were copied.

    Call this after `copy_workspaces`, because the sessions' jobs need their workspaces.
    """
    with target.transaction() as sql:
        sessions = source.rows("SELECT * FROM agent_sessions")
        sessions = [row for row in sessions if _is_new(sql, f"agent {row[0]}")]
        for row in sessions:
            _add(sql, "agent_sessions", [row])
            for table in ("journal", "jobs", "agent_requests"):
                _add(sql, table, source.rows(f"SELECT * FROM {table} WHERE session = ?", row[0]))
        held = source.rows("SELECT * FROM connections")
        held = [row for row in held if _is_new(sql, f"connection {row[0]} {row[1]}")]
        for row in held:
            if sql.rows("SELECT 1 FROM connections WHERE tenant = ? AND name = ?", *row[:2]):
                raise Conflict(
                    f"the database has another connection {row[1]} of {row[0]}", "exists"
                )
        _add(sql, "connections", held)
    return len(sessions), len(held)
