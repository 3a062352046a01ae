"""Events and results as the contract's JSON, and back. camelCase goes no further than here."""

import json
import re
from dataclasses import fields
from operator import attrgetter
from typing import Any

from sandbin.engine.events import (
    Chunk,
    Compilation,
    Event,
    Finished,
    Queued,
    Result,
    Started,
    Stats,
)

Json = dict[str, Any]

_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def encode(value: object) -> bytes:
    return _encoder.encode(value).encode(errors="replace")


def _json_names(shape: type[Result | Compilation]) -> dict[str, str]:
    return {
        field.name: re.sub(r"_(.)", lambda match: match[1].upper(), field.name)
        for field in fields(shape)
    }


_RESULT_NAMES = _json_names(Result)
_COMPILATION_NAMES = _json_names(Compilation)
_result_values = attrgetter(*_RESULT_NAMES)


def result_to_json(result: Result) -> Json:
    shaped = dict(zip(_RESULT_NAMES.values(), _result_values(result), strict=True))
    if compilation := result.compile:
        shaped["compile"] = {
            json_name: getattr(compilation, name) for name, json_name in _COMPILATION_NAMES.items()
        }
    else:
        del shaped["compile"]
    return shaped


def result_from_json(shaped: Json) -> Result:
    values = {name: shaped[key] for name, key in _RESULT_NAMES.items() if key in shaped}
    if compilation := values.get("compile"):
        values["compile"] = Compilation(
            **{name: compilation[key] for name, key in _COMPILATION_NAMES.items()}
        )
    return Result(**{"message": "", **values})


def event_from_json(message: Json) -> Event | None:
    """None for a kind that a later server added."""
    match message["type"]:
        case "chunk":
            return Chunk(message["stream"], message["text"], message["t"])
        case "stats":
            return Stats(message["t"], message["memBytes"], message["cpuMs"])
        case "queued":
            return Queued(message["position"])
        case "started":
            return Started()
        case "finished":
            return Finished(result_from_json(message["result"]))
    return None
