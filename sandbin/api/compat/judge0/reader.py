"""Reads one submission's fields into a request."""

import contextlib
import shlex
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import SplitResult

from sandbin._errors import BadRequest
from sandbin._units import KIB, quote
from sandbin.api.compat.context import RUN_MAIN, CompatContext, compile_args_like, program
from sandbin.api.compat.judge0.archive import unzip
from sandbin.api.compat.judge0.callbacks import read_callback_url
from sandbin.api.compat.judge0.multi_file import MULTI_FILE, multi_file_program
from sandbin.engine.languages.catalog import Language
from sandbin.engine.request import RunRequest
from sandbin.model import values
from sandbin.model.limits import Limits
from sandbin.model.wire import Json
from sandbin.submission.cases import room_for_output

# The limit that each field sets, and its unit.
LIMITS = {
    "cpu_time_limit": ("cpu_ms", 1000),
    "wall_time_limit": ("wall_clock_ms", 1000),
    "memory_limit": ("memory_bytes", KIB),
    "stack_limit": ("stack_bytes", KIB),
    "max_processes_and_or_threads": ("pids", 1),
    "max_file_size": ("file_size_bytes", KIB),
}
# Fields that are accepted and echoed but have no effect, with their defaults. A program always runs
# once, and its limits cover all its processes together.
NO_EFFECT: Json = {
    "number_of_runs": 1,
    "enable_per_process_and_thread_time_limit": False,
    "enable_per_process_and_thread_memory_limit": False,
}
MAX_RUNS = 20
# These ids' compilers default to C++14, where a global may be named `size` or `data`.
_OLDER_IDS, _OLDER_COMPILERS = (52, 53, 54, 76), {"cpp": ("-std=gnu++14",)}
ECHOED = ("compiler_options", "command_line_arguments", "callback_url", "additional_files")
_FALSE = ("", "0", "f", "false", "off")


class InvalidField(BadRequest):
    def __init__(self, field: str, complaint: str) -> None:
        super().__init__(f"{field} {complaint}")
        self.body = {field: [complaint]}


class Judge0Submission(NamedTuple):
    request: RunRequest
    language_id: int
    expected: bytes | None
    echoed: Json
    callback: SplitResult | None


@contextlib.contextmanager
def _about(field: str) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise InvalidField(field, str(error).removeprefix(f"{field} ")) from None


