"""The named JSON Schemas of the bodies that the API takes or gives."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, get_args

from sandbin.api.openapi.derive import COMPONENTS, object_of, or_null, record_of
from sandbin.model.events import CommandResult, Encoding, File, Result, StreamName
from sandbin.model.limits import BOUNDS, JSON_NAMES
from sandbin.model.operations.runs import StartRun
from sandbin.model.schema import Check, fields_of
from sandbin.model.wire import OPTIONAL_FIELDS, Json
from sandbin.service.refusal import RefusalKind

TEXT: Json = {"type": "string"}
_Id = Annotated[str, Check(format="uuid")]
_Counts = dict[str, int]
_FILE = {"path": str, "content": str, "encoding": Encoding}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _message(kind: str, required: Json | None = None, optional: Json | None = None) -> Json:
    return object_of({"type": {"const": kind}, **(required or {})}, optional)


def _result(kind: type[Result]) -> Json:
    fields = fields_of(kind).items()
    schema = record_of(
        {k: f._replace(is_required=f.name not in OPTIONAL_FIELDS) for k, f in fields}
    )
    schema["properties"] |= {
        "shortened": {"type": "boolean", "description": "Only on a stream, to fit in 1 MiB"},
        "index": {"type": "integer", "description": "In a case's result"},
        "name": {"type": "string", "description": "In a case's result, if it has one"},
        "group": {"type": "string", "description": "In a case's result, if it is in one"},
    }
    return schema


def _declared(languages: Sequence[str], ceilings: Mapping[str, int]) -> dict[str, Json]:
    limits = {
        JSON_NAMES[name]: or_null(
            {"type": "integer", "minimum": least, "maximum": ceilings.get(name, most)}
        )
        for name, (least, most) in BOUNDS.items()
    }
    derived = {name: record_of(fields_of(k)) for k, name in COMPONENTS.items() if k is not File}
    return derived | {
        # Unknown fields of a run get a warning, and are not refused.
        "Run": record_of(fields_of(StartRun), is_request=True) | {"additionalProperties": True},
        "RunLimits": object_of({}, limits) | {"additionalProperties": False},
        "LanguageName": TEXT | {"enum": [*languages], "description": "Aliases work too"},
        "Result": _result(Result),
        "CommandResult": _result(CommandResult),
        "File": object_of(_FILE),
    }


def _metrics() -> dict[str, Json]:
    queue = ("running", "waiting", "keys", "maxConcurrency", "maxQueueLength", "maxPerKey")
    worker: Json = {"id": str, "host": str, "languages": list[str]}
    worker |= dict.fromkeys(("pid", "slots", "running", "commands"), int)
    step = {"finished": int, "refused": int, "p50Ms": float | None, "p95Ms": float | None}
    return {
        "Metrics": object_of(
            {
                **dict.fromkeys(("uptimeMs", "submitted", "accepted", "keysIssued"), int),
                "rejected": _Counts,
                "finished": object_of({"total": int, "byVerdict": _Counts, "byLanguage": _Counts}),
                "averages": object_of(dict.fromkeys(("durationMs", "cpuMs", "peakBytes"), float)),
                "queue": object_of(dict.fromkeys(queue, int)),
            },
            {"workers": _list(object_of(worker))},
        ),
        "Recent": object_of(
            {
                "stepMs": int,
                "steps": _list(object_of(step)),
                "pool": object_of({"parked": _Counts, "byStart": _Counts}),
            }
        ),
    }


def schemas(languages: Sequence[str], ceilings: Mapping[str, int]) -> dict[str, Json]:
    accepted = {"accepted": {"const": True}, "runId": _Id}
    result = {"result": Result}
    chunk = {"stream": StreamName, "text": str, "t": int}
    sample = {"t": int, "memBytes": int, "cpuMs": float}
    per_hour = {"requestsPerHour": Annotated[int, Check(description="Null with no quota")] | None}
    usage = {**per_hour, "used": int, "remaining": int | None, "resetAt": int}
    limits = object_of(dict.fromkeys(JSON_NAMES.values(), int | None))
    language = {
        **dict.fromkeys(("name", "source"), str),
        **dict.fromkeys(("version", "example"), str | None),
        **dict.fromkeys(("aliases", "extensions"), list[str]),
        "compiled": bool,
        "limits": limits,
    }
    verdict = TEXT | {"enum": ["bad_request", *get_args(RefusalKind)]}
    return {
        **_declared(languages, ceilings),
        **_metrics(),
        "Accepted": object_of({**accepted, "position": int}, {"warnings": list[str]}),
        "Ended": object_of({**accepted, **result}, {"warnings": list[str]}),
        "Refusal": object_of(
            {"accepted": {"const": False}, "verdict": verdict, "message": str},
            {"retryAfterMs": int},
        ),
        "Status": object_of(
            {"status": Literal["queued", "running", "finished"]}, {"position": int, **result}
        ),
        "UsableImages": object_of({"images": list[str]}),
        "Permalink": object_of(
            {
                "id": _Id,
                **dict.fromkeys(("version", "createdAt"), int),
                **dict.fromkeys(("language", "code", "stdin"), str),
                "chunks": _list(object_of(chunk)),
                "stats": _list(object_of(sample)),
                **result,
            },
            {
                "stdinEncoding": Literal["base64"],
                "closeStdin": bool,
                "limits": object_of({}, dict.fromkeys(JSON_NAMES.values(), int)),
                "terminal": object_of({"columns": int, "rows": int}),
                "image": str,
                "files": _list(object_of(_FILE, {"executable": bool})),
                **dict.fromkeys(("args", "compileArgs"), list[str]),
            },
        ),
        "ServerMessage": {
            "oneOf": [
                _message("queued", {"position": int}),
                _message("started"),
                _message("stats", sample),
                _message("chunk", chunk),
                _message("case", {"case": Result}),
                _message("finished", result),
                _message("error", {"message": str}),
            ]
        },
        "ClientMessage": {
            "oneOf": [
                _message(
                    "stdin", {"text": str}, {"id": TEXT | {"maxLength": 64}, "encoding": Encoding}
                ),
                _message("stdin_close"),
                _message("cancel"),
            ]
        },
        "NewKey": object_of({"key": str, **per_hour}),
        "Key": object_of({"key": str, **usage}),
        "Quota": object_of(
            {
                "caller": Literal["address", "key", "operator"],
                **usage,
                **dict.fromkeys(("keysOffered", "keyRequired"), bool),
            }
        ),
        "Languages": object_of({"languages": _list(object_of(language)), "ceilings": limits}),
        "Health": object_of({"status": str}),
        "Document": object_of({"openapi": str}),
        "Error": object_of({"message": str}),
    }
