"""The operations on workspaces and agents. Routes, clients and in-process calls all use them."""

from typing import NamedTuple


class Operation(NamedTuple):
    method: str
    path: str
    fields: tuple[str, ...]  # in the query of a GET, a DELETE or a PUT, and otherwise in the body
    summary: str
    status: int = 200

    @property
    def places(self) -> list[str]:
        """The names of the fields that are part of its path."""
        return [part[1:-1] for part in self.path.split("/") if part.startswith("{")]

    @property
    def has_json_body(self) -> bool:
        return self.method in ("POST", "PATCH")


def _operation(route: str, fields: str, summary: str, status: int = 200) -> Operation:
    method, path = (
        route.replace("~", "/workspaces/{name}").replace("@", "/api/sessions/{id}").split()
    )
    return Operation(method, path, tuple(fields.split()), summary, status)


_TRAITS = "metadata policy ports quotaBytes"
_COMMAND = (
    "command args cwd env stdin stdinEncoding closeStdin outputEncoding timeoutMs limits policy"
)

# fmt: off
OPERATIONS = {
    "create": _operation("POST /workspaces", f"name {_TRAITS} setup", "Make a workspace", 201),
    "list": _operation("GET /workspaces", "", "List workspaces"),
    "bootstrap": _operation("POST /workspaces/_setup", "setup", "Make a shared setup, unless it exists"),
    "delete_setup": _operation("POST /workspaces/_setup/_delete", "setup", "Erase a shared setup"),
    "get": _operation("GET ~", "", "See a workspace"),
    "update": _operation("PATCH ~", _TRAITS, "Change a workspace's settings"),
    "delete": _operation("DELETE ~", "", "Erase a workspace"),
    "fork": _operation("POST ~/fork", f"to commit {_TRAITS}", "Make another from one of its commits", 201),
    "restore": _operation("POST ~/restore", "commit", "Commit an earlier state again"),
    "compact": _operation("POST ~/compact", "keepVersions", "Remove old versions of files"),
    "history": _operation("GET ~/history", "path before limit", "List commits, the newest first"),
    "diff": _operation("GET ~/diff", "from to", "Compare two commits"),
    "entries": _operation("GET ~/entries", "path commit recursive", "List a folder"),
    "read": _operation("GET ~/file", "path commit", "Read a file"),
    "write": _operation("PUT ~/file", "path mode upload more", "Write a file"),
    "remove": _operation("DELETE ~/file", "path", "Remove a file or a folder"),
    "download": _operation("GET ~/archive", "path commit", "Get a folder as tar"),
    "upload": _operation("PUT ~/archive", "path upload more", "Add a tar or tar.gz to a folder"),
    "shell": _operation("POST ~/shell", "text cwd", "Type into the shell that executes nothing"),
    "inspect_tree": _operation("GET ~/inspect/tree", "path recursive deleted", "List the latest version of each path"),
    "inspect_read": _operation("GET ~/inspect/read", "path version", "Get a version's content, or an address for it"),
    "inspect_history": _operation("GET ~/inspect/history", "path limit before", "List a path's versions, the newest first"),
    "inspect_diff": _operation("GET ~/inspect/diff", "path from to", "Compare two versions of a file"),
    "inspect_changes": _operation("GET ~/inspect/changes", "cursor limit", "List the versions made since a cursor"),
    "start": _operation("POST ~/commands", f"{_COMMAND} session terminal wait", "Start a command"),
    "commands": _operation("GET ~/commands", "limit", "List records of commands, without output"),
    "command": _operation("GET ~/commands/{id}", "wait", "See a command's record"),
    "cancel": _operation("DELETE ~/commands/{id}", "", "Cancel a command, and wait for its end"),
    "events": _operation("GET ~/commands/{id}/events", "after", "Wait for more of its stream"),
    "tell": _operation("POST ~/commands/{id}/input", "message", "Send what a WebSocket would"),
    "open_session": _operation("POST ~/session", "timeoutMs onExpiry policy limits", "Open a live session", 201),
    "session": _operation("GET ~/session", "session", "See the live session"),
    "change_session": _operation("PATCH ~/session", "session timeoutMs policy", "Extend it, or change its policy"),
    "discard": _operation("DELETE ~/session", "session", "End it, and drop its changes"),
    "commit": _operation("POST ~/session/commit", "session keepOpen", "Commit its changes, and end it"),
    "url": _operation("GET ~/session/url", "session port", "Get the address of one of its ports"),
    "issue_token": _operation("POST /tenants", "name credentials", "Issue a tenant's token", 201),
    "tenants": _operation("GET /tenants", "", "List tenants"),
    "revoke": _operation("DELETE /tenants/{name}", "", "Revoke a tenant's tokens and grants"),
}
_AGENT = "harness model command connections policy limits timeoutMs title"
AGENT_OPERATIONS = {
    "create": _operation("POST /api/sessions", f"repository base commit branch author requires message {_AGENT}", "Start a session", 201),
    "sessions": _operation("GET /api/sessions", "limit before", "List sessions, the newest first"),
    "session": _operation("GET @", "", "See a session"),
    "close": _operation("POST @/close", "", "Cancel its turns, and take no more"),
    "delete": _operation("DELETE @", "", "Erase a session and its children"),
    "events": _operation("GET @/events", "after wait", "Read the journal from a cursor on"),
    "send": _operation("POST @/messages", "text", "Queue a turn", 202),
    "open_terminal": _operation("POST @/terminal", "columns rows", "Queue a turn that is a terminal", 202),
    "turn": _operation("GET @/turns/{turn}", "wait", "See a turn"),
    "cancel": _operation("DELETE @/turns/{turn}", "", "Cancel a turn"),
    "screen": _operation("GET @/turns/{turn}/screen", "after", "Wait for more of a terminal's output"),
    "type": _operation("POST @/turns/{turn}/input", "text encoding columns rows", "Type into a terminal, or resize it"),
    "change_set": _operation("GET @/changes/{changeSet}", "", "See a change set and its files"),
    "patch": _operation("GET @/changes/{changeSet}/patch", "", "Get its patch, for git apply"),
    "delegate": _operation("POST @/children", f"kind changeSet message {_AGENT}", "Start a child session", 201),
    "approve": _operation("POST @/approval", "commit", "Approve one commit"),
    "withdraw": _operation("DELETE @/approval", "", "Take the approval back"),
    "deliver": _operation("POST @/deliveries", "changeSet title body force", "Push a change set, and open a draft pull request", 202),
    "merge": _operation("POST @/merge", "method", "Merge the approved commit", 202),
    "harnesses": _operation("GET /api/harnesses", "", "List harnesses, and the services that take a connection"),
    "connect": _operation("POST /api/connections", "name service secret", "Store a credential", 201),
    "connections": _operation("GET /api/connections", "", "List connections"),
    "rotate": _operation("PATCH /api/connections/{name}", "secret", "Replace its secret with a new version"),
    "validate": _operation("POST /api/connections/{name}/validate", "", "Ask its service about it again"),
    "revoke": _operation("DELETE /api/connections/{name}", "", "Erase its secret, and stop what uses it"),
}
# fmt: on
JOURNAL_PATH = "/api/sessions/{id}/stream"
STREAM_PATH = "/workspaces/{name}/commands/{id}/stream"
