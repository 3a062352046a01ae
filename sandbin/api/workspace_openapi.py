"""The OpenAPI entries of workspaces, made from the table of operations."""

import re

from sandbin._operations import OPERATIONS, STREAM_PATH, Operation
from sandbin._wire import Json, camel_case
from sandbin.api.schemas import TEXT, ref

_WHOLE: Json = {"type": "integer", "minimum": 0}
_SWITCH: Json = {"type": "boolean"}
_TABLE: Json = {"type": "object"}
_BYTES: Json = {"application/octet-stream": {"schema": TEXT | {"format": "binary"}}}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _object(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": [*fields]}


def _or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


_FIELDS: dict[str, Json] = {
    **dict.fromkeys(("commit", "before", "limit", "from", "after", "port", "quotaBytes", "timeoutMs", "version", "keepVersions"), _WHOLE),
    **dict.fromkeys(("recursive", "deleted", "more", "wait", "closeStdin", "keepOpen"), _SWITCH),
    **dict.fromkeys(("metadata", "limits", "message"), _TABLE),
    "stdinEncoding": TEXT | {"enum": ["utf8", "base64"]},
    "outputEncoding": TEXT | {"enum": ["utf8", "base64", "escaped"]},
    "onExpiry": TEXT | {"enum": ["commit", "discard"]},
    "policy": ref("Policy"),
    "ports": _list(_WHOLE),
    "args": _list(TEXT),
    "env": _TABLE | {"additionalProperties": TEXT},
    "terminal": _object(columns=_WHOLE, rows=_WHOLE),
    "setup": {"anyOf": [_TABLE, {"const": False}], "description": "command, args, env, policy and limits"},
    "credentials": {"anyOf": [_list(TEXT), _TABLE]},
}  # fmt: skip
_NEEDED = {
    "create": "name", "fork": "to", "restore": "commit", "read": "path", "write": "path", "remove": "path",
    "start": "command", "tell": "message", "url": "port", "issue_token": "name", "compact": "keepVersions",
    "shell": "text", "inspect_read": "path", "inspect_history": "path", "inspect_diff": "path",
}  # fmt: skip
_STORED = {"oneOf": [_object(commit=_WHOLE), _object(upload=TEXT)]}
_ANSWERS: dict[str, Json] = {
    **dict.fromkeys(("create", "get", "update", "fork"), ref("Workspace")),
    **dict.fromkeys(("start", "command", "cancel"), ref("Command")),
    **dict.fromkeys(("open_session", "session", "change_session"), ref("Session")),
    **dict.fromkeys(("restore", "remove"), _object(commit=_WHOLE)),
    **dict.fromkeys(("write", "upload"), _STORED),
    "list": _object(workspaces=_list(ref("Workspace"))),
    "bootstrap": _object(fingerprint=TEXT, created=_SWITCH),
    "delete_setup": _object(fingerprint=TEXT, deleted=_SWITCH),
    "delete": _object(deleted=TEXT),
    "history": _object(commits=_list(ref("Commit"))),
    "diff": _object(**{"from": _WHOLE}, to=_WHOLE, changes=_list(ref("Change"))),
    "entries": _object(commit=_WHOLE, kind=TEXT, entries=_list(ref("Entry"))),
    "compact": _object(removed=_WHOLE),
    "shell": _object(ok=_SWITCH, exitCode=_WHOLE, stdout=TEXT, stderr=TEXT, cwd=TEXT),
    "inspect_tree": _object(entries=_list(ref("FileVersion"))),
    "inspect_read": {"allOf": [ref("FileVersion"), _object(content=_or_null(TEXT), encoding=_or_null(TEXT), url=_or_null(TEXT))]},
    "inspect_history": _object(versions=_list(ref("FileVersion"))),
    "inspect_diff": _object(patch=_or_null(TEXT)),
    "inspect_changes": _object(events=_list(ref("FileVersion")), cursor=TEXT, more=_SWITCH, gap=_SWITCH),
    "commands": _object(commands=_list(ref("Command"))),
    "events": _object(events=_list(ref("ServerMessage")), next=_WHOLE, whole=_SWITCH),
    "tell": _TABLE,
    "discard": _object(discarded=TEXT),
    "commit": _object(commit=_WHOLE, skipped=_list(TEXT)),
    "url": _object(url=TEXT),
    "issue_token": _object(name=TEXT, token=TEXT),
    "tenants": _object(tenants=_list(_object(name=TEXT, credentials=_TABLE))),
    "revoke": _object(revoked=TEXT),
}  # fmt: skip
_SIZES = {"bytes": _WHOLE, "entries": _WHOLE, "createdAt": _WHOLE}
_OUTCOME = _object(commit=_or_null(_WHOLE), denied=_list(_object(host=TEXT, port=_WHOLE, reason=TEXT)), skipped=_list(TEXT))  # fmt: skip
SCHEMAS: dict[str, Json] = {
    "Policy": {"anyOf": [TEXT, _TABLE, _list({"anyOf": [TEXT, _TABLE]})], "description": "deny-all, allow-all, or services and domains"},
    "Workspace": _object(name=TEXT, metadata=_TABLE, policy=ref("Policy"), ports=_list(_WHOLE), quotaBytes=_WHOLE, head=_WHOLE, lease=_or_null(_TABLE), **_SIZES),
    "Entry": _object(path=TEXT, kind=TEXT | {"enum": ["file", "folder", "link"]}, mode=_WHOLE, size=_WHOLE, sha256=_or_null(TEXT), modifiedAt=_or_null({"type": "integer"})),
    "FileVersion": _object(path=TEXT, version=_WHOLE, commit=_WHOLE, kind=TEXT | {"enum": ["file", "folder", "link", "deleted"]}, size=_WHOLE, sha256=_or_null(TEXT), modifiedAt=_or_null({"type": "integer"})),
    "Commit": _object(number=_WHOLE, kind=TEXT, source=_or_null(TEXT), changed=_WHOLE, **_SIZES),
    "Change": _object(path=TEXT, change=TEXT | {"enum": ["added", "modified", "deleted"]}, before=_or_null(ref("Entry")), after=_or_null(ref("Entry")), patch=_or_null(TEXT)),
    "Command": _object(id=TEXT, command=TEXT, args=_list(TEXT), cwd=TEXT, envNames=_list(TEXT), outputEncoding=TEXT, policy=ref("Policy"), session=_or_null(TEXT), createdAt=_WHOLE, status=TEXT | {"enum": ["running", "finished"]}, result=_or_null({"allOf": [ref("Result"), _OUTCOME]})),
    "Session": _object(id=TEXT, workspace=TEXT, expiresAt=_WHOLE, onExpiry=_FIELDS["onExpiry"], policy=ref("Policy"), processes=_list(TEXT)),
}  # fmt: skip


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _entry(name: str, operation: Operation, answer: Json) -> Json:
    fields = {field: _FIELDS.get(field, TEXT) for field in operation.fields}
    fields |= {"to": _WHOLE} if name.endswith("diff") else {}
    needed = _NEEDED.get(name, "").split()
    places = [{"name": n, "in": "path", "required": True, "schema": TEXT} for n in re.findall(r"\{(\w+)\}", operation.path)]  # fmt: skip
    failure = {"description": "The message has the cause; a 409 has `reason` and `lease` too", "content": _json(ref("Error"))}  # fmt: skip
    entry: Json = {
        "operationId": camel_case(f"workspace_{name}"),
        "tags": ["Workspaces"],
        "summary": operation.summary,
        "security": [{"operator": []}, {"tenant": []}],
        "parameters": places,
        "responses": {str(operation.status): answer, "default": failure},
    }
    if operation.has_json_body:
        body = {"type": "object", "properties": fields, "required": needed, "additionalProperties": False}  # fmt: skip
        return entry | {"requestBody": {"required": bool(needed), "content": _json(body)}}
    places += [{"name": n, "in": "query", "required": n in needed, "schema": s} for n, s in fields.items()]  # fmt: skip
    return entry | ({"requestBody": {"content": _BYTES}} if operation.method == "PUT" else {})


def paths() -> Json:
    stream = Operation(
        "GET", STREAM_PATH, (), "Watch a command and type into it, as with a run", 101
    )
    described: Json = {STREAM_PATH: {"get": _entry("stream", stream, {"description": "The WebSocket is open"})}}  # fmt: skip
    blob = Operation(
        "GET", "/blobs/{token}", (), "Get a large file, by an address from inspect/read"
    )
    described[blob.path] = {"get": _entry("blob", blob, {"description": "Done", "content": _BYTES}) | {"security": []}}  # fmt: skip
    for name, operation in OPERATIONS.items():
        answer = {"description": "Done", "content": _json(_ANSWERS[name]) if name in _ANSWERS else _BYTES}  # fmt: skip
        described.setdefault(operation.path, {})[operation.method.lower()] = _entry(
            name, operation, answer
        )
    return described
