"""The operations on workspaces. Each docstring is the operation's summary in OpenAPI."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from sandbin._errors import BadRequest
from sandbin._units import MIB, quote
from sandbin.model.events import Encoding, OutputEncoding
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
from sandbin.model.schema import Check, Fields, as_given, between, shape
from sandbin.model.values import check_text, read_name, read_words
from sandbin.model.wire import Json
from sandbin.model.workspaces import (
    Change,
    ChangeFeed,
    CommandRecord,
    Commit,
    Ending,
    Entry,
    FileVersion,
    Policy,
    SessionInfo,
    WorkspaceInfo,
)


def _read_user(label: str, value: object) -> str:
    if not re.fullmatch(r"[\w.$@-]{1,64}(:[\w.$@-]{1,64})?", text := check_text(label, value)):
        raise BadRequest(f"{label} is {quote(text)}; write USER or USER:GROUP, by name or number")
    return text


_ONE = "/workspaces/{name}"
_COMMAND = f"{_ONE}/commands/{{id}}"

Name = Annotated[str, Check(lambda label, value: read_name(value, label))]
# A path may hold bytes that are not UTF-8, so `workspace/requests.py` checks it.
Path = Annotated[str | os.PathLike[str], Check(as_given, type="string")]
User = Annotated[str, Check(_read_user, description="USER or USER:GROUP")]
_Limit = Annotated[int, between(1, 10_000)]
_Version = Annotated[int, between(1)]
SetupTable = Annotated[
    Mapping[str, Any] | Literal[False],
    Check(as_given, description="command, args, env, policy and limits"),
]


class OnWorkspace(Operation[A]):
    name: Annotated[str, Check(as_given)]  # sandbin's own calls may name a hidden one


class OnCommand(OnWorkspace[A]):
    id: str


class OnSession(OnWorkspace[A]):
    session: str | None = None


class WorkspaceFields(Fields):
    metadata: Json | None = None
    policy: Policy | None = None
    ports: Annotated[Sequence[Annotated[int, between(1, 65535)]], Check(maxItems=16)] | None = None
    quota_bytes: Amount | None = None
    env: Environment | None = None
    limits: LimitFields | None = None
    timeout_ms: Amount | None = None
    keep_home: bool | None = None


class CreateWorkspace(Operation[WorkspaceInfo], WorkspaceFields):
    """Make a workspace"""

    endpoint = Endpoint("create", "POST", "/workspaces", 201)
    name: Name | None = None
    setup: SetupTable | None = None
    image: ImageReference | None = None


class ListWorkspaces(Operation[list[WorkspaceInfo]]):
    """List workspaces"""

    endpoint = Endpoint("list", "GET", "/workspaces", key="workspaces")


class SetupMade(Fields):
    fingerprint: str
    created: bool


class MakeSetup(Operation[SetupMade]):
    """Make a shared setup, unless it exists"""

    endpoint = Endpoint("bootstrap", "POST", "/workspaces/_setup")
    setup: SetupTable | None = None


class SetupDeleted(Fields):
    fingerprint: str
    deleted: bool


class DeleteSetup(Operation[SetupDeleted]):
    """Erase a shared setup"""

    endpoint = Endpoint("delete_setup", "POST", "/workspaces/_setup/_delete")
    setup: SetupTable | None = None


class GetWorkspace(OnWorkspace[WorkspaceInfo]):
    """See a workspace"""

    endpoint = Endpoint("get", "GET", _ONE)


class UpdateWorkspace(OnWorkspace[WorkspaceInfo], WorkspaceFields):
    """Change a workspace's settings"""

    endpoint = Endpoint("update", "PATCH", _ONE)


class DeleteWorkspace(OnWorkspace[str]):
    """Erase a workspace"""

    endpoint = Endpoint("delete", "DELETE", _ONE, key="deleted")


class ForkFields(WorkspaceFields):
    to: Name


class Fork(OnWorkspace[WorkspaceInfo], ForkFields):
    """Make another from one of its commits"""

    endpoint = Endpoint("fork", "POST", f"{_ONE}/fork", 201)
    commit: Whole | None = None


class Restore(OnWorkspace[int]):
    """Commit an earlier state again"""

    endpoint = Endpoint("restore", "POST", f"{_ONE}/restore", key="commit")
    commit: Whole


class Compact(OnWorkspace[int]):
    """Remove old versions of files"""

    endpoint = Endpoint("compact", "POST", f"{_ONE}/compact", key="removed")
    keep_versions: _Version


