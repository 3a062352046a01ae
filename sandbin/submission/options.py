"""The keyword arguments of the library and the client, and the request's fields for them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin.engine.request import Comparison, check_text
from sandbin.model.events import Encoding, to_text
from sandbin.model.limits import JSON_NAMES, LimitValues, read_overrides
from sandbin.model.wire import Json, camel_case, content_to_json

Files = Mapping[str, str | bytes] | Sequence[Mapping[str, Any]]


class RunOptions(TypedDict, total=False):
    stdin: str | bytes
    limits: LimitValues | None
    start: Literal["fresh"] | None
    buffered: bool
    files: Files | None
    args: Sequence[str]
    env: Mapping[str, str] | None
    compile_args: Sequence[str]
    collect: Sequence[str]
    output_encoding: Encoding
    cases: Sequence[Mapping[str, Any]] | None
    compare: Comparison | None
    tolerance: float | None
    checker: Mapping[str, Any] | None
    stop_on_failure: bool
    retry: bool


def _is_text(value: object) -> bool:
    try:
        return not isinstance(value, bytes) or value.decode() is not None
    except UnicodeDecodeError:
        return False


def _encoded(name: str, value: object, encoding: Encoding) -> object:
    if not _is_text(value) and encoding == "utf8":
        raise BadRequest(f'{name} is not UTF-8, so the run needs output_encoding="base64"')
    if isinstance(value, str) and encoding == "base64":
        value = check_text(name, value).encode()
    return to_text(value, encoding) if isinstance(value, bytes) else value


def _file(entry: object) -> object:
    if isinstance(entry, Mapping) and isinstance(entry.get("content"), bytes):
        return {**entry, **content_to_json(entry["content"])}
    return entry


def _shaped(values: object, prefix: str) -> Any:
    """What is of the wrong type goes on as it is, for the reader to name."""
    if not isinstance(values, Mapping):
        return values
    fields = {}
    for name, value in values.items():
        if name == "limits" and value is not None:
            value = {JSON_NAMES[k]: v for k, v in read_overrides(value, f"{prefix}limits").items()}
        elif name == "files" and isinstance(value, Mapping):
            value = [_file({"path": str(path), "content": data}) for path, data in value.items()]
        elif isinstance(value, list | tuple):
            value = list(map(_file, value) if name == "files" else value)
        elif isinstance(value, Mapping):
            value = _shaped(value, "checker.") if name == "checker" else dict(value)
        fields[camel_case(str(name))] = value
    return fields


def to_fields(language: str, code: str | None, options: RunOptions) -> Json:
    for name in options:
        if name not in RunOptions.__optional_keys__:
            hint = suggest(name, RunOptions.__optional_keys__)
            raise TypeError(f"a run takes no argument {name!r}{hint}")
    fields: Json = {"language": language, "code": code, **_shaped(options, "")}
    cases = []
    if isinstance(listed := fields.get("cases"), list):
        fields["cases"] = [_shaped(case, f"cases[{n}].") for n, case in enumerate(listed)]
        cases = [case for case in fields["cases"] if isinstance(case, dict)]
    readers = [holder for holder in (fields, *cases) if "stdin" in holder]
    if not all(_is_text(holder["stdin"]) for holder in readers):
        fields["stdinEncoding"] = "base64"
    for holder in readers:
        holder["stdin"] = _encoded("stdin", holder["stdin"], fields.get("stdinEncoding", "utf8"))
    encoding: Encoding = "base64" if fields.get("outputEncoding") == "base64" else "utf8"
    for case in cases:
        case["expected"] = _encoded("expected", case.get("expected"), encoding)
    return fields
