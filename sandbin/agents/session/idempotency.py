"""Idempotency keys. Each lasts as long as the session that it wrote to. Every method blocks."""

from typing import Any, NamedTuple

from sandbin._errors import KeyReused
from sandbin.model.operations import Operation
from sandbin.service.idempotency import fingerprint_of, read_key
from sandbin.store.database import Sql, Transaction


class JournalPosition(NamedTuple):
    """The result of a write: the session and its journal cursor."""

    session: str
    cursor: int


class AgentIdempotencyKey:
    """A request's idempotency key and fingerprint, used to recognize a retry of that request."""

    def __init__(self, tenant: str, key: str, operation: Operation[Any]) -> None:
        self._key = tenant, fingerprint_of(read_key(key))
        self._fingerprint = fingerprint_of([operation.endpoint.name, operation.to_fields()])

    def earlier(self, sql: Sql) -> JournalPosition | None:
        wanted = "SELECT fingerprint, session, event FROM agent_requests"
        rows = sql.rows(f"{wanted} WHERE tenant = ? AND sha256 = ?", *self._key)
        if rows and rows[0][0] != self._fingerprint:
            raise KeyReused
        return JournalPosition(*rows[0][1:]) if rows else None

    def lock(self, sql: Transaction) -> None:
        sql.lock(f"request {' '.join(self._key)}")

    def remember(self, sql: Transaction, written: JournalPosition) -> None:
        row = *self._key, self._fingerprint, *written
        sql.rows("INSERT INTO agent_requests VALUES (?, ?, ?, ?, ?)", *row)
