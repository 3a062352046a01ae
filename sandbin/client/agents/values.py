"""What is said of agent sessions. Times are in milliseconds since 1970."""

from dataclasses import dataclass, fields
from typing import TypeVar

from sandbin.model.wire import Json, camel_case


@dataclass(frozen=True, kw_only=True, slots=True)
class Turn:
    id: int
    status: str  # queued, running, capturing; then completed, failed, cancelled or interrupted
    message: str | None  # why, if it did not complete
    cursor: int  # of the event that queued it
    terminal: bool
    change_set: str | None
    started_at: int | None
    finished_at: int | None


@dataclass(frozen=True, kw_only=True, slots=True)
class ChangeSet:
    id: str  # the SHA-256 of its patch
    commit: str
    turn: int
    bytes: int
    file_count: int
    additions: int
    deletions: int
    created_at: int


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionSummary:
    id: str
    title: str | None
    status: str  # provisioning, working, idle, merged, closed or failed
    harness: str
    model: str | None
    repository: str
    parent: str | None
    kind: str | None  # of a child
    created_at: int


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionInfo(AgentSessionSummary):
    base: str | None
    base_commit: str | None
    branch: str
    connections: dict[str, str]  # by service
    requires: list[str]
    failure: str | None
    turns: list[Turn]
    change_sets: list[ChangeSet]
    change_set: ChangeSet | None  # of the work tree as it is now
    children: list[Json]
    result: Json | None  # of a child
    approval: Json | None
    delivery: Json | None
    pull_request: Json | None
    merge: Json | None
    gate: Json
    cursor: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    name: str
    service: str
    status: str  # valid, unchecked, invalid or revoked
    message: str | None
    version: int
    versions: list[Json]
    checked_at: int


Value = TypeVar("Value", Turn, ChangeSet, AgentSessionSummary, AgentSessionInfo, Connection)


def read(kind: type[Value], shaped: Json) -> Value:
    values = {field.name: shaped[camel_case(field.name)] for field in fields(kind)}
    if kind is AgentSessionInfo:
        by_id: Json = {each["id"]: read(ChangeSet, each) for each in values["change_sets"]}
        values["turns"] = [read(Turn, turn) for turn in values["turns"]]
        values |= {"change_sets": [*by_id.values()], "change_set": by_id.get(values["change_set"])}
    return kind(**values)
