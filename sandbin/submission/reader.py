"""Turns the fields of POST /runs into a frozen request, and checks how they go together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import quote
from sandbin.engine.languages.catalog import COMPILED_FILE, Catalog, Language
from sandbin.engine.request import CHECKER_FILES, Case, Grading, RunRequest
from sandbin.model.files import GuestFile
from sandbin.model.images import OPERATOR_NAME, ImageName
from sandbin.model.limits import JSON_NAMES, Limits, read_json_limits
from sandbin.model.operations.runs import RunCase, RunProgram, StartRun
from sandbin.model.schema import fields_of
from sandbin.model.values import (
    check_layout,
    check_list,
    check_text,
    read_bytes,
)
from sandbin.model.wire import Json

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
    tenant: str = OPERATOR_NAME  # whose images it may name


def own_files(language: Language, source: str) -> tuple[str, ...]:
    return (source, COMPILED_FILE) if language.entry.compile else (source,)


def _limits(below: Limits, given: Json | None, bounds: RequestLimits, prefix: str) -> Limits:
    if given is None:
        return below
    return below.overridden(read_json_limits(given, bounds.ceilings, f"{prefix}limits"))


def _program(
    fields: RunProgram,
    catalog: Catalog,
    bounds: RequestLimits,
    prefix: str = "",
    given: Sequence[str] = (),
) -> RunRequest:
    if fields.language is None:
        raise BadRequest(f"{prefix}language is missing; use {', '.join(catalog.available)}")
    label = f"{prefix}language"
    find = catalog.for_image if fields.image else catalog.find
    language = find(check_text(label, fields.language), label)
    code, source = fields.code, language.entry.source
    files = [
        GuestFile(
            file.path,
            read_bytes(f"{prefix}files[{n}].content", file.content, file.encoding),
            0o755 if file.executable else 0o644,
        )
        for n, file in enumerate(fields.files)
    ]
    if code is None and (main := next((f for f in files if f.name == source), None)):
        files.remove(main)
        code = main.content.decode(errors="surrogateescape")
    check_layout(f"{prefix}files", files, (*own_files(language, source), *given))
    if fields.compile_args and not language.entry.compile:
        raise BadRequest(f"{prefix}compileArgs is given, but {language.name} is not compiled")
    return RunRequest(
        language,
        check_text(f"{prefix}code", code),
        _limits(language.limits, fields.limits, bounds, prefix),
        files=tuple(files),
        compile_args=fields.compile_args,
        image=ImageName(bounds.tenant, fields.image) if fields.image else None,
    )


def _ignored(fields: Json) -> tuple[str, ...]:
    """Warn about unknown fields. They are not refused, because older clients send their own."""
    known = fields_of(StartRun)
    unknown = [name for name in fields if name not in known and fields[name] is not None]
    warnings = [
        f"The field {quote(name)} was ignored{_ADVICE.get(name) or suggest(name, known)}"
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


def _case(
    name: str, case: RunCase, fields: StartRun, limits: Limits, bounds: RequestLimits
) -> Case:
    """Reads a case. Its expected output must fit the limit, or a right answer would be cut off."""
    stdin = read_bytes(f"{name}.stdin", case.stdin, fields.stdin_encoding)
    expected = read_bytes(f"{name}.expected", case.expected or "", fields.output_encoding)
    limits = _limits(limits, case.limits, bounds, f"{name}.")
    is_chosen = any((each.limits or {}).get("outputBytes") is not None for each in (fields, case))
    if not is_chosen:
        limits = room_for_output(limits, expected, bounds.ceilings.get("output_bytes"))
    least_bytes = len(expected if fields.compare == "exact" else expected.rstrip())
    if least_bytes > limits.output_bytes and not fields.checker:
        cap = "limits.outputBytes is" if is_chosen else "this server allows an output of"
        size = f"{name}.expected has {len(expected)} bytes"
        raise BadRequest(f"{size}, but {cap} {limits.output_bytes}")
    args = fields.args if case.args is None else case.args
    return Case(stdin, None if case.expected is None else expected, args, limits)


def _grading(fields: StartRun, run: RunRequest, catalog: Catalog, bounds: RequestLimits) -> Grading:
    compare, tolerance, checker = fields.compare, fields.tolerance, None
    if not (cases := check_list("cases", fields.cases, bounds.cases)):
        raise BadRequest("cases is empty; give at least one, or leave it out")
    if run.stdin:
        raise BadRequest("stdin cannot go with cases; give each case its own")
    if fields.checker:
        if compare or tolerance is not None:
            raise BadRequest("checker cannot go with compare or tolerance")
        checker = _program(fields.checker, catalog, bounds, "checker.", CHECKER_FILES)
    if tolerance is not None and compare not in (None, "floats"):
        raise BadRequest(f"tolerance cannot go with compare {quote(compare)}")
    grading = Grading(
        tuple(_case(f"cases[{n}]", it, fields, run.limits, bounds) for n, it in enumerate(cases)),
        compare or "trimmed",
        checker=checker and checker._replace(buffered=True, merge_chunks=True),
        stop_on_failure=fields.stop_on_failure,
        total_ms=bounds.cases_ms,
    )
    return grading if tolerance is None else grading._replace(compare="floats", tolerance=tolerance)


def read_request(given: Json, catalog: Catalog, bounds: RequestLimits, *, wait: bool) -> RunRequest:
    """Validate a request. `wait` means that nobody streams the run or writes to its stdin."""
    fields = StartRun.read_known(given)
    has_cases = fields.cases is not None
    run = _program(fields, catalog, bounds)._replace(
        stdin=read_bytes("stdin", fields.stdin, fields.stdin_encoding),
        close_stdin=fields.close_stdin or wait or has_cases,
        fresh=fields.start is not None,
        buffered=has_cases if fields.buffered is None else fields.buffered,
        merge_chunks=wait,
        warnings=_ignored(given),
        args=fields.args,
        env=fields.env or {},
        collect=tuple(fields.collect),
        output_encoding=fields.output_encoding,
    )
    if has_cases:
        return run._replace(grading=_grading(fields, run, catalog, bounds))
    for name in ("compare", "tolerance", "checker", "stopOnFailure"):
        if given.get(name) is not None and given[name] is not False:
            raise BadRequest(f"{name} is given, but cases is not")
    return run
