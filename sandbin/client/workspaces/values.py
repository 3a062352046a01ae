"""The data that workspace operations return. Times are in milliseconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from sandbin.model.events import CommandResult, OutputEncoding
from sandbin.model.wire import Json, camel_case, command_result_from_json

Policy = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkspaceInfo:
    """A workspace's settings and current state."""

    name: str
    """The workspace's name."""
    metadata: Json
    """Your own JSON data, stored with the workspace."""
    policy: Policy
    """What its commands may reach on the network."""
    ports: list[int]
    """The ports that `Session.url` may expose."""
    quota_bytes: int
    """The most that its files may total."""
    bytes: int
    """The total size of its files in the latest commit."""
    entries: int
    """The number of files, folders and links in the latest commit."""
    head: int
    """The number of the latest commit."""
    created_at: int
    """When it was created, in milliseconds since 1970."""
    lease: Json | None
    """The command or session that holds the workspace, or None if it is free."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """A file, folder or link in a workspace."""

    path: str
    """Its path from the workspace's root."""
    kind: Literal["file", "folder", "link"]
    """Whether it is a file, a folder or a symbolic link."""
    mode: int
    """Its permission bits."""
    size: int
    """Its size in bytes."""
    sha256: str | None
    """The content's hash in hex, or None if there is no content."""
    modified_at: int | None
    """When it was modified, in milliseconds since 1970. None for a folder."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Commit:
    """One step in a workspace's history."""

    number: int
    """The commit's number. Later commits have higher numbers."""
    created_at: int
    """When it was made, in milliseconds since 1970."""
    kind: str
    """What made it, such as `command`, `session`, `restore` or `fork`."""
    source: str | None
    """The command or session that made it, or the commit that it restored."""
    changed: int
    """How many paths it changed."""
    bytes: int
    """The total size of the workspace's files after it."""
    entries: int
    """The number of files, folders and links after it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """How one path differs between two commits."""

    path: str
    """The path from the workspace's root."""
    change: Literal["added", "modified", "deleted"]
    """What happened to it."""
    before: Entry | None
    """The entry in the old commit, or None if it was added."""
    after: Entry | None
    """The entry in the new commit, or None if it was deleted."""
    patch: str | None
    """A unified diff for a text file of up to 100 KiB, and otherwise None."""


@dataclass(frozen=True, kw_only=True, slots=True)
class CommandRecord:
    """The stored record of a command."""

    id: str
    """The command's id."""
    command: str
    """The program that was run."""
    args: list[str]
    """Its arguments."""
    cwd: str
    """Its working folder."""
    env_names: list[str]
    """The names of the variables that it was given. Their values are not stored."""
    output_encoding: OutputEncoding
    """How the result's output is encoded."""
    policy: Policy
    """The network policy that it ran under."""
    session: str | None
    """The id of the session that it ran in, if any."""
    created_at: int
    """When it was submitted, in milliseconds since 1970."""
    result: CommandResult | None
    """Its result, or None while it runs."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionInfo:
    """The current state of a live session."""

    id: str
    """The session's id."""
    workspace: str
    """The name of its workspace."""
    expires_at: int
    """When it expires, in milliseconds since 1970."""
    on_expiry: Literal["commit", "discard"]
    """What happens to its changes when it expires."""
    policy: Policy
    """Its network policy."""
    processes: list[str]
    """The ids of its running processes."""


Value = TypeVar("Value", WorkspaceInfo, Entry, Commit, Change, CommandRecord, SessionInfo)


def read(kind: type[Value], shaped: Json) -> Value:
    values = {field.name: shaped[camel_case(field.name)] for field in fields(kind)}
    for side in values.keys() & {"before", "after"}:
        values[side] = values[side] and read(Entry, values[side])
    if values.get("result"):
        values["result"] = command_result_from_json(values["result"])
    return kind(**values)
