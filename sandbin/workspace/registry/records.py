"""Stored command records: the request, the policy that it ran under, and the result."""

import json
import zlib

from sandbin._errors import NotFound
from sandbin._units import KIB, MIB, quote
from sandbin.model.events import CommandResult
from sandbin.model.lazy_json import encode_lazily
from sandbin.model.schema import from_json, to_json
from sandbin.model.wire import Json, result_to_json
from sandbin.model.workspaces import CommandRecord
from sandbin.store.database import Database, Row, Sql, Transaction
from sandbin.workspace.versions.holders import Holder
from sandbin.workspace.versions.workspace_row import WorkspaceRow

# A record's `position` is a running total of bytes, as in an append-only file, so one DELETE
# removes all the records that are too far back.
_KEPT_BYTES = 256 * MIB
_LEAST_BYTES = 64 * KIB
_LISTED_BYTES = 16 * MIB
_LOST = "The process that ran the command ended first; nothing of it was committed."


def _pack(streams: Json) -> bytes:
    """Encode output as JSON, compressed if it is long: escaping can make it six times larger."""
    if isinstance(encoded := encode_lazily(streams), bytes):
        return encoded
    packer = zlib.compressobj(1)
    return b"".join([*map(packer.compress, encoded.pieces()), packer.flush()])


def _unpack(output: bytes | None) -> Json:
    is_deflated = output and not output.startswith(b"{")
    streams: Json = json.loads(zlib.decompress(output or b"") if is_deflated else output or b"{}")
    return streams


def _request_json(record: CommandRecord, fingerprint: str | None) -> str:
    request = {key: it for key, it in to_json(record).items() if key not in ("status", "result")}
    return json.dumps(request | ({"fingerprint": fingerprint} if fingerprint else {}))


class Records:
    def __init__(self, database: Database, holder: Holder) -> None:
        self._database = database
        self._holder = holder

    def _end(self, sql: Sql, workspace: WorkspaceRow) -> int:
        rows = sql.rows("SELECT max(position) FROM commands WHERE workspace = ?", workspace.id)
        return int(rows[0][0] or 0)

    def begin(
        self,
        sql: Transaction,
        workspace: WorkspaceRow,
        record: CommandRecord,
        fingerprint: str | None,
    ) -> None:
        text = _request_json(record, fingerprint)
        position = self._end(sql, workspace) + max(_LEAST_BYTES, len(text))
        insert = "INSERT INTO commands VALUES (?, ?, ?, ?, ?, NULL, NULL)"
        sql.rows(insert, workspace.id, record.id, position, self._holder.id, text)
        self._holder.announce(sql)

    def amend(
        self, workspace: WorkspaceRow, record: CommandRecord, fingerprint: str | None
    ) -> None:
        with self._database.transaction() as sql:
            update = "UPDATE commands SET request = ? WHERE workspace = ? AND id = ?"
            sql.rows(update, _request_json(record, fingerprint), workspace.id, record.id)

    def finish(self, sql: Transaction, workspace: WorkspaceRow, result: CommandResult) -> None:
        streams = {"stdout": result.stdout, "stderr": result.stderr}
        output = _pack(streams)
        end = self._end(sql, workspace) + len(output) + 1
        sql.rows(
            """UPDATE commands SET position = ?, summary = ?, output = ?
            WHERE workspace = ? AND id = ?""",
            end,
            json.dumps(result_to_json(result) | dict.fromkeys(streams, "")),
            output,
            workspace.id,
            result.id,
        )
        sql.rows(
            """DELETE FROM commands WHERE workspace = ? AND position < ?
            AND (summary IS NOT NULL OR holder NOT IN (SELECT id FROM holders))""",
            workspace.id,
            end - _KEPT_BYTES,
        )

    def _parse(self, row: Row) -> CommandRecord:
        holder, request, summary, output = row
        record: Json = json.loads(request) | {"status": "finished"}
        if summary:
            record["result"] = json.loads(summary) | _unpack(output)
        elif self._holder.is_alive(self._database, holder):
            record |= {"status": "running", "result": None}
        else:
            record["result"] = CommandResult(
                id=record["id"], verdict="killed", reason="worker_lost", message=_LOST
            )
        return from_json(CommandRecord, record)

    def find(self, workspace: WorkspaceRow, command_id: str) -> CommandRecord:
        rows = self._database.rows(
            "SELECT holder, request, summary, output FROM commands WHERE workspace = ? AND id = ?",
            workspace.id,
            command_id,
        )
        if not rows:
            raise NotFound(f"{workspace.name} has no command {quote(command_id)}")
        return self._parse(rows[0])

    def fingerprint(self, workspace: WorkspaceRow, command_id: str) -> str | None:
        wanted = "SELECT request FROM commands WHERE workspace = ? AND id = ?"
        rows = self._database.rows(wanted, workspace.id, command_id)
        return json.loads(rows[0][0]).get("fingerprint") if rows else None

    def holder_of(self, workspace: WorkspaceRow, command_id: str) -> str | None:
        wanted = "SELECT holder FROM commands WHERE workspace = ? AND id = ?"
        rows = self._database.rows(wanted, workspace.id, command_id)
        return str(rows[0][0]) if rows else None

    def latest(self, workspace: WorkspaceRow, limit: int) -> list[CommandRecord]:
        """Return the most recent records, without their output."""
        rows = self._database.rows(
            """SELECT holder, request, summary, NULL FROM (
                SELECT *, sum(length(request) + length(coalesce(summary, '')))
                OVER (ORDER BY position DESC) AS so_far FROM (
                    SELECT holder, request, summary, position FROM commands WHERE workspace = ?
                    ORDER BY position DESC LIMIT ?
                ) AS latest
            ) AS counted WHERE so_far <= ? ORDER BY position DESC""",
            workspace.id,
            limit,
            _LISTED_BYTES,
        )
        return [self._parse(row) for row in rows]
