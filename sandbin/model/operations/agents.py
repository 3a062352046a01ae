"""The operations on agent sessions and connections. Each docstring is a summary in OpenAPI."""

from collections.abc import Sequence
from typing import Annotated, Literal

from sandbin._units import KIB
from sandbin.model.agents import (
    AgentSessionState,
    AgentSessionSummary,
    ChangeSetFiles,
    Connection,
    Turn,
)
from sandbin.model.operations import (
    A,
    Amount,
    Endpoint,
    Environment,
    Flag,
    ImageReference,
    LimitFields,
    Operation,
    Whole,
    by_name,
)
from sandbin.model.operations.workspaces import Name, SetupTable
from sandbin.model.schema import Check, Fields, as_given, between, one_of, shape
from sandbin.model.values import read_line, read_name, read_prose, read_words
from sandbin.model.wire import Json
from sandbin.model.workspaces import Policy

_ONE = "/api/sessions/{id}"
_TURN = f"{_ONE}/turns/{{turn}}"
_CHANGES = f"{_ONE}/changes/{{changeSet}}"
_CONNECTION = "/api/connections/{name}"

_WITH_A_VERDICT = ("review", "test", "security", "integration")
_Line = Annotated[str, Check(read_line)]
_Prose = Annotated[str, Check(read_prose)]
_Cursor = Annotated[int, between(0, 1 << 53)]
_Extent = Annotated[int, between(1, 10_000)]
_Bundle = Annotated[
    str,
    Check(lambda label, value: read_name(value, label), description="A workspace with repo.bundle"),
]
_Secret = Annotated[str, Check(as_given)]  # no error may quote it


class OnAgentSession(Operation[A]):
    id: str


class OnTurn(OnAgentSession[A]):
    turn: Annotated[int, between(1)]


class AgentFields(Fields):
    harness: Annotated[str, Check(enum=["codex", "claude", "gemini", "command"])] | None = None
    model: _Line | None = None
    command: Annotated[Sequence[str], Check(lambda *a: read_words(*a, 256, 64 * KIB))] | None = None
    connections: Annotated[Sequence[Name], Check(maxItems=16)] | None = None
    policy: Policy | None = None
    limits: LimitFields | None = None
    timeout_ms: Amount | None = None
    title: _Line | None = None
    message: _Prose | None = None
    image: ImageReference | None = None
    setup: SetupTable | None = None
    env: Environment | None = None


class SourceFields(Fields):
    repository: str
    bundle: _Bundle | None = None
    base: _Line | None = None
    commit: str | None = None
    branch: _Line | None = None
    author: _Line | None = None
    requires: (
        Annotated[Sequence[Annotated[str, one_of(*_WITH_A_VERDICT)]], Check(maxItems=16)] | None
    ) = None


class CreateAgentSession(Operation[AgentSessionState], AgentFields, SourceFields):
    """Start a session"""

    endpoint = Endpoint("create", "POST", "/api/sessions", 201, is_keyed=True)


class ListAgentSessions(Operation[list[AgentSessionSummary]]):
    """List sessions, the newest first"""

    endpoint = Endpoint("sessions", "GET", "/api/sessions", key="sessions")
    limit: Annotated[int, between(1, 1000)] = 100
    before: str | None = None


class GetAgentSession(OnAgentSession[AgentSessionState]):
    """See a session"""

    endpoint = Endpoint("session", "GET", _ONE, is_repeatable=True)


class CloseAgentSession(OnAgentSession[AgentSessionState]):
    """Cancel its turns, and take no more"""

    endpoint = Endpoint("close", "POST", f"{_ONE}/close", is_keyed=True)


class DeleteAgentSession(OnAgentSession[list[str]]):
    """Erase a session and its children"""

    endpoint = Endpoint("delete", "DELETE", _ONE, key="deleted")


class JournalPage(Fields):
    events: list[Annotated[Json, shape(cursor=int, at=int, type=str)]]
    next: int


class ReadJournal(OnAgentSession[JournalPage]):
    """Read the journal from a cursor on"""

    endpoint = Endpoint("events", "GET", f"{_ONE}/events", is_repeatable=True)
    after: _Cursor = 0
    wait: Flag = False


class FollowJournal(OnAgentSession[None]):
    """Follow the journal, an event to a message"""

    endpoint = Endpoint("stream", "GET", f"{_ONE}/stream", 101)
    after: _Cursor = 0


class SendMessage(OnAgentSession[Turn]):
    """Queue a turn"""

    endpoint = Endpoint("send", "POST", f"{_ONE}/messages", 202, is_keyed=True)
    text: _Prose


