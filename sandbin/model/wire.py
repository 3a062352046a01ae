"""Converts events and results to the API's camelCase JSON, and back."""

import functools
import re
from dataclasses import asdict, fields
from operator import attrgetter
from typing import Any

from sandbin.model.events import (
    CaseFinished,
    CaseResult,
    Chunk,
    CommandResult,
    Compilation,
    Denial,
    Event,
    File,
    Finished,
    GroupResult,
    Queued,
    Result,
    Started,
    Stats,
    to_bytes,
    to_text,
)
from sandbin.model.lazy_json import encode as encode
from sandbin.model.lazy_json import encode_exactly as encode_exactly

Json = dict[str, Any]


@functools.lru_cache(maxsize=256)
def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


# A result has these only if its request asked for them.
OPTIONAL_FIELDS = (
    "compile",
    "output_encoding",
    "files",
    "files_truncated",
    "cases",
    "passed",
    "warnings",
    "score",
    "max_score",
    "groups",
    "problem",
    "problem_version",
)
_RESULT_NAMES = {field.name: camel_case(field.name) for field in fields(Result)}
_ALWAYS = {name: key for name, key in _RESULT_NAMES.items() if name not in OPTIONAL_FIELDS}
_COMPILATION_NAMES = {field.name: camel_case(field.name) for field in fields(Compilation)}
_result_values = attrgetter(*_ALWAYS)


def content_to_json(content: bytes) -> Json:
    try:
        return {"content": content.decode(), "encoding": "utf8"}
    except UnicodeDecodeError:
        return {"content": to_text(content, "base64"), "encoding": "base64"}


def result_to_json(result: Result) -> Json:
    shaped = dict(zip(_ALWAYS.values(), _result_values(result), strict=True))
    if compilation := result.compile:
        shaped["compile"] = {
            json_name: getattr(compilation, name) for name, json_name in _COMPILATION_NAMES.items()
        }
    if result.output_encoding != "utf8":
        shaped["outputEncoding"] = result.output_encoding
    if result.files is not None:
        shaped["files"] = [{"path": f.path, **content_to_json(f.content)} for f in result.files]
        shaped["filesTruncated"] = result.files_truncated
    if result.passed is not None:
        shaped["passed"] = result.passed
    if result.warnings:
        shaped["warnings"] = [*result.warnings]
    if result.cases is not None:
        shaped["cases"] = [result_to_json(case) for case in result.cases]
    if result.score is not None:
        shaped |= {"score": result.score, "maxScore": result.max_score}
    if result.groups is not None:
        shaped["groups"] = [
            {"name": it.name, "passed": it.passed, "score": it.score, "maxScore": it.max_score}
            for it in result.groups
        ]
    if result.problem:
        shaped |= {"problem": result.problem, "problemVersion": result.problem_version}
    if isinstance(result, CaseResult):
        labels = {"index": result.index, "name": result.name, "group": result.group}
        shaped |= {key: value for key, value in labels.items() if value is not None}
    elif isinstance(result, CommandResult):
        denied = [asdict(denial) for denial in result.denied]
        shaped |= {"commit": result.commit, "denied": denied, "skipped": [*result.skipped]}
    return shaped


def _values(shaped: Json) -> Json:
    values: Json = {"message": ""} | {
        name: shaped[key] for name, key in _RESULT_NAMES.items() if key in shaped
    }
    if compilation := shaped.get("compile"):
        values["compile"] = Compilation(
            **{name: compilation[key] for name, key in _COMPILATION_NAMES.items()}
        )
    if (files := shaped.get("files")) is not None:
        values["files"] = tuple(
            File(f["path"], to_bytes(f["content"], f["encoding"])) for f in files
        )
    values["warnings"] = tuple(shaped.get("warnings", ()))
    if (cases := shaped.get("cases")) is not None:
        values["cases"] = tuple(map(_case_from_json, cases))
    if (groups := shaped.get("groups")) is not None:
        values["groups"] = tuple(
            GroupResult(
                name=it["name"], passed=it["passed"], score=it["score"], max_score=it["maxScore"]
            )
            for it in groups
        )
    return values


def _case_from_json(shaped: Json) -> CaseResult:
    return CaseResult(
        **_values(shaped), index=shaped["index"], name=shaped.get("name"), group=shaped.get("group")
    )


def command_result_from_json(shaped: Json) -> CommandResult:
    return CommandResult(
        **_values(shaped),
        commit=shaped["commit"],
        denied=tuple(Denial(d["host"], d["port"], d["reason"]) for d in shaped["denied"]),
        skipped=tuple(shaped["skipped"]),
    )


def result_from_json(shaped: Json) -> Result:
    return command_result_from_json(shaped) if "commit" in shaped else Result(**_values(shaped))


def event_from_json(message: Json) -> Event | None:
    """Parse an event. Returns None for an unknown type, which a newer server may send."""
    match message["type"]:
        case "chunk":
            return Chunk(message["stream"], message["text"], message["t"])
        case "stats":
            return Stats(message["t"], message["memBytes"], message["cpuMs"])
        case "queued":
            return Queued(message["position"])
        case "started":
            return Started()
        case "case":
            return CaseFinished(_case_from_json(message["case"]))
        case "finished":
            return Finished(result_from_json(message["result"]))
    return None
