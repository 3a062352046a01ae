"""The data that agent operations return. Times are in milliseconds since 1970."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

from sandbin.model.schema import one_of, shape
from sandbin.model.wire import Json
from sandbin.model.workspaces import Policy

_TurnStatus = Annotated[
    str, one_of("queued", "running", "capturing", "completed", "failed", "cancelled", "interrupted")
]
_Validity = Literal["valid", "failed"]
_Report = Annotated[Json, shape(status=_Validity, verdict=str | None, summary=str)]
_Child = shape(id=str, kind=str, changeSet=str | None, commit=str, result=_Report | None)
_Step = {"commit": str, "message": str | None}
_Delivery = shape(**_Step, changeSet=str, status=Literal["pending", "delivered", "failed"])
_Merge = shape(
    **_Step, method=str, status=Literal["pending", "merged", "failed"], mergeCommit=str | None
)
_Progress = {"status": Literal["pending", "done", "failed"], "message": str | None}
_Gate = shape(
    open=bool,
    obstacles=list[str],
    base=Literal["current", "behind", "conflicts"] | None,
    newer=str | None,
)
_File = shape(
    path=str,
    status=Literal["added", "modified", "deleted"],
    oldMode=str | None,
    mode=str | None,
    binary=bool,
    additions=int,
    deletions=int,
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Turn:
    """One message to an agent, and the work that it did in response."""

    id: int
    """The turn's number in its session."""
    status: _TurnStatus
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
    outdated: bool = False
    """Whether a rebase came after it. It can then be read, but not approved or delivered."""
    earlier_commits: list[str] = field(default_factory=list)
    """The commits that had the same patch before a rebase."""
    has_conflict_markers: bool = False
    """Whether it adds a rebase's conflict markers. It can then not be merged."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionSummary:
    """An agent session, as it appears in a list."""

    id: str
    """The session's id."""
    title: str | None
    """Its title, if it has one."""
    status: Annotated[str, one_of("provisioning", "working", "idle", "merged", "closed", "failed")]
    """One of `provisioning`, `working`, `idle`, `merged`, `closed` and `failed`."""
    harness: str
    """The agent that it runs: `codex`, `claude`, `gemini` or `command`."""
    model: str | None
    """The model that was asked for, or None for the CLI's own choice."""
    repository: str
    """`owner/name` on GitHub, another host's URL, or the name of a local repository."""
    parent: str | None
    """For a child session, its parent's id."""
    kind: str | None
    """For a child session, its task, such as `review`."""
    created_at: int
    """When it was created, in milliseconds since 1970."""


@dataclass(frozen=True, kw_only=True, slots=True)
class _Details(AgentSessionSummary):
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
    children: list[Annotated[Json, _Child]]
    """Its child sessions, each with its `status`, `verdict` and the start of its `summary`."""
    result: Annotated[Json, shape(status=_Validity, value=Json | None, message=str | None)] | None
    """A child session's answer: `status` is `valid` with a `value`, or `failed` with a `message`.
    """
    approval: Annotated[Json, shape(commit=str, changeSet=str, at=int)] | None
    """The current approval, with its `commit`, if any."""
    delivery: Annotated[Json, _Delivery] | None
    """The latest delivery, if any. Its `status` is `pending`, `delivered` or `failed`."""
    pull_request: Annotated[Json, shape(number=int, url=str)] | None
    """The pull request that a delivery opened, if any."""
    merge: Annotated[Json, _Merge] | None
    """The latest attempt to merge, with its `status`, if any."""
    gate: Annotated[Json, _Gate]
    """Whether a merge is allowed now (`open`), and if not, why (`obstacles`).

    `base` is `current`, `behind` or `conflicts`, as of the last delivery or refresh. `newer` says
    what work the approved commit lacks, if any.
    """
    rebase: Annotated[Json, shape(**_Progress, conflicts=list[str])] | None = None
    """The latest rebase, if any. Its `status` is `pending`, `done` or `failed`."""
    refresh: Annotated[Json, shape(**_Progress)] | None = None
    """The latest look at the base branch and the pull request, if any."""
    cursor: int
    """The cursor of its latest event. Pass it to `events` to get only newer ones."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionInfo(_Details):
    """The full state of an agent session."""

    change_set: ChangeSet | None
    """The change set of the files as they are now, if there is one."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentSessionState(_Details):
    """An agent session, as the routes send it."""

    change_set: str | None
    author: Annotated[Json, shape(name=str, email=str)]
    command: list[str] | None
    policy: Policy
    limits: Json
    timeout_ms: int
    depth: int

    def info(self) -> AgentSessionInfo:
        latest = next((each for each in self.change_sets if each.id == self.change_set), None)
        shared = {field.name: getattr(self, field.name) for field in fields(_Details)}
        return AgentSessionInfo(**shared, change_set=latest)


@dataclass(frozen=True, kw_only=True, slots=True)
class ChangeSetFiles(ChangeSet):
    files: list[Annotated[Json, _File]]


@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    """A stored credential for one service. The secret itself is never returned."""

    name: str
    """The connection's name."""
    service: str
    """The service that it is for, such as `github`."""
    status: Annotated[str, one_of("valid", "unchecked", "invalid", "revoked")]
    """One of `valid`, `unchecked` (the service could not be asked), `invalid` and `revoked`."""
    message: str | None
    """More about the latest check, if there is anything to say."""
    version: int
    """The number of the current secret. Each rotation adds one."""
    versions: list[Annotated[Json, shape(version=int, createdAt=int)]]
    """A record of its versions, without their secrets."""
    checked_at: int
    """When it was last checked, in milliseconds since 1970."""
