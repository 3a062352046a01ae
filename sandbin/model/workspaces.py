"""The data that workspace operations return. Times are in milliseconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from sandbin.model.events import CommandResult, OutputEncoding
from sandbin.model.schema import Check, as_given
from sandbin.model.wire import Json

Policy = Annotated[
    str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]],
    Check(as_given, description="deny-all, allow-all, or services and domains"),
]
Ending = Literal["commit", "discard"]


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
    """The total size of its files in the latest commit, with those outside `/work`."""
    entries: int
    """The number of files, folders and links in the latest commit."""
    head: int
    """The number of the latest commit."""
    created_at: int
    """When it was created, in milliseconds since 1970."""
    lease: Json | None
    """The command or session that holds the workspace, or None if it is free."""
    image: str | None = None
    """The name that its image had when it was created, or None if it uses the host's software."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that its commands get by default."""
    limits: Json = field(default_factory=dict)
    """The default limits of its commands and sessions, by their JSON names."""
    timeout_ms: int | None = None
    """The default timeout of its durable commands."""
    keep_home: bool = False
    """Whether its home folder lasts from one command to the next. On an image it always does."""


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
    status: Literal["running", "finished"] = "running"
    """Whether it has a result."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionInfo:
    """The current state of a live session."""

    id: str
    """The session's id."""
    workspace: str
    """The name of its workspace."""
    expires_at: int
    """When it expires, in milliseconds since 1970."""
    on_expiry: Ending
    """What happens to its changes when it expires."""
    policy: Policy
    """Its network policy."""
    processes: list[str]
    """The ids of its running processes."""
    paused: bool = False
    """Whether its processes are frozen."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FileInfo:
    """A file, folder or link in a live session, as it is now."""

    path: str
    """Its absolute path in the sandbox."""
    kind: Literal["file", "folder", "link", "other"]
    """What it is. A link is not followed."""
    size: int
    """Its size in bytes."""
    mode: int
    """Its permission bits."""
    uid: int
    """Its owner's id in the sandbox."""
    gid: int
    """Its group's id in the sandbox."""
    modified_at: int
    """When it was last written, in milliseconds since 1970."""
    target: str | None
    """Where it leads, if it is a link."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FileEvent:
    """A change that a watch saw."""

    kind: Literal["create", "write", "remove", "rename", "chmod", "overflow"]
    """What happened. A move is a `rename` of the old path, and a `create` of the new one.
    `overflow` means that some events were lost.
    """
    path: str
    """The absolute path that changed."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FileVersion:
    """One version of a path, without its content."""

    path: str
    """The path, starting with `/`."""
    version: int
    """The version's number. Each path counts its own, from 1."""
    commit: int
    """The commit that made this version."""
    kind: Literal["file", "folder", "link", "deleted"]
    """What the path is in this version."""
    size: int
    """Its size in bytes, or 0 if it was deleted."""
    sha256: str | None
    """The content's hash in hex, or None if there is no content."""
    modified_at: int | None
    """When it changed, in milliseconds since 1970, if known."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FileContent(FileVersion):
    """One version of a file, with its content or an address to get that from."""

    content: bytes | None
    """The file's bytes, or a link's target. None if the file is large and has a `url`."""
    url: str | None
    """For a large file in the blob store, an address that needs no token and lasts 15 minutes."""
    content_type: str | None = None
    """The media type, guessed from the name and the first bytes. None for a link."""
    preview: str | None = None
    """The first 1,024 bytes of a file above `inline_threshold_bytes`, if they are text."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ChangeFeed:
    """One page of a workspace's changes."""

    events: list[FileVersion]
    """The new versions, oldest first."""
    cursor: str
    """The cursor to pass to the next call of `changes`."""
    more: bool
    """Whether more events are already waiting."""
    gap: bool
    """Whether events were lost, to compaction or because the workspace was deleted."""
