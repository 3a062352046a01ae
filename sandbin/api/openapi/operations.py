"""Makes an OpenAPI entry from a row of the tables in `model/operations.py`."""

from sandbin.api.openapi.schemas import TEXT, ref
from sandbin.model.operations import Operation
from sandbin.model.wire import Json, camel_case

WHOLE: Json = {"type": "integer", "minimum": 0}
SWITCH: Json = {"type": "boolean"}
TABLE: Json = {"type": "object"}
BYTES: Json = {"application/octet-stream": {"schema": TEXT | {"format": "binary"}}}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


def object_of(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": [*fields]}


def or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def describe(
    tag: str, name: str, operation: Operation, kinds: Json, needed: str, answer: Json | None
) -> Json:
    """Returns the OpenAPI entry of one operation.

    `kinds` has the schemas of the fields that are not strings. If `answer` is None, the response is
    a file.
    """
    fields = {field: kinds.get(field, TEXT) for field in operation.fields}
    required = needed.split()
    done: Json = {"description": "Done", "content": _json(answer) if answer else BYTES}
    done = {"description": "The WebSocket is open"} if operation.status == 101 else done
    places = [{"name": n, "in": "path", "required": True, "schema": TEXT} for n in operation.places]
    failure = {
        "description": "The message has the cause; a 409 has `reason` and `lease` too",
        "content": _json(ref("Error")),
    }
    entry: Json = {
        "operationId": camel_case(f"{tag.lower()[:-1]}_{name}"),
        "tags": [tag],
        "summary": operation.summary,
        "security": [{"operator": []}, {"tenant": []}],
        "parameters": places,
        "responses": {str(operation.status): done, "default": failure},
    }
    if operation.has_json_body:
        body = {
            "type": "object",
            "properties": fields,
            "required": required,
            "additionalProperties": False,
        }
        return entry | {"requestBody": {"required": bool(needed), "content": _json(body)}}
    places += [
        {"name": n, "in": "query", "required": n in required, "schema": s}
        for n, s in fields.items()
    ]
    return entry | ({"requestBody": {"content": BYTES}} if operation.method == "PUT" else {})
