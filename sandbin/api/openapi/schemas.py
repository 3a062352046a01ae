"""The JSON Schema of each body that the API takes or gives."""

from collections.abc import Mapping, Sequence
from typing import get_args

from sandbin.engine.request import Comparison
from sandbin.model.events import Encoding, Reason, Start, StreamName, Verdict
from sandbin.model.limits import BOUNDS, JSON_NAMES
from sandbin.model.wire import Json
from sandbin.service.refusal import RefusalKind
from sandbin.submission.values import MAX_FILES, MAX_GLOBS, MAX_WORDS

TEXT: Json = {"type": "string"}
_SWITCH: Json = {"type": "boolean"}
_WHOLE: Json = {"type": "integer", "minimum": 0}
_NUMBER: Json = {"type": "number", "minimum": 0}
_UUID: Json = {"type": "string", "format": "uuid"}
_COUNTS: Json = {"type": "object", "additionalProperties": _WHOLE}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


def _closed(required: Json, optional: Json) -> Json:
    return _object(required, optional) | {"additionalProperties": False}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _or_null(schema: Json, meaning: str | None = None) -> Json:
    nullable = schema | {"type": [schema["type"], "null"]}
    if "enum" in schema:
        nullable["enum"] = [*schema["enum"], None]
    return nullable | ({"description": meaning} if meaning else {})


def _word(*words: str) -> Json:
    return {"type": "string", "enum": [*words]}


def _message(kind: str, required: Json | None = None, optional: Json | None = None) -> Json:
    return _object({"type": _word(kind), **(required or {})}, optional)


def _run(languages: Sequence[str], ceilings: Mapping[str, int]) -> Json:
    limits = {
        JSON_NAMES[name]: _or_null(
            {"type": "integer", "minimum": least, "maximum": ceilings.get(name, most)}
        )
        for name, (least, most) in BOUNDS.items()
    }
    words = _or_null(_list(TEXT) | {"maxItems": MAX_WORDS})
    encoding = _or_null(_word(*get_args(Encoding)))
    own_limits = {"limits": _or_null(_closed({}, limits))}
    file = _closed(
        {"path": TEXT, "content": TEXT}, {"encoding": encoding, "executable": _or_null(_SWITCH)}
    )
    language = {
        "language": _word(*languages) | {"description": "Aliases and any letter case work too"}
    }
    program = {
        "code": _or_null(
            TEXT, "The source. It may instead be in `files`, under the language's `source` name"
        ),
        "files": _or_null(_list(file) | {"maxItems": MAX_FILES}),
        "compileArgs": words,
        **own_limits,
    }
    case = _closed(
        {}, {"stdin": _or_null(TEXT), "expected": _or_null(TEXT), "args": words, **own_limits}
    )
    return _object(
        language,
        {
            **program,
            "stdin": _or_null(TEXT, "Written before the program reads. Stdin then stays open"),
            "closeStdin": _or_null(_SWITCH, "Send EOF after `stdin`"),
            "start": _or_null(_word("fresh"), "A newly executed interpreter, not a fork"),
            "buffered": _or_null(_SWITCH, "Let the program buffer its output"),
            "save": _or_null(_SWITCH, "Whether to keep a permalink"),
            "retry": _or_null(_SWITCH, "In a cluster, start it again if its worker dies"),
            "args": words,
            "env": _or_null({"type": "object", "additionalProperties": TEXT}),
            "collect": _or_null(_list(TEXT) | {"maxItems": MAX_GLOBS}, "Globs of files to return"),
            **dict.fromkeys(("stdinEncoding", "outputEncoding"), encoding),
            "cases": _or_null(_list(case) | {"minItems": 1}),
            "compare": _or_null(_word(*get_args(Comparison))),
            "tolerance": _or_null(_NUMBER),
            "checker": _or_null(_closed(language, program)),
            "stopOnFailure": _or_null(_SWITCH),
        },
    )


def _result() -> Json:
    streams = {"stdout": TEXT, "stderr": TEXT}
    ending = {"exitCode": _or_null(_WHOLE), "durationMs": _NUMBER}
    return _object(
        {
            "id": _UUID,
            "verdict": _word(*get_args(Verdict)),
            "message": TEXT,
            "reason": _or_null(_word(*get_args(Reason))),
            "signal": _or_null(TEXT),
            **ending,
            **streams,
            **dict.fromkeys(("queuedMs", "cpuMs"), _NUMBER),
            **dict.fromkeys(("peakBytes", "oomKills", "pidsMaxHits"), _WHOLE),
            **dict.fromkeys(("truncated", "saved"), _SWITCH),
            "start": _word(*get_args(Start)),
            "limitedBy": _word("cgroup", "rlimit"),
        },
        {
            "compile": _object({**streams, **ending, "cached": _SWITCH}),
            "outputEncoding": _word("base64", "escaped"),
            "files": _list(ref("File")),
            **dict.fromkeys(("filesTruncated", "passed"), _SWITCH),
            "cases": _list(ref("Result")),
            "warnings": _list(TEXT),
            "shortened": _SWITCH
            | {"description": "Only on a stream, for a client that takes 1 MiB"},
            "index": _WHOLE | {"description": "In a case's result"},
        },
    )


