"""Reads a request's cases, their groups, and how they are judged."""

from collections import Counter
from collections.abc import Sequence

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.engine.request import CHECKER_FILES, FEEDBACK_FOLDER, Case, Grading, Group, RunRequest
from sandbin.model.limits import Limits
from sandbin.model.operations.runs import RunCase, RunGroup, StartRun
from sandbin.model.values import check_layout, check_list, read_bytes
from sandbin.submission.programs import (
    RequestLimits,
    own_files,
    read_files,
    read_own_limits,
    read_program,
)


def room_for_output(limits: Limits, expected: bytes, most_bytes: int | None) -> Limits:
    """Raise the output limit to twice the expected output's size, but at most to `most_bytes`.

    A correct output may be longer than the expected one, in line endings, spaces or digits.
    """
    wanted = min(2 * len(expected), most_bytes or 2 * len(expected))
    return limits._replace(output_bytes=max(limits.output_bytes, wanted))


def _case(
    name: str, case: RunCase, fields: StartRun, run: RunRequest, bounds: RequestLimits
) -> Case:
    """Reads a case. Its expected output must fit the limit, or a right answer would be cut off."""
    stdin = read_bytes(f"{name}.stdin", case.stdin, fields.stdin_encoding)
    expected = read_bytes(f"{name}.expected", case.expected or "", fields.output_encoding)
    limits = read_own_limits(run.limits, case.limits, bounds, f"{name}.")
    is_chosen = any((each.limits or {}).get("outputBytes") is not None for each in (fields, case))
    if not is_chosen:
        limits = room_for_output(limits, expected, bounds.ceilings.get("output_bytes"))
    least_bytes = len(expected if fields.compare == "exact" else expected.rstrip())
    if least_bytes > limits.output_bytes and not (fields.checker or fields.interactor):
        cap = "limits.outputBytes is" if is_chosen else "this server allows an output of"
        size = f"{name}.expected has {len(expected)} bytes"
        raise BadRequest(f"{size}, but {cap} {limits.output_bytes}")
    args = fields.args if case.args is None else case.args
    if files := tuple(read_files(f"{name}.files", case.files)):
        replaced = {file.name for file in files}
        kept = [file for file in run.files if file.name not in replaced]
        check_layout(f"{name}.files", [*kept, *files], own_files(run.language, run.source_name))
    answer = None if case.expected is None else expected
    return Case(stdin, answer, args, limits, case.name, files=files)


def _groups(declared: Sequence[RunGroup], cases: Sequence[RunCase]) -> dict[str, RunGroup]:
    """Returns them by name. A case may name a group that is not declared, which sums."""
    groups = {group.name: group for group in declared}
    if len(groups) < len(declared):
        raise BadRequest("groups has a name twice")
    firsts = {case.group: n for n, case in reversed([*enumerate(cases)])}
    lasts = {case.group: n for n, case in enumerate(cases)}
    for group in declared:
        if not group.name or group.name not in firsts:
            raise BadRequest(f"groups has {quote(group.name)}, but no case is in it")
        for name in group.requires:
            if lasts.get(name, len(cases)) >= firsts[group.name]:
                why = "whose cases must all come before its own"
                raise BadRequest(f"the group {quote(group.name)} requires {quote(name)}, {why}")
    others = {case.group: RunGroup(name=case.group) for case in cases if case.group}
    return others | groups


def _with_scores(grading: Grading, fields: StartRun, given: Sequence[RunCase]) -> Grading:
    if not fields.groups and all(not case.group and case.score is None for case in given):
        return grading
    groups, sizes = _groups(fields.groups or (), given), Counter(case.group for case in given)
    places, cases = {name: n for n, name in enumerate(groups)}, []
    for n, (case, asked) in enumerate(zip(grading.cases, given, strict=True)):
        score = 1 if asked.score is None else asked.score
        if (group := groups.get(asked.group or "")) and group.score is not None:
            if asked.score is not None:
                raise BadRequest(f"cases[{n}] has a score, and so has its group; give only one")
            score = group.score / (sizes[group.name] if group.aggregate == "sum" else 1)
        cases.append(case._replace(score=score, group=places.get(asked.group or "")))
    read = (
        Group(
            it.name,
            aggregate=it.aggregate,
            stop_on_failure=it.stop_on_failure,
            requires=tuple(places[name] for name in it.requires),
        )
        for it in groups.values()
    )
    return grading._replace(cases=tuple(cases), groups=tuple(read), is_scored=True)


def read_grading(
    fields: StartRun, run: RunRequest, catalog: Catalog, bounds: RequestLimits
) -> Grading:
    compare, tolerance, protocol = fields.compare, fields.tolerance, fields.protocol or "testlib"
    if not (cases := check_list("cases", fields.cases, bounds.cases)):
        raise BadRequest("cases is empty; give at least one, or leave it out")
    if run.stdin:
        raise BadRequest("stdin cannot go with cases; give each case its own")
    programs = {}
    for role, given in (("checker", fields.checker), ("interactor", fields.interactor)):
        if given and (compare or tolerance is not None):
            raise BadRequest(f"{role} cannot go with compare or tolerance")
        if given:
            taken = (*CHECKER_FILES, *[FEEDBACK_FOLDER] * (protocol == "icpc"))
            program = read_program(given, catalog, bounds, f"{role}.", taken)
            programs[role] = program._replace(buffered=True, merge_chunks=True)
    if fields.protocol and not programs:
        raise BadRequest("protocol is given, but there is no checker or interactor")
    if protocol == "icpc" and len(programs) > 1:
        raise BadRequest("with the protocol icpc the interactor judges, so there is no checker")
    if tolerance is not None and compare not in (None, "floats"):
        raise BadRequest(f"tolerance cannot go with compare {quote(compare)}")
    grading = Grading(
        tuple(_case(f"cases[{n}]", it, fields, run, bounds) for n, it in enumerate(cases)),
        compare or "trimmed",
        checker=programs.get("checker"),
        stop_on_failure=fields.stop_on_failure,
        total_ms=bounds.cases_ms,
        interactor=programs.get("interactor"),
        protocol=protocol,
    )
    grading = _with_scores(grading, fields, cases)
    return grading if tolerance is None else grading._replace(compare="floats", tolerance=tolerance)