def _number(value: object) -> object:
    """Converts a numeric string to a number. Judge0 accepts those, since forms send them."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):
        return float(value[:40]) if value.strip() else None
    return value


def _switch(fields: Json, field: str) -> bool:
    return bool(value := fields.get(field)) and str(value).lower() not in _FALSE


def _text(value: object) -> object:
    """Converts a number or a boolean to text, as Judge0 does through Rails."""
    if isinstance(value, bool):
        return "t" if value else "f"
    return str(value) if isinstance(value, int | float) else value


def default_limits(context: CompatContext, below: Limits) -> Limits:
    wall_clock_ms = context.default("wall_clock_ms", 10_000)
    limits = below._replace(wall_clock_ms=wall_clock_ms, cpu_ms=context.default("cpu_ms", 5000))
    return context.unlimited(limits)


def _limits(
    context: CompatContext, fields: Json, language: Language, expected: bytes | None
) -> Limits:
    limits, chosen = default_limits(context, language.limits), {}
    for field, (name, unit) in LIMITS.items():
        value = _number(fields.get(field))
        if value == 0 and name == "cpu_ms":  # to Judge0, 0 is no limit
            limits = limits._replace(cpu_ms=None)
        elif value is not None and not (value == 0 and name in ("stack_bytes", "file_size_bytes")):
            with _about(field):
                chosen[name] = context.limit(field, value, name, unit)
    if "file_size_bytes" in chosen:  # Judge0's output goes to two files
        chosen["output_bytes"] = context.default("output_bytes", 2 * chosen["file_size_bytes"])
    elif expected:
        limits = room_for_output(limits, expected, context.ceilings["output_bytes"])
        limits = limits._replace(file_size_bytes=max(limits.file_size_bytes, limits.output_bytes))
    limits = limits.overridden(chosen)
    room_bytes = min(limits.file_size_bytes, limits.output_bytes)
    if expected and len(expected.rstrip()) > room_bytes:
        raise InvalidField(
            "expected_output", f"is larger than the {room_bytes} bytes that a run may write"
        )
    return limits


def _words(fields: Json, field: str) -> tuple[str, ...]:
    with _about(field):
        text = values.read_bytes(field, _text(fields.get(field)) or "", "utf8").decode()
        try:
            if len(text) > 512:
                raise ValueError("it has more than 512 characters")
            return values.read_words(field, shlex.split(text))
        except ValueError as error:
            raise BadRequest(f"cannot be split into words: {error}") from None


def _compile_args(fields: Json, language: Language, number: int) -> tuple[str, ...]:
    own = _words(fields, field := "compiler_options")
    if own and (not language.entry.compile or language.name == MULTI_FILE):
        raise InvalidField(field, "setting compiler options is only allowed for compiled languages")
    usual = compile_args_like(language, _OLDER_COMPILERS if number in _OLDER_IDS else RUN_MAIN)
    if any(word.startswith("--edition") for word in own):  # rustc takes only one
        usual = tuple(word for word in usual if not word.startswith("--edition"))
    return (*usual, *own)


def _bytes(fields: Json, field: str, encoding: str) -> bytes | None:
    with _about(field):
        given = fields.get(field)
        return None if given is None else values.read_bytes(field, _text(given), encoding)


def _without_effect(fields: Json) -> Json:
    """Checks the fields that change nothing here, and returns them as they are shown."""
    if not isinstance(_number(fields.get("cpu_extra_time")), int | float | None):
        raise InvalidField("cpu_extra_time", "is not a number")
    if _switch(fields, "enable_network"):
        raise InvalidField("enable_network", "enabling network is not allowed")
    runs = 1 if (given := _number(fields.get("number_of_runs"))) is None else given
    if not isinstance(runs, int | float) or not 1 <= runs <= MAX_RUNS:
        raise InvalidField("number_of_runs", f"must be from 1 to {MAX_RUNS}")
    return {field: _switch(fields, field) for field in NO_EFFECT} | {"number_of_runs": int(runs)}


def _program(fields: Json, language: Language, encoding: str, room_bytes: int) -> RunRequest:
    source = _bytes(fields, "source_code", encoding) or b""
    is_multi_file = language.name == MULTI_FILE
    if bool(source.strip()) == is_multi_file:
        raise InvalidField("source_code", "must be blank" if is_multi_file else "can't be blank")
    archive = _bytes(fields, "additional_files", "base64")
    with _about("additional_files"):
        if is_multi_file and not archive:
            raise BadRequest("can't be blank")
        files = unzip(archive, room_bytes) if archive else []
        if is_multi_file:
            return multi_file_program(language, files)
        code = source.decode(errors="surrogateescape")  # a comment may be in any encoding
        return program(language, code, files, "additional_files")


def read_submission(
    context: CompatContext,
    languages: dict[int, Language],
    given: object,
    encoding: str,
    room_bytes: int,
) -> Judge0Submission:
    with _about("submission"):
        fields = values.check_object("submission", given)
    echoed = _without_effect(fields)
    number = _number(fields.get("language_id"))
    if number is None:
        raise InvalidField("language_id", "can't be blank")
    if not isinstance(number, int | float) or number not in languages:
        shown = f"{number:g}" if isinstance(number, float) else quote(number)
        raise InvalidField("language_id", f"language with id {shown} doesn't exist")
    language = languages[int(number)]
    run = _program(fields, language, encoding, room_bytes)
    with _about("callback_url"):
        callback = read_callback_url(fields.get("callback_url"), context.settings.callback_hosts)
    expected = _bytes(fields, "expected_output", encoding)
    run = run._replace(
        limits=_limits(context, fields, language, expected),
        stdin=_bytes(fields, "stdin", encoding) or b"",
        args=_words(fields, "command_line_arguments"),
        compile_args=_compile_args(fields, language, int(number)),
        compile_limits=context.unlimited(language.compile_limits),
        merge_stderr=_switch(fields, "redirect_stderr_to_stdout"),
        output_encoding="base64",
    )
    echoed |= {field: fields.get(field) or None for field in ECHOED}
    return Judge0Submission(run, int(number), expected, echoed, callback)
