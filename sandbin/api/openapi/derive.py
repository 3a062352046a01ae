"""Derives JSON Schemas from type annotations."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from sandbin.model import agents, events, workspaces
from sandbin.model.operations.runs import StartRun
from sandbin.model.schema import Field, Hint, fields_of, is_record
from sandbin.model.wire import Json

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# The types that have a schema of their own, under these names, in the document's components.
COMPONENTS: dict[type, str] = {
    StartRun: "Run",
    events.Result: "Result",
    events.CaseResult: "Result",
    events.File: "File",
    events.CommandResult: "CommandResult",
    workspaces.WorkspaceInfo: "Workspace",
    workspaces.Entry: "Entry",
    workspaces.FileVersion: "FileVersion",
    workspaces.Commit: "Commit",
    workspaces.Change: "Change",
    workspaces.CommandRecord: "Command",
    workspaces.SessionInfo: "Session",
    agents.AgentSessionSummary: "AgentSessionSummary",
    agents.AgentSessionState: "AgentSession",
    agents.Turn: "Turn",
    agents.ChangeSet: "ChangeSet",
    agents.Connection: "Connection",
}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def object_of(required: Json, optional: Json | None = None) -> Json:
    """Returns the schema of an object. Each of its fields is given as a schema or as a type."""
    fields = (required | (optional or {})).items()
    properties = {key: each if isinstance(each, dict) else schema_of(each) for key, each in fields}
    return {"type": "object", "properties": properties, "required": [*required]}


def or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


def record_of(fields: Mapping[str, Field], *, is_request: bool = False) -> Json:
    """Returns the schema of a record. A request may give null for what it may leave out."""
    required: Json = {}
    optional: Json = {}
    for key, (_, hint, is_required) in fields.items():
        hint = hint._replace(may_be_none=hint.may_be_none or (is_request and not is_required))
        (required if is_required else optional)[key] = describe(hint, is_request=is_request)
    return object_of(required, optional) | ({"additionalProperties": False} if is_request else {})


def describe(hint: Hint, *, is_request: bool = False) -> Json:
    kind, own = hint.kind, dict(hint.check.schema)
    origin, arguments = get_origin(kind), get_args(kind)
    if name := own.pop("component", None) or COMPONENTS.get(kind):
        schema = ref(str(name))
    elif isinstance(fields := own.pop("fields", None), dict):
        schema = object_of(fields)
    elif item := hint.item:
        schema = {"type": "array", "items": describe(item, is_request=is_request)}
    elif is_record(kind):
        schema = record_of(fields_of(kind), is_request=is_request)
    elif origin is Literal:
        schema = {"type": _TYPES[type(arguments[0])], "enum": [*arguments]}
    elif origin in (Union, UnionType):
        schema = {} if "type" in own else {"anyOf": [*map(schema_of, arguments)]}
    elif kind is Any:
        schema = {}
    elif origin in (dict, Mapping):
        values = arguments[1] is Any or schema_of(arguments[1])
        schema = {"type": "object", "additionalProperties": values}
    else:
        schema = {"type": _TYPES[kind]}
    return or_null(schema | own) if hint.may_be_none else schema | own


def schema_of(kind: object) -> Json:
    return describe(Hint.of(kind))