class OpenTerminal(OnAgentSession[Turn]):
    """Queue a turn that is a terminal"""

    endpoint = Endpoint("open_terminal", "POST", f"{_ONE}/terminal", 202, is_keyed=True)
    columns: _Extent = 80
    rows: _Extent = 24


class GetTurn(OnTurn[Turn]):
    """See a turn"""

    endpoint = Endpoint("turn", "GET", _TURN, is_repeatable=True)
    wait: Flag = False


class CancelTurn(OnTurn[Turn]):
    """Cancel a turn"""

    endpoint = Endpoint("cancel", "DELETE", _TURN, is_repeatable=True)


class ScreenPage(Fields):
    text: str
    next: int
    ended: bool


class ReadScreen(OnTurn[ScreenPage]):
    """Wait for more of a terminal's output"""

    endpoint = Endpoint("screen", "GET", f"{_TURN}/screen", is_repeatable=True)
    after: Whole = 0


class TypeInput(OnTurn[None]):
    """Type into a terminal, or resize it"""

    endpoint = Endpoint("type", "POST", f"{_TURN}/input")
    text: str | None = None
    encoding: Literal["utf8", "base64"] = "utf8"
    columns: _Extent | None = None
    rows: _Extent | None = None


class GetChangeSet(OnAgentSession[ChangeSetFiles]):
    """See a change set and its files"""

    endpoint = Endpoint("change_set", "GET", _CHANGES, is_repeatable=True)
    change_set: str


class GetPatch(OnAgentSession[bytes]):
    """Get its patch, for git apply"""

    endpoint = Endpoint("patch", "GET", f"{_CHANGES}/patch")
    change_set: str


class Delegate(OnAgentSession[AgentSessionState], AgentFields):
    """Start a child session"""

    endpoint = Endpoint("delegate", "POST", f"{_ONE}/children", 201, is_keyed=True)
    kind: Annotated[str, one_of(*_WITH_A_VERDICT, "research")]
    change_set: str | None = None


class Approve(OnAgentSession[AgentSessionState]):
    """Approve one commit"""

    endpoint = Endpoint("approve", "POST", f"{_ONE}/approval", is_keyed=True)
    commit: str


class Withdraw(OnAgentSession[AgentSessionState]):
    """Take the approval back"""

    endpoint = Endpoint("withdraw", "DELETE", f"{_ONE}/approval")


class Deliver(OnAgentSession[AgentSessionState]):
    """Push a change set, and open a draft pull request"""

    endpoint = Endpoint("deliver", "POST", f"{_ONE}/deliveries", 202, is_keyed=True)
    change_set: str | None = None
    title: _Line | None = None
    body: str | None = None
    force: bool = False
    connection: Name | None = None


class Merge(OnAgentSession[AgentSessionState]):
    """Merge the approved commit"""

    endpoint = Endpoint("merge", "POST", f"{_ONE}/merge", 202, is_keyed=True)
    method: Literal["merge", "squash", "rebase"] = "merge"
    require_latest: Annotated[bool, Check(description="Refuse if there is newer work")] = False


class Rebase(OnAgentSession[AgentSessionState]):
    """Move the work onto the base branch's latest commit"""

    endpoint = Endpoint("rebase", "POST", f"{_ONE}/rebase", 202, is_keyed=True)
    bundle: _Bundle | None = None


class Refresh(OnAgentSession[AgentSessionState]):
    """Look at the base branch and the pull request again"""

    endpoint = Endpoint("refresh", "POST", f"{_ONE}/refresh", 202, is_keyed=True)


class Harnesses(Fields):
    harnesses: list[Annotated[Json, shape(name=str, service=str | None)]]
    services: list[str]


class ListHarnesses(Operation[Harnesses]):
    """List harnesses, and the services that take a connection"""

    endpoint = Endpoint("harnesses", "GET", "/api/harnesses")


class Connect(Operation[Connection]):
    """Store a credential"""

    endpoint = Endpoint("connect", "POST", "/api/connections", 201)
    name: Name | None = None
    service: str
    secret: _Secret


class ListConnections(Operation[list[Connection]]):
    """List connections"""

    endpoint = Endpoint("connections", "GET", "/api/connections", key="connections")


class RotateConnection(Operation[Connection]):
    """Replace its secret with a new version"""

    endpoint = Endpoint("rotate", "PATCH", _CONNECTION)
    name: Name
    secret: _Secret


class ValidateConnection(Operation[Connection]):
    """Ask its service about it again"""

    endpoint = Endpoint("validate", "POST", f"{_CONNECTION}/validate")
    name: Name


class RevokeConnection(Operation[Connection]):
    """Erase its secret, and stop what uses it"""

    endpoint = Endpoint("revoke", "DELETE", _CONNECTION)
    name: Name


AGENT_OPERATIONS = by_name(globals())
