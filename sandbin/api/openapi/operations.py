"""Makes the OpenAPI entries of the declared operations that take a tenant's token."""

from typing import Any

from sandbin.api.openapi.derive import describe, object_of, record_of, ref, schema_of
from sandbin.model.operations import Endpoint, Operation
from sandbin.model.operations.agents import AGENT_OPERATIONS, FollowJournal
from sandbin.model.operations.images import IMAGE_OPERATIONS
from sandbin.model.operations.problems import PROBLEM_OPERATIONS
from sandbin.model.operations.tables import WORKSPACE_OPERATIONS
from sandbin.model.operations.workspaces import WatchCommand
from sandbin.model.schema import fields_of
from sandbin.model.wire import Json, camel_case

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key changes nothing",
    "schema": {"type": "string"},
}


class _GetBlob(Operation[bytes]):
    """Get a large file, by an address from inspect/read"""

    endpoint = Endpoint("blob", "GET", "/blobs/{token}")
    token: str


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _answer(kind: type[Operation[Any]]) -> Json:
    answer, key = kind.answer_type(), kind.endpoint.key
    if kind.endpoint.status == 101:
        return {"description": "The WebSocket is open"}
    if answer is bytes:
        return {"description": "Done", "content": _BYTES}
    if key or answer is type(None):
        return {"description": "Done", "content": _json(object_of({key: answer} if key else {}))}
    return {"description": "Done", "content": _json(schema_of(answer))}


def _entry(tag: str, kind: type[Operation[Any]]) -> Json:
    endpoint, fields = kind.endpoint, fields_of(kind)
    parameters = [
        {
            "name": key,
            "in": "path" if key in endpoint.places else "query",
            "required": field.is_required,
            "schema": describe(field.hint._replace(may_be_none=False)),
        }
        for key, field in fields.items()
        if key in endpoint.places or not endpoint.has_json_body
    ]
    failure = {
        "description": "The message has the cause; a 409 has `reason` and `lease` too",
        "content": _json(ref("Error")),
    }
    entry: Json = {
        "operationId": camel_case(
            endpoint.name
            if tag in ("Images", "Problems")
            else f"{tag.lower()[:-1]}_{endpoint.name}"
        ),
        "tags": [tag],
        "summary": kind.__doc__,
        "security": [] if kind is _GetBlob else [{"operator": []}, {"tenant": []}],
        "parameters": parameters + [_KEY] * endpoint.is_keyed,
        "responses": {str(endpoint.status): _answer(kind), "default": failure},
    }
    if endpoint.has_json_body:
        body = record_of({key: fields[key] for key in kind.own_fields()}, is_request=True)
        entry["requestBody"] = {"required": bool(body["required"]), "content": _json(body)}
    elif endpoint.method == "PUT":
        entry["requestBody"] = {"content": _BYTES}
    return entry


def operation_paths() -> Json:
    paths: Json = {}
    by_tag: dict[str, list[type[Operation[Any]]]] = {
        "Workspaces": [WatchCommand, _GetBlob, *WORKSPACE_OPERATIONS.values()],
        "Images": [*IMAGE_OPERATIONS.values()],
        "Problems": [*PROBLEM_OPERATIONS.values()],
        "Agents": [FollowJournal, *AGENT_OPERATIONS.values()],
    }
    for tag, kinds in by_tag.items():
        for kind in kinds:
            method, path = kind.endpoint.method.lower(), kind.endpoint.path
            paths.setdefault(path, {})[method] = _entry(tag, kind)
    return paths
