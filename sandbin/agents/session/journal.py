"""The append-only record of each session. Every method blocks."""

import json
from collections.abc import Iterator

from sandbin._errors import NotFound
from sandbin._units import MIB, quote
from sandbin.agents.session.state import apply, rebuild
from sandbin.model.wire import Json
from sandbin.store.database import Sql, Transaction
from sandbin.workspace.versions.holders import now_ms

MAX_BYTES = 256 * MIB
_PAGE = 1000, MIB  # a page's limits: events, bytes


def missing(session: str) -> NotFound:
    return NotFound(f"there is no session {quote(session)}")


def read_events(sql: Sql, session: str, after: int) -> list[tuple[int, str]]:
    """Return one page of the events that follow cursor `after`, as (cursor, JSON text) pairs."""
    rows = sql.rows(
        """SELECT number, event FROM journal WHERE session = ? AND number > ? AND number <= (
            SELECT max(number) FROM (
                SELECT number, sum(size) OVER (ORDER BY number) - size AS earlier
                FROM journal WHERE session = ? AND number > ? AND number <= ?
            ) AS page WHERE earlier < ?
        ) ORDER BY number""",
        session,
        after,
        session,
        after,
        after + _PAGE[0],
        _PAGE[1],
    )
    return [(number, event) for number, event in rows]


def read_event(sql: Sql, session: str, cursor: int) -> Json:
    rows = sql.rows("SELECT event FROM journal WHERE session = ? AND number = ?", session, cursor)
    if not rows:
        raise missing(session)
    return dict(json.loads(rows[0][0]))


def _every_event(sql: Sql, session: str) -> Iterator[Json]:
    after = 0
    while page := read_events(sql, session, after):
        after = page[-1][0]
        yield from (json.loads(event) for _, event in page)


def state_from(sql: Sql, session: str, stored: str | None) -> Json:
    return dict(json.loads(stored)) if stored else rebuild(_every_event(sql, session))


def read_state(sql: Sql, tenant: str, session: str) -> tuple[Json, int]:
    """Return a session's state and the journal's current cursor."""
    wanted = "SELECT state, events FROM agent_sessions WHERE id = ? AND tenant = ?"
    if not (rows := sql.rows(wanted, session, tenant)):
        raise missing(session)
    return state_from(sql, session, rows[0][0]), rows[0][1]


def last_cursor(sql: Sql, tenant: str, session: str) -> int:
    wanted = "SELECT events FROM agent_sessions WHERE id = ? AND tenant = ?"
    if not (rows := sql.rows(wanted, session, tenant)):
        raise missing(session)
    return int(rows[0][0])


class LockedJournal:
    """A session's journal, locked against other writers until the transaction ends.

    A root session and its descendants share one lock, since a child's result is also written to its
    parent's journal. Take a workspace's lock before this one, never after.
    """

    def __init__(self, sql: Transaction, tenant: str, session: str) -> None:
        self.sql, self.tenant, self.id = sql, tenant, session
        own = "FROM agent_sessions WHERE id = ? AND tenant = ?"
        if rows := sql.rows(f"SELECT root {own}", session, tenant):
            sql.lock(f"agent {rows[0][0]}")
            rows = sql.rows(f"SELECT root, events, bytes {own}", session, tenant)
        if not rows:
            raise missing(session)
        self.root: str = rows[0][0]
        self.cursor: int = rows[0][1]
        self.bytes: int = rows[0][2]
        self._state: Json | None = None

    @classmethod
    def begin(cls, sql: Transaction, tenant: str, root: str, facts: Json) -> "LockedJournal":
        sql.rows(
            "INSERT INTO agent_sessions VALUES (?, ?, ?, 0, 0, 0, NULL)", facts["id"], tenant, root
        )
        (journal := cls(sql, tenant, facts["id"])).add("session_created", **facts)
        dated = "UPDATE agent_sessions SET created_at = ? WHERE id = ?"
        sql.rows(dated, journal.state["createdAt"], journal.id)
        return journal

    @property
    def state(self) -> Json:
        if self._state is None:
            self._state = read_state(self.sql, self.tenant, self.id)[0]
        return self._state

    def transcribe(self, events: list[Json]) -> list[Json]:
        """Append events without updating the session's state. Returns them as stored."""
        at, first = now_ms(), self.cursor + 1
        events = [{"cursor": n, "at": at, **event} for n, event in enumerate(events, first)]
        texts = [json.dumps(event, separators=(",", ":")) for event in events]
        rows = [(self.id, n, len(text), text) for n, text in enumerate(texts, first)]
        self.sql.many("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
        self.cursor += len(events)
        self.bytes += sum(map(len, texts))
        self.sql.rows(
            "UPDATE agent_sessions SET events = ?, bytes = ? WHERE id = ?",
            self.cursor,
            self.bytes,
            self.id,
        )
        return events

    def add(self, name: str, /, **facts: object) -> int:
        """Append one event, apply it to the session's state, and return its cursor."""
        state = self.state
        [event] = self.transcribe([{"type": name, **facts}])
        apply(state, json.loads(json.dumps(event)))
        self.sql.rows(
            "UPDATE agent_sessions SET state = ? WHERE id = ?", json.dumps(state), self.id
        )
        return self.cursor
