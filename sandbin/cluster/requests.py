"""Encodes a validated request as JSON, to send it from a front end to a worker."""

import base64
import json
from collections.abc import Callable
from typing import NamedTuple

from sandbin.engine.languages.catalog import Language
from sandbin.engine.request import Case, Grading, RunRequest
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.wire import Json

_PLAIN = (
    "code",
    "close_stdin",
    "fresh",
    "buffered",
    "merge_chunks",
    "env",
    "output_encoding",
    "source",
    "compile_alone",
    "merge_stderr",
)
_WORDS = ("args", "compile_args", "collect", "runtime_options", "optional_libraries", "warnings")
_DEFAULTS = RunRequest._field_defaults


class QueuedRun(NamedTuple):
    request: RunRequest
    caller_label: str
    save: bool
    retry: bool


def kind_of(request: RunRequest) -> str:
    """Returns the languages that a worker needs for this request, as a JSON list."""
    checker = request.grading and request.grading.checker
    return json.dumps(sorted({each.language.name for each in (request, checker) if each}))


def _text(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _shape(request: RunRequest) -> Json:
    values = {name: getattr(request, name) for name in (*_PLAIN, *_WORDS, "compile_limits")}
    shaped = {name: value for name, value in values.items() if value != _DEFAULTS.get(name)}
    shaped |= {"language": request.language.name, "limits": request.limits}
    if request.stdin:
        shaped["stdin"] = _text(request.stdin)
    if request.files:
        shaped["files"] = [(name, _text(content), mode) for name, content, mode in request.files]
    if grading := request.grading:
        cases = [(_text(case.stdin), _text(case.expected), *case[2:]) for case in grading.cases]
        checker = grading.checker and _shape(grading.checker)
        shaped["grading"] = grading._asdict() | {"cases": cases, "checker": checker}
    return shaped


def _read(shaped: Json, language_of: Callable[[str], Language]) -> RunRequest:
    decode = base64.b64decode
    values: Json = shaped | {name: tuple(shaped.get(name, ())) for name in _WORDS}
    values |= {name: Limits(*shaped[name]) for name in shaped.keys() & {"limits", "compile_limits"}}
    values |= {
        "language": language_of(shaped["language"]),
        "stdin": decode(shaped.get("stdin", "")),
    }
    files = shaped.get("files", ())
    values["files"] = tuple(GuestFile(name, decode(content), mode) for name, content, mode in files)
    if grading := shaped.get("grading"):
        cases = tuple(
            Case(
                decode(stdin),
                None if wanted is None else decode(wanted),
                tuple(args),
                Limits(*limits),
            )
            for stdin, wanted, args, limits in grading["cases"]
        )
        checker = grading["checker"] and _read(grading["checker"], language_of)
        values["grading"] = Grading(**grading | {"cases": cases, "checker": checker})
    return RunRequest(**values)


def pack(queued: QueuedRun) -> bytes:
    return json.dumps([_shape(queued.request), *queued[1:]], separators=(",", ":")).encode()


def unpack(data: bytes, language_of: Callable[[str], Language]) -> QueuedRun:
    shaped, *rest = json.loads(data)
    return QueuedRun(_read(shaped, language_of), *rest)
