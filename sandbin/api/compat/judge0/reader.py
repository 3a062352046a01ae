"""Reads one submission's fields into a request."""

import contextlib
import shlex
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import SplitResult

from sandbin._errors import BadRequest
from sandbin._units import KIB, quote
from sandbin._wire import Json
from sandbin.api.compat.door import Door, program
from sandbin.api.compat.judge0.archive import unzip
from sandbin.api.compat.judge0.callbacks import read_callback_url
from sandbin.engine.languages import Language
from sandbin.engine.limits import Limits
from sandbin.engine.request import RunRequest, check_switch
from sandbin.submission import values

# The limit that each field sets, and its unit.
LIMITS = {
    "cpu_time_limit": ("cpu_ms", 1000),
    "wall_time_limit": ("wall_clock_ms", 1000),
    "memory_limit": ("memory_bytes", KIB),
    "stack_limit": ("stack_bytes", KIB),
    "max_processes_and_or_threads": ("pids", 1),
    "max_file_size": ("file_size_bytes", KIB),
}
# What cannot be anything else here.
FIXED = {
    "number_of_runs": 1,
    "enable_per_process_and_thread_time_limit": False,
    "enable_per_process_and_thread_memory_limit": False,
    "enable_network": False,
}
ECHOED = ("compiler_options", "command_line_arguments", "callback_url", "additional_files")
_FIELDS = (
    *("source_code", "language_id", "stdin", "expected_output", "redirect_stderr_to_stdout"),
    *("cpu_extra_time", *LIMITS, *FIXED, *ECHOED),
)
_WORDS = {"true": True, "false": False, "": None}


class Invalid(BadRequest):
    def __init__(self, field: str, complaint: str) -> None:
        super().__init__(f"{field} {complaint}")
        self.body = {field: [complaint]}


class Submission(NamedTuple):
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
        raise Invalid(field, str(error).removeprefix(f"{field} ")) from None


def _scalar(value: object) -> object:
    """Judge0 takes numbers and switches as strings too, as a form sends them."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):
        return _WORDS[value.lower()] if value.lower() in _WORDS else float(value[:40])
    return value


def default_limits(door: Door, below: Limits) -> Limits:
    wall_clock_ms = door.default("wall_clock_ms", 10_000)
    return below._replace(wall_clock_ms=wall_clock_ms, cpu_ms=door.default("cpu_ms", 5000))


def _limits(door: Door, fields: Json, language: Language) -> Limits:
    chosen = {}
    for field, (name, unit) in LIMITS.items():
        if (value := _scalar(fields.get(field))) is not None:
            with _about(field):
                chosen[name] = door.limit(field, value, name, unit)
    if "file_size_bytes" in chosen:  # Judge0's output goes to two files
        chosen["output_bytes"] = door.default("output_bytes", 2 * chosen["file_size_bytes"])
    return default_limits(door, language.limits).overridden(chosen)


def _words(fields: Json, field: str) -> tuple[str, ...]:
    with _about(field):
        text = values.read_bytes(field, fields.get(field) or "", "utf8").decode()
        try:
            if len(text) > 512:
                raise ValueError("it has more than 512 characters")
            return values.read_words(field, shlex.split(text))
        except ValueError as error:
            raise BadRequest(f"cannot be split into words: {error}") from None


def _bytes(fields: Json, field: str, encoding: str) -> bytes | None:
    with _about(field):
        given = fields.get(field)
        return None if given is None else values.read_bytes(field, given, encoding)


def _check_fixed(fields: Json) -> None:
    if not isinstance(_scalar(fields.get("cpu_extra_time")), int | float | None):
        raise Invalid("cpu_extra_time", "is not a number")
    for field, given in fields.items():
        if field not in _FIELDS and given is not None:
            raise Invalid(field[:80], "is not a field that sandbin takes")
        if field in FIXED and _scalar(given) not in (None, FIXED[field]):
            raise Invalid(field, f"can only be {quote(FIXED[field])} on sandbin")


def read_submission(
    door: Door, languages: dict[int, Language], given: object, encoding: str, room_bytes: int
) -> Submission:
    with _about("submission"):
        fields = values.check_object("submission", given)
    _check_fixed(fields)
    number = _scalar(fields.get("language_id"))
    if number is None:
        raise Invalid("language_id", "can't be blank")
    if not isinstance(number, int | float) or number not in languages:
        shown = f"{number:g}" if isinstance(number, float) else quote(number)
        raise Invalid("language_id", f"language with id {shown} doesn't exist")
    language = languages[int(number)]
    if not (source := _bytes(fields, "source_code", encoding)) or not source.strip():
        raise Invalid("source_code", "can't be blank")
    try:
        code = source.decode()
    except UnicodeDecodeError:
        raise Invalid("source_code", "is not UTF-8") from None
    archive = _bytes(fields, "additional_files", "base64")
    with _about("additional_files"):
        run = program(
            language, code, unzip(archive, room_bytes) if archive else [], "additional_files"
        )
    if (compile_args := _words(fields, "compiler_options")) and not language.entry.compile:
        raise Invalid(
            "compiler_options", "setting compiler options is only allowed for compiled languages"
        )
    with _about(field := "redirect_stderr_to_stdout"):
        merge_stderr = check_switch(field, _scalar(fields.get(field)))
    with _about("callback_url"):
        callback = read_callback_url(fields.get("callback_url"), door.settings.callback_hosts)
    run = run._replace(
        limits=_limits(door, fields, language),
        stdin=_bytes(fields, "stdin", encoding) or b"",
        args=_words(fields, "command_line_arguments"),
        compile_args=compile_args,
        merge_stderr=merge_stderr,
        output_encoding="base64",
    )
    echoed = {field: fields.get(field) or None for field in ECHOED}
    return Submission(
        run, int(number), _bytes(fields, "expected_output", encoding), echoed, callback
    )
