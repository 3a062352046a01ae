"""The OpenAPI entries of workspaces, made from the table of operations."""

from sandbin.api.openapi.operations import (
    SWITCH,
    TABLE,
    WHOLE,
    describe,
    list_of,
    object_of,
    or_null,
)
from sandbin.api.openapi.schemas import TEXT, ref
from sandbin.model.operations import OPERATIONS, STREAM_PATH, Operation
from sandbin.model.wire import Json

_FIELDS: dict[str, Json] = {
    **dict.fromkeys(
        (
            "commit",
            "before",
            "limit",
            "from",
            "after",
            "port",
            "quotaBytes",
            "timeoutMs",
            "version",
            "keepVersions",
        ),
        WHOLE,
    ),
    **dict.fromkeys(("recursive", "deleted", "more", "wait", "closeStdin", "keepOpen"), SWITCH),
    **dict.fromkeys(("metadata", "limits", "message"), TABLE),
    "stdinEncoding": TEXT | {"enum": ["utf8", "base64"]},
    "outputEncoding": TEXT | {"enum": ["utf8", "base64", "escaped"]},
    "onExpiry": TEXT | {"enum": ["commit", "discard"]},
    "policy": ref("Policy"),
    "ports": list_of(WHOLE),
    "args": list_of(TEXT),
    "env": TABLE | {"additionalProperties": TEXT},
    "terminal": object_of(columns=WHOLE, rows=WHOLE),
    "setup": {
        "anyOf": [TABLE, {"const": False}],
        "description": "command, args, env, policy and limits",
    },
    "credentials": {"anyOf": [list_of(TEXT), TABLE]},
}
_NEEDED = {
    "create": "name",
    "fork": "to",
    "restore": "commit",
    "read": "path",
    "write": "path",
    "remove": "path",
    "start": "command",
    "tell": "message",
    "url": "port",
    "issue_token": "name",
    "compact": "keepVersions",
    "shell": "text",
    "inspect_read": "path",
    "inspect_history": "path",
    "inspect_diff": "path",
}
_STORED = {"oneOf": [object_of(commit=WHOLE), object_of(upload=TEXT)]}
_ANSWERS: dict[str, Json] = {
    **dict.fromkeys(("create", "get", "update", "fork"), ref("Workspace")),
    **dict.fromkeys(("start", "command", "cancel"), ref("Command")),
    **dict.fromkeys(("open_session", "session", "change_session"), ref("Session")),
    **dict.fromkeys(("restore", "remove"), object_of(commit=WHOLE)),
    **dict.fromkeys(("write", "upload"), _STORED),
    "list": object_of(workspaces=list_of(ref("Workspace"))),
    "bootstrap": object_of(fingerprint=TEXT, created=SWITCH),
    "delete_setup": object_of(fingerprint=TEXT, deleted=SWITCH),
    "delete": object_of(deleted=TEXT),
    "history": object_of(commits=list_of(ref("Commit"))),
    "diff": object_of(**{"from": WHOLE}, to=WHOLE, changes=list_of(ref("Change"))),
    "entries": object_of(commit=WHOLE, kind=TEXT, entries=list_of(ref("Entry"))),
    "compact": object_of(removed=WHOLE),
    "shell": object_of(ok=SWITCH, exitCode=WHOLE, stdout=TEXT, stderr=TEXT, cwd=TEXT),
    "inspect_tree": object_of(entries=list_of(ref("FileVersion"))),
    "inspect_read": {
        "allOf": [
            ref("FileVersion"),
            object_of(content=or_null(TEXT), encoding=or_null(TEXT), url=or_null(TEXT)),
        ]
    },
    "inspect_history": object_of(versions=list_of(ref("FileVersion"))),
    "inspect_diff": object_of(patch=or_null(TEXT)),
    "inspect_changes": object_of(
        events=list_of(ref("FileVersion")), cursor=TEXT, more=SWITCH, gap=SWITCH
    ),
    "commands": object_of(commands=list_of(ref("Command"))),
    "events": object_of(events=list_of(ref("ServerMessage")), next=WHOLE, whole=SWITCH),
    "tell": TABLE,
    "discard": object_of(discarded=TEXT),
    "commit": object_of(commit=WHOLE, skipped=list_of(TEXT)),
    "url": object_of(url=TEXT),
    "issue_token": object_of(name=TEXT, token=TEXT),
    "tenants": object_of(tenants=list_of(object_of(name=TEXT, credentials=TABLE))),
    "revoke": object_of(revoked=TEXT),
}
_SIZES = {"bytes": WHOLE, "entries": WHOLE, "createdAt": WHOLE}
_OUTCOME = object_of(
    commit=or_null(WHOLE),
    denied=list_of(object_of(host=TEXT, port=WHOLE, reason=TEXT)),
    skipped=list_of(TEXT),
)
SCHEMAS: dict[str, Json] = {
    "Policy": {
        "anyOf": [TEXT, TABLE, list_of({"anyOf": [TEXT, TABLE]})],
        "description": "deny-all, allow-all, or services and domains",
    },
    "Workspace": object_of(
        name=TEXT,
        metadata=TABLE,
        policy=ref("Policy"),
        ports=list_of(WHOLE),
        quotaBytes=WHOLE,
        head=WHOLE,
        lease=or_null(TABLE),
        **_SIZES,
    ),
    "Entry": object_of(
        path=TEXT,
        kind=TEXT | {"enum": ["file", "folder", "link"]},
        mode=WHOLE,
        size=WHOLE,
        sha256=or_null(TEXT),
        modifiedAt=or_null({"type": "integer"}),
    ),
    "FileVersion": object_of(
        path=TEXT,
        version=WHOLE,
        commit=WHOLE,
        kind=TEXT | {"enum": ["file", "folder", "link", "deleted"]},
        size=WHOLE,
        sha256=or_null(TEXT),
        modifiedAt=or_null({"type": "integer"}),
    ),
    "Commit": object_of(number=WHOLE, kind=TEXT, source=or_null(TEXT), changed=WHOLE, **_SIZES),
    "Change": object_of(
        path=TEXT,
        change=TEXT | {"enum": ["added", "modified", "deleted"]},
        before=or_null(ref("Entry")),
        after=or_null(ref("Entry")),
        patch=or_null(TEXT),
    ),
    "Command": object_of(
        id=TEXT,
        command=TEXT,
        args=list_of(TEXT),
        cwd=TEXT,
        envNames=list_of(TEXT),
        outputEncoding=TEXT,
        policy=ref("Policy"),
        session=or_null(TEXT),
        createdAt=WHOLE,
        status=TEXT | {"enum": ["running", "finished"]},
        result=or_null({"allOf": [ref("Result"), _OUTCOME]}),
    ),
    "Session": object_of(
        id=TEXT,
        workspace=TEXT,
        expiresAt=WHOLE,
        onExpiry=_FIELDS["onExpiry"],
        policy=ref("Policy"),
        processes=list_of(TEXT),
    ),
}


def paths() -> Json:
    stream = Operation(
        "GET", STREAM_PATH, (), "Watch a command and type into it, as with a run", 101
    )
    blob = Operation(
        "GET", "/blobs/{token}", (), "Get a large file, by an address from inspect/read"
    )
    described: Json = {}
    for name, operation in {"stream": stream, "blob": blob, **OPERATIONS}.items():
        kinds = _FIELDS | ({"to": WHOLE} if name.endswith("diff") else {})
        entry = describe(
            "Workspaces", name, operation, kinds, _NEEDED.get(name, ""), _ANSWERS.get(name)
        )
        described.setdefault(operation.path, {})[operation.method.lower()] = entry
    described[blob.path]["get"]["security"] = []
    return described
