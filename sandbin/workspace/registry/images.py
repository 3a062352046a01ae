"""Stores images, and their names. Every method blocks.

An image's content is a hidden workspace, called its record. So its layers are deduplicated, pinned,
checked and backed up as any file is. A record lasts while a name or a workspace refers to it.
"""

import contextlib
import functools
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._units import format_bytes, quote
from sandbin.model.images import OPERATOR_NAME, ImageInfo, ImageName
from sandbin.model.wire import Json
from sandbin.store.database import Database, Row, Sql, Transaction
from sandbin.workspace.registry.workspaces import IMAGE_PREFIX, Registry, keep_image
from sandbin.workspace.versions.contents import Contents, Staging, is_named
from sandbin.workspace.versions.entries import LAYERS, TreeEntry
from sandbin.workspace.versions.holders import now_ms
from sandbin.workspace.versions.workspace_row import (
    COLUMNS,
    WorkspaceRow,
    commit,
    find,
    parse_workspace_row,
)

CONFIG = b"/config.json"
STEP_PREFIX = "="  # of the names under which a build's steps are cached
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_REPLACED_STEP_MS = 86_400_000
_MAX_STEPS = 1000  # for a tenant; beyond this, the least recently used go
_STEP_LIFETIME_MS = 14 * 86_400_000
_IS_RECORD = f"substr(w.name, 1, 1) = '{IMAGE_PREFIX}'"
_IS_STEP = f"substr(i.name, 1, 1) = '{STEP_PREFIX}'"
_NAMED = """SELECT i.name, i.created_at, i.shared, i.trusted, w.id, w.tenant, w.settings
    FROM images i JOIN workspaces w ON w.id = i.record"""
_IS_USED = """EXISTS (SELECT 1 FROM images WHERE record = w.id)
    OR EXISTS (SELECT 1 FROM image_users WHERE record = w.id)"""


def layer_path(index: int) -> bytes:
    return b"%b/%03d" % (LAYERS, index)


class StoredLayer(NamedTuple):
    tenant: str
    sha256: bytes
    size: int
    compression: str = ""

    @property
    def entry(self) -> TreeEntry:
        return TreeEntry("file", 0o644, self.size, self.sha256)


class ImageRecord(NamedTuple):
    workspace: int
    tenant: str
    facts: Json  # id, layers, env, user, workingDir and owner

    @property
    def layers(self) -> list[StoredLayer]:
        listed = self.facts["layers"]
        return [StoredLayer(self.tenant, bytes.fromhex(sha256), *rest) for sha256, *rest in listed]

    @property
    def env(self) -> dict[str, str]:
        return {"PATH": DEFAULT_PATH, **self.facts["env"]}


class NamedImage(NamedTuple):
    name: str
    created_at: int
    is_shared: bool
    is_trusted: bool
    record: ImageRecord

    def info(self) -> ImageInfo:
        facts, layers = self.record.facts, self.record.layers
        return ImageInfo(
            name=self.name,
            id=facts["id"],
            bytes=sum(layer.size for layer in layers),
            layers=[f"sha256:{layer.sha256.hex()}" for layer in layers],
            env=self.record.env,
            user=facts["user"] or "root",
            working_dir=facts["workingDir"] or "/",
            created_at=self.created_at,
            shared=self.is_shared,
            trusted=self.is_trusted,
        )

    def as_setting(self) -> Json:
        """Returns what a workspace stores, to stay on this image whatever becomes of the name."""
        return {"name": self.name, "record": self.record.workspace, "id": self.record.facts["id"]}


def _named(row: Row) -> NamedImage:
    record = ImageRecord(row[4], row[5], json.loads(row[6]))
    return NamedImage(row[0], row[1], bool(row[2]), bool(row[3]), record)


def no_such_image(name: str) -> NotFound:
    fix = f"see `sandbin image list` for the names, or get it with `sandbin image pull {name}`"
    return NotFound(f"there is no image {quote(name)}; {fix}")


