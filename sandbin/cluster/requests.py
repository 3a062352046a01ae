"""Encodes a validated request as JSON, to send it from a front end to a worker.

The encoding follows the annotations of `RunRequest`. Redis may hold requests across an upgrade, so
a new field needs a default, and goes last.
"""

import base64
import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple, get_type_hints

from sandbin.engine.languages.catalog import Language
from sandbin.engine.request import Grading, RunRequest
from sandbin.model.schema import Hint


class QueuedRun(NamedTuple):
    request: RunRequest
    caller_label: str
    save: bool
    retry: bool


def kind_of(request: RunRequest) -> str:
    """Returns the languages that a worker needs for this request, as a JSON list."""
    own = {each.language.name for each in request.programs if not each.image}
    return json.dumps(sorted(own.union(request.problem.languages if request.problem else ())))


def _encode(value: Any) -> Any:
    if isinstance(value, RunRequest | Grading):
        left_out = RunRequest._field_defaults
        given = value._asdict().items()
        return {name: _encode(each) for name, each in given if each != left_out.get(name, ...)}
    if isinstance(value, tuple):
        return list(map(_encode, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.name if isinstance(value, Language) else value


@functools.cache
def _hints(kind: type) -> dict[str, Hint]:
    return {name: Hint.of(hint) for name, hint in get_type_hints(kind).items()}


def _decode(hint: Hint, value: Any, language_of: Callable[[str], Language]) -> Any:
    if value is None or isinstance(value, int):
        return value
    if hint.kind in (bytes, Language):
        return base64.b64decode(value) if hint.kind is bytes else language_of(value)
    if item := hint.item:
        return tuple(_decode(item, each, language_of) for each in value)
    if not hasattr(hint.kind, "_fields"):
        return value
    hints = _hints(hint.kind)
    given = value.items() if isinstance(value, dict) else zip(hints, value, strict=False)
    return hint.kind(**{name: _decode(hints[name], each, language_of) for name, each in given})


def pack(queued: QueuedRun) -> bytes:
    return json.dumps(_encode(queued), separators=(",", ":")).encode()


def unpack(data: bytes, language_of: Callable[[str], Language]) -> QueuedRun:
    queued: QueuedRun = _decode(Hint.of(QueuedRun), json.loads(data), language_of)
    return queued
