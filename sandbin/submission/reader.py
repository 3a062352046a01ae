"""Turns the fields of POST /runs into a frozen request, and checks how they go together."""

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.engine.request import ProblemName, RunRequest, TerminalSize
from sandbin.model.limits import JSON_NAMES, read_json_limits
from sandbin.model.operations.runs import StartRun
from sandbin.model.schema import fields_of
from sandbin.model.values import read_bytes
from sandbin.model.wire import Json
from sandbin.submission.cases import read_grading
from sandbin.submission.programs import RequestLimits, read_program

_ADVICE = {
    "expected": "; it belongs in an item of cases",
    "timeout": "; use limits.wallClockMs",
    "memory": "; use limits.memoryBytes",
    "input": "; use stdin",
} | {name: f"; use limits.{name}" for name in JSON_NAMES.values()}
_MAX_WARNINGS = 10
_OF_CASES = ("compare", "tolerance", "checker", "interactor", "protocol", "groups")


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


def _on_a_problem(
    run: RunRequest, fields: StartRun, given: Json, bounds: RequestLimits
) -> RunRequest:
    # Collected files could carry a hidden test out.
    for name in (*_OF_CASES, "cases", "stdin", "args", "env", "collect"):
        if given.get(name) not in (None, "", [], {}):
            raise BadRequest(f"{name} cannot go with problem, which decides how the run is judged")
    problem = ProblemName(
        bounds.tenant,
        fields.problem or "",
        limits=tuple(read_json_limits(fields.limits or {}, bounds.ceilings).items()),
        stop_on_failure=fields.stop_on_failure or None,
        total_ms=bounds.cases_ms,
    )
    return run._replace(problem=problem)


def read_request(given: Json, catalog: Catalog, bounds: RequestLimits, *, wait: bool) -> RunRequest:
    """Validate a request. `wait` means that nobody streams the run or writes to its stdin."""
    fields = StartRun.read_known(given)
    has_cases = fields.cases is not None or fields.problem is not None
    if fields.problem is not None and fields.code is None and fields.files:
        source = catalog.for_image(str(fields.language)).entry.source
        if all(file.path != source for file in fields.files):  # the problem may bring its own
            fields = fields.replace(code="")
    run = read_program(fields, catalog, bounds)._replace(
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
    if has_cases and (fields.terminal or fields.plots):
        raise BadRequest(f"{'plots' if fields.plots else 'terminal'} cannot go with test cases")
    if size := fields.terminal:
        run = run._replace(terminal=TerminalSize(size.columns, size.rows))
    if fields.plots:
        run = run._replace(plots=True, collect=(*run.collect, "plot-*.png"))
    if fields.problem is not None:
        return _on_a_problem(run, fields, given, bounds)
    if has_cases:
        return run._replace(grading=read_grading(fields, run, catalog, bounds))
    for name in (*_OF_CASES, "stopOnFailure"):
        if given.get(name) is not None and given[name] is not False:
            raise BadRequest(f"{name} is given, but cases is not")
    return run