class History(OnWorkspace[list[Commit]]):
    """List commits, the newest first"""

    endpoint = Endpoint("history", "GET", f"{_ONE}/history", key="commits")
    path: Path = ""
    before: Whole | None = None
    limit: _Limit = 100


class Difference(Fields):
    from_: int
    to: int
    changes: list[Change]


class Diff(OnWorkspace[Difference]):
    """Compare two commits"""

    endpoint = Endpoint("diff", "GET", f"{_ONE}/diff")
    from_: Whole | None = None
    to: Whole | None = None
    paths: Annotated[Sequence[Path], Check(maxItems=256)] | None = None
    gitignore: Flag = False


class Listing(Fields):
    commit: int
    kind: str
    entries: list[Entry]


class ListEntries(OnWorkspace[Listing]):
    """List a folder"""

    endpoint = Endpoint("entries", "GET", f"{_ONE}/entries")
    path: Path = ""
    commit: Whole | None = None
    recursive: Flag = False


class ReadFile(OnWorkspace[bytes]):
    """Read a file"""

    endpoint = Endpoint("read", "GET", f"{_ONE}/file")
    path: Path
    commit: Whole | None = None


class Received(Fields):
    commit: int = 0  # after the last piece
    upload: str = ""  # after any other: what to send with the next


class SendsContent(OnWorkspace[Received]):
    upload: str | None = None
    more: Flag = False


class WriteFile(SendsContent):
    """Write a file"""

    endpoint = Endpoint("write", "PUT", f"{_ONE}/file")
    path: Path
    mode: str | None = None


class RemovePath(OnWorkspace[int]):
    """Remove a file or a folder"""

    endpoint = Endpoint("remove", "DELETE", f"{_ONE}/file", key="commit")
    path: Path


class Download(OnWorkspace[bytes]):
    """Get a folder as tar"""

    endpoint = Endpoint("download", "GET", f"{_ONE}/archive")
    path: Path = ""
    commit: Whole | None = None


class Upload(SendsContent):
    """Add a tar or tar.gz to a folder"""

    endpoint = Endpoint("upload", "PUT", f"{_ONE}/archive")
    path: Path = ""


class ShellAnswer(Fields):
    ok: bool
    exit_code: int
    stdout: str
    stderr: str
    cwd: str


class RunShell(OnWorkspace[ShellAnswer]):
    """Type into the shell that executes nothing"""

    endpoint = Endpoint("shell", "POST", f"{_ONE}/shell")
    text: Annotated[str, Check(as_given)]  # the shell itself reports bytes that are not UTF-8
    cwd: Path = ""
    root: Literal["/", "/work"] = "/"


class InspectTree(OnWorkspace[list[FileVersion]]):
    """List the latest version of each path"""

    endpoint = Endpoint("inspect_tree", "GET", f"{_ONE}/inspect/tree", key="entries")
    path: Path = "/"
    recursive: Flag = True
    deleted: Flag = False


@dataclass(frozen=True, kw_only=True)
class InspectedFile(FileVersion):
    content: str | None = None
    encoding: Encoding | None = None
    url: str | None = None
    content_type: str | None = None
    preview: str | None = None


class InspectRead(OnWorkspace[InspectedFile]):
    """Get a version's content, or an address for it"""

    endpoint = Endpoint("inspect_read", "GET", f"{_ONE}/inspect/read")
    path: Path
    version: _Version | None = None


class InspectHistory(OnWorkspace[list[FileVersion]]):
    """List a path's versions, the newest first"""

    endpoint = Endpoint("inspect_history", "GET", f"{_ONE}/inspect/history", key="versions")
    path: Path
    limit: _Limit | None = None
    before: _Version | None = None


class InspectDiff(OnWorkspace[str | None]):
    """Compare two versions of a file"""

    endpoint = Endpoint("inspect_diff", "GET", f"{_ONE}/inspect/diff", key="patch")
    path: Path
    from_: _Version | None = None
    to: _Version | None = None


class InspectChanges(OnWorkspace[ChangeFeed]):
    """List the versions made since a cursor"""

    endpoint = Endpoint("inspect_changes", "GET", f"{_ONE}/inspect/changes")
    cursor: str = ""
    limit: _Limit | None = None


class SetupFields(Fields):
    command: str
    # This is what Linux takes with the usual stack. It also caps one argument at 128 KiB.
    args: Annotated[Sequence[str], Check(lambda *given: read_words(*given, 65_536, 2 * MIB))] = ()
    env: Environment | None = None
    policy: Policy | None = None
    limits: LimitFields | None = None


