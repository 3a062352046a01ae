"""Reads the fields of POST /runs, once, into a frozen request."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import quote
from sandbin.engine.languages.catalog import COMPILED_FILE, Catalog, Language
from sandbin.engine.request import (
    CHECKER_FILES,
    Case,
    Comparison,
    Grading,
    RunRequest,
    check_start,
    check_switch,
    check_text,
)
from sandbin.model.events import Encoding
from sandbin.model.files import GuestFile
from sandbin.model.limits import JSON_NAMES, Limits, read_json_limits
from sandbin.submission.values import (
    MAX_FILES,
    MAX_GLOBS,
    check_choice,
    check_layout,
    check_list,
    check_object,
    read_bytes,
    read_path,
    read_variables,
    read_words,
)

Fields = Mapping[str, Any]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)
_GRADING_FIELDS = ("compare", "tolerance", "checker", "stopOnFailure")
_PROGRAM_FIELDS = ("language", "code", "files", "compileArgs", "limits")
_FIELDS = frozenset(
    (
        *_PROGRAM_FIELDS,
        *_GRADING_FIELDS,
        "stdin",
        "closeStdin",
        "start",
        "buffered",
        "save",
        "retry",
    )
) | {"args", "env", "collect", "stdinEncoding", "outputEncoding", "cases"}
_ADVICE = {
    "expected": "; it belongs in an item of cases",
    "timeout": "; use limits.wallClockMs",
    "memory": "; use limits.memoryBytes",
    "input": "; use stdin",
} | {name: f"; use limits.{name}" for name in JSON_NAMES.values()}
_MAX_WARNINGS = 10


class RequestLimits(NamedTuple):
    """The most that a server lets a request ask for. A local run has no such bounds."""

    ceilings: Mapping[str, int] = {}
    cases: int | None = None
    cases_ms: int | None = None


def own_files(language: Language, source: str) -> tuple[str, ...]:
    return (source, COMPILED_FILE) if language.entry.compile else (source,)


def _limits(below: Limits, fields: Fields, bounds: RequestLimits, prefix: str) -> Limits:
    if fields.get("limits") is None:
        return below
    return below.overridden(read_json_limits(fields["limits"], bounds.ceilings, f"{prefix}limits"))


def _file(name: str, value: object) -> GuestFile:
    fields = check_object(name, value, ("path", "content", "encoding", "executable"))
    encoding = check_choice(f"{name}.encoding", fields.get("encoding"), ENCODINGS)
    return GuestFile(
        read_path(f"{name}.path", fields.get("path")),
        read_bytes(f"{name}.content", fields.get("content"), encoding),
        0o755 if check_switch(f"{name}.executable", fields.get("executable")) else 0o644,
    )


def _program(
    fields: Fields,
    catalog: Catalog,
    bounds: RequestLimits,
    prefix: str = "",
    given: Sequence[str] = (),
) -> RunRequest:
    if fields.get("language") is None:
        raise BadRequest(f"{prefix}language is missing; use {', '.join(catalog.available)}")
    label = f"{prefix}language"
    language = catalog.find(check_text(label, fields["language"]), label)
    code, source, files = fields.get("code"), language.entry.source, []
    if fields.get("files") is not None:
        listed = enumerate(check_list(f"{prefix}files", fields["files"], MAX_FILES))
        files = [_file(f"{prefix}files[{n}]", file) for n, file in listed]
        if code is None and (main := next((f for f in files if f.name == source), None)):
            files.remove(main)
            code = main.content.decode(errors="surrogateescape")
        check_layout(f"{prefix}files", files, (*own_files(language, source), *given))
    compile_args: tuple[str, ...] = ()
    if fields.get("compileArgs") is not None:
        compile_args = read_words(f"{prefix}compileArgs", fields["compileArgs"])
        if compile_args and not language.entry.compile:
            raise BadRequest(f"{prefix}compileArgs is given, but {language.name} is not compiled")
    return RunRequest(
        language,
        check_text(f"{prefix}code", code),
        _limits(language.limits, fields, bounds, prefix),
        files=tuple(files),
        compile_args=compile_args,
    )


def _ignored(fields: Fields) -> tuple[str, ...]:
    """Warn about unknown fields. They are not refused, because older clients send their own."""
    unknown = [name for name in fields if name not in _FIELDS and fields[name] is not None]
    warnings = [
        f"The field {quote(name)} was ignored{_ADVICE.get(name) or suggest(name, _FIELDS)}"
        for name in unknown[:_MAX_WARNINGS]
    ]
    if len(unknown) > _MAX_WARNINGS:
        warnings.append(f"{len(unknown) - _MAX_WARNINGS} more fields were ignored")
    return tuple(text if text.endswith("?") else f"{text}." for text in warnings)


def room_for_output(limits: Limits, expected: bytes, most_bytes: int | None) -> Limits:
    """Raise the output limit to twice the expected output's size, but at most to `most_bytes`.

    A correct output may be longer than the expected one, in line endings, spaces or digits.
    """
    wanted = min(2 * len(expected), most_bytes or 2 * len(expected))
    return limits._replace(output_bytes=max(limits.output_bytes, wanted))


def _sets_output_cap(fields: Fields) -> bool:
    return (fields.get("limits") or {}).get("outputBytes") is not None


def _fit_output(
    name: str, case: Case, fields: Fields, is_chosen: bool, bounds: RequestLimits
) -> Case:
    """Make sure the expected output fits the limit, or a correct program would be cut off."""
    limits, expected = case.limits, case.expected or b""
    if not is_chosen:
        limits = room_for_output(limits, expected, bounds.ceilings.get("output_bytes"))
    if len(expected) > limits.output_bytes and fields.get("checker") is None:
        is_exact = str(fields.get("compare")).lower() == "exact"
        if len(expected if is_exact else expected.rstrip()) > limits.output_bytes:
            cap = "limits.outputBytes is" if is_chosen else "this server allows an output of"
            size = f"{name}.expected has {len(expected)} bytes"
            raise BadRequest(f"{size}, but {cap} {limits.output_bytes}")
    return case._replace(limits=limits)


def _case(
    name: str, value: object, run: RunRequest, stdin_encoding: str, bounds: RequestLimits
) -> Case:
    fields = check_object(name, value, ("stdin", "expected", "args", "limits"))
    stdin, expected, args = fields.get("stdin"), fields.get("expected"), fields.get("args")
    return Case(
        b"" if stdin is None else read_bytes(f"{name}.stdin", stdin, stdin_encoding),
        None if expected is None else read_bytes(f"{name}.expected", expected, run.output_encoding),
        run.args if args is None else read_words(f"{name}.args", args),
        _limits(run.limits, fields, bounds, f"{name}."),
    )


def _grading(
    fields: Fields, run: RunRequest, stdin_encoding: str, catalog: Catalog, bounds: RequestLimits
) -> Grading:
    if not (listed := check_list("cases", fields["cases"], bounds.cases)):
        raise BadRequest("cases is empty; give at least one, or leave it out")
    if run.stdin:
        raise BadRequest("stdin cannot go with cases; give each case its own")
    cases = []
    for number, given in enumerate(listed):
        case = _case(name := f"cases[{number}]", given, run, stdin_encoding, bounds)
        is_chosen = _sets_output_cap(fields) or _sets_output_cap(given)
        cases.append(_fit_output(name, case, fields, is_chosen, bounds))
    compare, tolerance, checker = map(fields.get, _GRADING_FIELDS[:3])
    if checker is not None:
        if compare is not None or tolerance is not None:
            raise BadRequest("checker cannot go with compare or tolerance")
        checker = check_object("checker", checker, _PROGRAM_FIELDS)
        checker = _program(checker, catalog, bounds, "checker.", CHECKER_FILES)
    how: Comparison = check_choice("compare", compare, get_args(Comparison))
    if tolerance is not None:
        if type(tolerance) not in (int, float) or not 0 <= tolerance <= 1e9:
            raise BadRequest(f"tolerance is {quote(tolerance)}; it must be a number, 0 or more")
        if compare is not None and how != "floats":
            raise BadRequest(f"tolerance cannot go with compare {quote(compare)}")
        how = "floats"
    grading = Grading(
        tuple(cases),
        how,
        checker=checker and checker._replace(buffered=True, merge_chunks=True),
        stop_on_failure=check_switch("stopOnFailure", fields.get("stopOnFailure")),
        total_ms=bounds.cases_ms,
    )
    return grading if tolerance is None else grading._replace(tolerance=tolerance)


def read_request(
    fields: Fields, catalog: Catalog, bounds: RequestLimits, *, wait: bool
) -> RunRequest:
    """Validate a request. `wait` means that nobody streams the run or writes to its stdin."""
    get, has_cases = fields.get, fields.get("cases") is not None
    run = _program(fields, catalog, bounds)
    stdin_encoding = check_choice("stdinEncoding", get("stdinEncoding"), ENCODINGS)
    globs = enumerate(check_list("collect", get("collect"), MAX_GLOBS))
    run = run._replace(
        stdin=b"" if get("stdin") is None else read_bytes("stdin", get("stdin"), stdin_encoding),
        close_stdin=check_switch("closeStdin", get("closeStdin")) or wait or has_cases,
        fresh=check_start(get("start")),
        buffered=check_switch("buffered", get("buffered"), default=has_cases),
        merge_chunks=wait,
        warnings=_ignored(fields),
        args=() if get("args") is None else read_words("args", get("args")),
        env={} if get("env") is None else read_variables(get("env")),
        collect=tuple(read_path(f"collect[{n}]", glob) for n, glob in globs),
        output_encoding=check_choice("outputEncoding", get("outputEncoding"), ENCODINGS),
    )
    if has_cases:
        return run._replace(grading=_grading(fields, run, stdin_encoding, catalog, bounds))
    for name in _GRADING_FIELDS:
        if get(name) is not None and not (name == "stopOnFailure" and get(name) is False):
            raise BadRequest(f"{name} is given, but cases is not")
    return run