def _metrics() -> dict[str, Json]:
    queue = ("running", "waiting", "keys", "maxConcurrency", "maxQueueLength", "maxPerKey")
    worker = {
        "id": TEXT,
        "host": TEXT,
        "languages": _list(TEXT),
        **dict.fromkeys(("pid", "slots", "running", "commands"), _WHOLE),
    }
    step = {
        "finished": _WHOLE,
        "refused": _WHOLE,
        **dict.fromkeys(("p50Ms", "p95Ms"), _or_null(_NUMBER)),
    }
    return {
        "Metrics": _object(
            {
                **dict.fromkeys(("uptimeMs", "submitted", "accepted", "keysIssued"), _WHOLE),
                "rejected": _COUNTS,
                "finished": _object({"total": _WHOLE, "byVerdict": _COUNTS, "byLanguage": _COUNTS}),
                "averages": _object(dict.fromkeys(("durationMs", "cpuMs", "peakBytes"), _NUMBER)),
                "queue": _object(dict.fromkeys(queue, _WHOLE)),
            },
            {"workers": _list(_object(worker))},
        ),
        "Recent": _object(
            {
                "stepMs": _WHOLE,
                "steps": _list(_object(step)),
                "pool": _object({"parked": _COUNTS, "byStart": _COUNTS}),
            }
        ),
    }


def schemas(languages: Sequence[str], ceilings: Mapping[str, int]) -> dict[str, Json]:
    accepted = {"accepted": {"const": True}, "runId": _UUID}
    result = {"result": ref("Result")}
    chunk = {"stream": _word(*get_args(StreamName)), "text": TEXT, "t": _WHOLE}
    sample = {"t": _WHOLE, "memBytes": _WHOLE, "cpuMs": _NUMBER}
    per_hour = {"requestsPerHour": _or_null(_WHOLE, "Null if there is no quota")}
    standing = {**per_hour, "used": _WHOLE, "remaining": _or_null(_WHOLE), "resetAt": _WHOLE}
    limits = _object(dict.fromkeys(JSON_NAMES.values(), _or_null(_WHOLE)))
    language = {
        **dict.fromkeys(("name", "source"), TEXT),
        **dict.fromkeys(("version", "example"), _or_null(TEXT)),
        **dict.fromkeys(("aliases", "extensions"), _list(TEXT)),
        "compiled": _SWITCH,
        "limits": limits,
    }
    return {
        "Run": _run(languages, ceilings),
        "Result": _result(),
        "File": _object({"path": TEXT, "content": TEXT, "encoding": _word(*get_args(Encoding))}),
        "Accepted": _object({**accepted, "position": _WHOLE}, {"warnings": _list(TEXT)}),
        "Ended": _object({**accepted, **result}, {"warnings": _list(TEXT)}),
        "Refusal": _object(
            {
                "accepted": {"const": False},
                "verdict": _word("bad_request", *get_args(RefusalKind)),
                "message": TEXT,
            },
            {"retryAfterMs": _WHOLE},
        ),
        "Status": _object(
            {"status": _word("queued", "running", "finished")}, {"position": _WHOLE, **result}
        ),
        "Permalink": _object(
            {
                "id": _UUID,
                **dict.fromkeys(("version", "createdAt"), _WHOLE),
                **dict.fromkeys(("language", "code", "stdin"), TEXT),
                "chunks": _list(_object(chunk)),
                "stats": _list(_object(sample)),
                **result,
            },
            {
                "stdinEncoding": _word("base64"),
                "files": _list(ref("File")),
                **dict.fromkeys(("args", "compileArgs"), _list(TEXT)),
            },
        ),
        "ServerMessage": {
            "oneOf": [
                _message("queued", {"position": _WHOLE}),
                _message("started"),
                _message("stats", sample),
                _message("chunk", chunk),
                _message("case", {"case": ref("Result")}),
                _message("finished", result),
                _message("error", {"message": TEXT}),
            ]
        },
        "ClientMessage": {
            "oneOf": [
                _message(
                    "stdin",
                    {"text": TEXT},
                    {"id": TEXT | {"maxLength": 64}, "encoding": _word(*get_args(Encoding))},
                ),
                _message("stdin_close"),
                _message("cancel"),
            ]
        },
        "NewKey": _object({"key": TEXT, **per_hour}),
        "Key": _object({"key": TEXT, **standing}),
        "Quota": _object(
            {
                "caller": _word("address", "key", "operator"),
                **standing,
                **dict.fromkeys(("keysOffered", "keyRequired"), _SWITCH),
            }
        ),
        "Languages": _object({"languages": _list(_object(language)), "ceilings": limits}),
        **_metrics(),
        "Health": _object({"status": TEXT}),
        "Document": _object({"openapi": TEXT}),
        "Error": _object({"message": TEXT}),
    }
