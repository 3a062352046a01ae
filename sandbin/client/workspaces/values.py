"""What is said of workspaces. Times are in milliseconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from sandbin.model.events import CommandResult, OutputEncoding
from sandbin.model.wire import Json, camel_case, command_result_from_json

Policy = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkspaceInfo:
    name: str
    metadata: Json
    policy: Policy
    ports: list[int]
    quota_bytes: int
    bytes: int
    entries: int
    head: int  # the latest commit
    created_at: int
    lease: Json | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    path: str
    kind: Literal["file", "folder", "link"]
    mode: int
    size: int
    sha256: str | None
    modified_at: int | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Commit:
    number: int
    created_at: int
    kind: str
    source: str | None  # the command or session that made it, or the commit that it restored
    changed: int
    bytes: int
    entries: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    path: str
    change: Literal["added", "modified", "deleted"]
    before: Entry | None
    after: Entry | None
    patch: str | None  # for small text files


@dataclass(frozen=True, kw_only=True, slots=True)
class CommandRecord:
    id: str
    command: str
    args: list[str]
    cwd: str
    env_names: list[str]
    output_encoding: OutputEncoding
    policy: Policy
    session: str | None
    created_at: int
    result: CommandResult | None  # None while it runs


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionInfo:
    id: str
    workspace: str
    expires_at: int
    on_expiry: Literal["commit", "discard"]
    policy: Policy
    processes: list[str]


Value = TypeVar("Value", WorkspaceInfo, Entry, Commit, Change, CommandRecord, SessionInfo)


def read(kind: type[Value], shaped: Json) -> Value:
    values = {field.name: shaped[camel_case(field.name)] for field in fields(kind)}
    for side in values.keys() & {"before", "after"}:
        values[side] = values[side] and read(Entry, values[side])
    if values.get("result"):
        values["result"] = command_result_from_json(values["result"])
    return kind(**values)