class Images:
    def __init__(
        self, database: Database, contents: Contents, registry: Registry, folder: Path
    ) -> None:
        self._database = database
        self._contents = contents
        self._registry = registry
        self._folder = folder

    def find(self, wanted: ImageName) -> NamedImage:
        rows = self._database.rows(
            f"""{_NAMED} WHERE i.name = ? AND (i.tenant = ? OR (i.tenant = ? AND i.shared = 1))
            ORDER BY i.shared""",
            wanted.name,
            wanted.tenant,
            OPERATOR_NAME,
        )
        if not rows:
            raise no_such_image(wanted.name)
        return _named(rows[0])

    def all(self, tenant: str) -> list[NamedImage]:
        rows = self._database.rows(
            f"""{_NAMED} WHERE (i.tenant = ? OR i.shared = 1) AND NOT {_IS_STEP}
            ORDER BY i.shared DESC""",
            tenant,
        )
        return sorted({row[0]: _named(row) for row in rows}.values())  # its own hide the shared

    def _row(self, record: int) -> WorkspaceRow:
        wanted = f"SELECT {COLUMNS} FROM workspaces WHERE id = ? AND name IS NOT NULL"
        if not (rows := self._database.rows(wanted, record)):
            raise NotFound("the image has been removed")
        return parse_workspace_row(rows[0])

    def layers_of(
        self, workspace: WorkspaceRow, at: int | None = None
    ) -> tuple[ImageRecord, list[StoredLayer]]:
        """Return a workspace's image, and its own layers above that."""
        row = self._row(workspace.settings["image"]["record"])
        own = workspace.tree(self._database, at).below(LAYERS).values()
        layers = [StoredLayer(workspace.tenant, entry.sha256 or b"", entry.size) for entry in own]
        return ImageRecord(row.id, row.tenant, row.settings), layers

    def config(self, record: ImageRecord) -> bytes:
        entry = self._row(record.workspace).tree(self._database).entry(CONFIG)
        assert entry
        return self._contents.read(record.tenant, CONFIG, entry)

    def read(self, layer: StoredLayer) -> Iterator[bytes]:
        return self._contents.pieces(
            layer.tenant, b"%b/%b" % (LAYERS, layer.sha256.hex().encode()), layer.entry
        )

    def has_layer(self, layer: StoredLayer) -> bool:
        return bool(
            self._database.rows(
                """SELECT 1 FROM versions v CROSS JOIN workspaces w WHERE v.sha256 = ?
                AND v.size = ? AND w.id = v.workspace AND w.tenant = ? LIMIT 1""",
                layer.sha256,
                layer.size,
                layer.tenant,
            )
        )

    def add(
        self,
        name: ImageName,
        facts: Json,
        entries: Mapping[bytes, TreeEntry],
        staging: Staging,
        most: tuple[int, int] | None,
    ) -> NamedImage:
        """Store a record whose contents are staged, and name it, in one transaction.

        `most` is the number of images that the tenant may have, and their total size.
        """
        # A record is named by its content. A step has no configuration, so that is its layers.
        of_layers = hashlib.sha256(json.dumps(facts["layers"]).encode()).hexdigest()
        tenant, hidden = name.tenant, IMAGE_PREFIX + facts.get("id", STEP_PREFIX + of_layers)

        def fill(sql: Transaction) -> None:
            staging.settle(sql)
            record = commit(sql, find(sql, tenant, hidden), entries, "image")
            self._set_name(sql, name, record.id, most)

        while True:
            try:
                self._registry.create(tenant, hidden, facts, 1 << 50, None, also=fill)
                break
            except Conflict as conflict:
                if conflict.reason != "exists":
                    raise
            with contextlib.suppress(NotFound), self._database.transaction() as sql:
                sql.lock(f"names {tenant}")
                self._set_name(sql, name, find(sql, tenant, hidden).id, most)
                break
        staging.discard()
        return self.find(name)

    def _set_name(
        self, sql: Transaction, name: ImageName, record: int, most: tuple[int, int] | None
    ) -> None:
        keep_image(sql, record)
        if name.name.startswith(STEP_PREFIX):  # another build may be standing on the old layers
            sql.rows(
                """INSERT INTO images SELECT tenant, name || ':' || record, record, ?, 0, 0
                FROM images WHERE tenant = ? AND name = ? AND record <> ? ON CONFLICT DO NOTHING""",
                now_ms() - _STEP_LIFETIME_MS + _REPLACED_STEP_MS,
                *name,
                record,
            )
        sql.rows(  # the operator vouched for the old content, and not for the name
            """INSERT INTO images VALUES (?, ?, ?, ?, 0, 0) ON CONFLICT (tenant, name) DO UPDATE SET
            trusted = CASE WHEN images.record = excluded.record THEN images.trusted ELSE 0 END,
            record = excluded.record, created_at = excluded.created_at""",
            *name,
            record,
            now_ms(),
        )
        if most:
            _check_room(sql, name.tenant, *most)

    def find_step(self, tenant: str, key: str) -> ImageRecord | None:
        name = ImageName(tenant, STEP_PREFIX + key)
        with contextlib.suppress(NotFound):
            record = self.find(name).record
            with self._database.transaction() as sql:
                used = "UPDATE images SET created_at = ? WHERE tenant = ? AND name = ?"
                sql.rows(used, now_ms(), *name)
            return record
        return None

    def mark(self, name: str, *, shared: bool | None, trusted: bool | None) -> NamedImage:
        """Change how one of the operator's images is offered. None leaves a mark as it is."""
        with self._database.transaction() as sql:
            for column, value in (("shared", shared), ("trusted", trusted)):
                if value is not None:
                    change = f"UPDATE images SET {column} = ? WHERE tenant = ? AND name = ?"
                    sql.rows(change, int(value), OPERATOR_NAME, name)
        return self.find(ImageName(OPERATOR_NAME, name))

    def remove(self, name: ImageName) -> None:
        with self._database.transaction() as sql:
            if sql.rows("DELETE FROM images WHERE tenant = ? AND name = ? RETURNING 1", *name):
                return
        self.find(name)
        raise Conflict(f"{name.name} is the operator's, who alone may remove it", "failed")

    def prune(self, tenant: str, *, everything: bool) -> int:
        """Forget cached steps, either all or only the old ones, and return how many."""
        with self._database.transaction() as sql:
            steps = f"SELECT name, created_at FROM images i WHERE tenant = ? AND {_IS_STEP}"
            old = [
                (tenant, name)
                for n, (name, at) in enumerate(sql.rows(f"{steps} ORDER BY 2 DESC", tenant))
                if everything or n >= _MAX_STEPS or at < now_ms() - _STEP_LIFETIME_MS
            ]
            sql.many("DELETE FROM images WHERE tenant = ? AND name = ?", old)
        return len(old)

    def sweep(self) -> None:
        """Erase the records that nothing refers to, and this machine's copies of erased layers."""

        def is_used(sql: Transaction, record: WorkspaceRow) -> object:
            return sql.rows(f"SELECT 1 FROM workspaces w WHERE id = ? AND ({_IS_USED})", record.id)

        unused = f"SELECT {COLUMNS} FROM workspaces w WHERE {_IS_RECORD} AND NOT ({_IS_USED})"
        for row in self._database.rows(unused):
            with contextlib.suppress(NotFound):  # another process got there first
                self._registry.delete(parse_workspace_row(row), unless=is_used)
        if sys.platform == "linux":
            from sandbin.engine.images.cache import erase_layers

            erase_layers(self._folder, functools.partial(is_named, self._database))

    def create_workspace(
        self, tenant: str, name: str, settings: Json, quota_bytes: int, most: int | None
    ) -> WorkspaceRow:
        """Create a workspace that is no fork. It starts with what its image has in /work."""
        create = functools.partial(self._registry.create, tenant, name, settings, quota_bytes, most)
        record = self._row(settings["image"]["record"]) if "image" in settings else None
        if not record or not (entries := record.tree(self._database).below(b"")):
            return create()

        def fill(sql: Transaction) -> None:
            staging.settle(sql)
            commit(sql, find(sql, tenant, name), entries, "image")

        with Staging(self._contents, tenant) as staging:
            for path, entry in entries.items():
                staging.add_from(record.tenant, path, entry)
            create(also=fill)
        return self._registry.find(tenant, name)


def _check_room(sql: Sql, tenant: str, most_images: int, most_bytes: int) -> None:
    names = f"SELECT count(*) FROM images i WHERE tenant = ? AND NOT {_IS_STEP}"
    if sql.rows(names, tenant)[0][0] > most_images:
        raise Conflict(f"this tenant has all the {most_images} images that it may have", "quota")
    [(size,)] = sql.rows(
        f"""SELECT coalesce(sum(size), 0) FROM (
            SELECT DISTINCT v.sha256, v.size FROM workspaces w JOIN versions v ON v.workspace = w.id
            WHERE w.tenant = ? AND {_IS_RECORD} AND ({_IS_USED})
        ) AS distinct_contents""",
        tenant,
    )
    if size > most_bytes:
        most = format_bytes(most_bytes)
        raise Conflict(f"this tenant's images may store {most}; remove one, or prune", "quota")
