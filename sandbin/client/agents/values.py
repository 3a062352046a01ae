"""The data that agent operations return. Times are in milliseconds since 1970."""

from dataclasses import dataclass, fields
from typing import TypeVar

from sandbin.model.wire import Json, camel_case


@dataclass(frozen=True, kw_only=True, slots=True)
class Turn:
    """One message to an agent, and the work that it did in response."""

    id: int
    """The turn's number in its session."""
    status: str
    """`queued`, `running` or `capturing`; then `completed`, `failed`, `cancelled` or `interrupted`.
    """
    message: str | None
    """Why the turn did not complete, if it did not."""
    cursor: int
    """The cursor of the event that queued it."""
    terminal: bool
    """Whether it is an interactive terminal instead of a run of the agent."""
    change_set: str | None
    """The id of the change set captured after it, if any."""
    started_at: int | None
    """When it started, in milliseconds since 1970, or None if it has not."""
    finished_at: int | None
    """When it ended, in milliseconds since 1970, or None if it has not."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ChangeSet:
    """The difference between the base commit and the agent's files after a turn."""

    id: str
    """The SHA-256 of its patch."""
    commit: str
    """The hash of a single git commit that applies it to the base commit."""
    turn: int
    """The id of the turn that produced it."""
    bytes: int
    """The size of its patch."""
    file_count: int
    """How many files it changes."""
    additions: int
    """How many lines it adds."""
    deletions: int
    """How many lines it removes."""
    created_at: int
    """When it was captured, in milliseconds since 1970."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionSummary:
    """An agent session, as it appears in a list."""

    id: str
    """The session's id."""
    title: str | None
    """Its title, if it has one."""
    status: str
    """One of `provisioning`, `working`, `idle`, `merged`, `closed` and `failed`."""
    harness: str
    """The agent that it runs: `codex`, `claude`, `gemini` or `command`."""
    model: str | None
    """The model that was asked for, or None for the CLI's own choice."""
    repository: str
    """The GitHub repository, as `owner/name`."""
    parent: str | None
    """For a child session, its parent's id."""
    kind: str | None
    """For a child session, its task, such as `review`."""
    created_at: int
    """When it was created, in milliseconds since 1970."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionInfo(AgentSessionSummary):
    """The full state of an agent session."""

    base: str | None
    """The branch that the work started from. It may be None until the clone is done."""
    base_commit: str | None
    """The commit that the work started from. It may be None until the clone is done."""
    branch: str
    """The branch that deliveries are pushed to."""
    connections: dict[str, str]
    """The name of the connection that it uses for each service."""
    requires: list[str]
    """The kinds of child session that must agree to a merge."""
    failure: str | None
    """Why the session failed, if it did."""
    turns: list[Turn]
    """Its turns, in order."""
    change_sets: list[ChangeSet]
    """The change sets captured so far."""
    change_set: ChangeSet | None
    """The change set of the files as they are now, if there is one."""
    children: list[Json]
    """Its child sessions, each with its `status`, `verdict` and the start of its `summary`."""
    result: Json | None
    """A child session's answer: `status` is `valid` with a `value`, or `failed` with a `message`.
    """
    approval: Json | None
    """The current approval, with its `commit`, if any."""
    delivery: Json | None
    """The latest delivery, if any. Its `status` is `pending`, `delivered` or `failed`."""
    pull_request: Json | None
    """The pull request that a delivery opened, if any."""
    merge: Json | None
    """The latest attempt to merge, with its `status`, if any."""
    gate: Json
    """Whether a merge is allowed now (`open`), and if not, why (`obstacles`)."""
    cursor: int
    """The cursor of its latest event. Pass it to `events` to get only newer ones."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    """A stored credential for one service. The secret itself is never returned."""

    name: str
    """The connection's name."""
    service: str
    """The service that it is for, such as `github`."""
    status: str
    """One of `valid`, `unchecked` (the service could not be asked), `invalid` and `revoked`."""
    message: str | None
    """More about the latest check, if there is anything to say."""
    version: int
    """The number of the current secret. Each rotation adds one."""
    versions: list[Json]
    """A record of its versions, without their secrets."""
    checked_at: int
    """When it was last checked, in milliseconds since 1970."""


Value = TypeVar("Value", Turn, ChangeSet, AgentSessionSummary, AgentSessionInfo, Connection)


def read(kind: type[Value], shaped: Json) -> Value:
    values = {field.name: shaped[camel_case(field.name)] for field in fields(kind)}
    if kind is AgentSessionInfo:
        by_id: Json = {each["id"]: read(ChangeSet, each) for each in values["change_sets"]}
        values["turns"] = [read(Turn, turn) for turn in values["turns"]]
        values |= {"change_sets": [*by_id.values()], "change_set": by_id.get(values["change_set"])}
    return kind(**values)