class StartCommand(OnSession[CommandRecord], SetupFields):
    """Start a command"""

    endpoint = Endpoint("start", "POST", f"{_ONE}/commands", is_keyed=True)
    cwd: Path = "."
    user: User | None = None
    stdin: str = ""
    stdin_encoding: Encoding = "utf8"
    close_stdin: bool | None = None
    output_encoding: OutputEncoding = "utf8"
    timeout_ms: Amount | None = None
    terminal: Annotated[Json, shape(columns=int, rows=int)] | None = None
    wait: Flag = False


class ListCommands(OnWorkspace[list[CommandRecord]]):
    """List records of commands, without output"""

    endpoint = Endpoint("commands", "GET", f"{_ONE}/commands", key="commands")
    limit: _Limit = 100


class GetCommand(OnCommand[CommandRecord]):
    """See a command's record"""

    endpoint = Endpoint("command", "GET", _COMMAND, is_repeatable=True)
    wait: Flag = False


class CancelCommand(OnCommand[CommandRecord]):
    """Cancel a command, and wait for its end"""

    endpoint = Endpoint("cancel", "DELETE", _COMMAND)


class EventPage(Fields):
    events: list[Annotated[Json, Check(component="ServerMessage")]]
    next: int
    whole: bool


class CommandEvents(OnCommand[EventPage]):
    """Wait for more of its stream"""

    endpoint = Endpoint("events", "GET", f"{_COMMAND}/events", is_repeatable=True)
    after: Whole = 0


class WatchCommand(OnCommand[None]):
    """Watch a command and type into it, as with a run"""

    endpoint = Endpoint("stream", "GET", f"{_COMMAND}/stream", 101)


class SendInput(OnCommand[None]):
    """Send what a WebSocket would"""

    endpoint = Endpoint("tell", "POST", f"{_COMMAND}/input")
    message: Json


class OpenSession(OnWorkspace[SessionInfo]):
    """Open a live session"""

    endpoint = Endpoint("open_session", "POST", f"{_ONE}/session", 201)
    timeout_ms: Amount | None = None
    on_expiry: Ending = "commit"
    policy: Policy | None = None
    limits: LimitFields | None = None


class GetSession(OnSession[SessionInfo]):
    """See the live session"""

    endpoint = Endpoint("session", "GET", f"{_ONE}/session")


class ChangeSession(OnSession[SessionInfo]):
    """Extend it, change its policy, or pause or resume it"""

    endpoint = Endpoint("change_session", "PATCH", f"{_ONE}/session")
    timeout_ms: Amount | None = None
    policy: Policy | None = None
    paused: bool | None = None


class ForkSession(OnSession[WorkspaceInfo], ForkFields):
    """Make a workspace of its files as they are now"""

    endpoint = Endpoint("fork_session", "POST", f"{_ONE}/session/fork", 201)


class DiscardSession(OnSession[str]):
    """End it, and drop its changes"""

    endpoint = Endpoint("discard", "DELETE", f"{_ONE}/session", key="discarded")


class SessionCommit(Fields):
    commit: int
    skipped: list[str]


class CommitSession(OnSession[SessionCommit]):
    """Commit its changes, and end it"""

    endpoint = Endpoint("commit", "POST", f"{_ONE}/session/commit")
    keep_open: Flag = False


class GetPortUrl(OnSession[str]):
    """Get the address of one of its ports"""

    endpoint = Endpoint("url", "GET", f"{_ONE}/session/url", key="url")
    port: Annotated[int, between(1, 65535)]


class IssuedToken(Fields):
    name: str
    token: str


class IssueToken(Operation[IssuedToken]):
    """Issue a tenant's token"""

    endpoint = Endpoint("issue_token", "POST", "/tenants", 201)
    name: str
    credentials: Annotated[Sequence[str] | Mapping[str, Any], Check(as_given)] | None = None


class TenantGrants(Fields):
    name: str
    credentials: Json


class ListTenants(Operation[list[TenantGrants]]):
    """List tenants"""

    endpoint = Endpoint("tenants", "GET", "/tenants", key="tenants")


class RevokeTenant(Operation[str]):
    """Revoke a tenant's tokens and grants"""

    endpoint = Endpoint("revoke", "DELETE", "/tenants/{name}", key="revoked")
    name: str


OPERATIONS = by_name(globals())
