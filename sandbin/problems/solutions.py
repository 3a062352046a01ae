"""Reads the solutions in a package's `submissions` folder, and says whether a result fits one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.events import CaseResult, Result
from sandbin.problems.package import Package
from sandbin.problems.programs import Programs
from sandbin.problems.yaml_file import Table
from sandbin.workspace.registry.problem_definition import VERDICTS, Expectation, Solution

PARTIAL = "partially_accepted"
_MAX_SOLUTIONS = 500
_MAX_PATTERNS = 256
_FAILURES = VERDICTS[1:]
# For each folder, the verdicts that its cases may get, and those of which one must.
_FOLDERS: dict[str, tuple[Sequence[str], Sequence[str]]] = {
    "accepted": (["AC"], VERDICTS),
    "rejected": (VERDICTS, _FAILURES),
    "wrong_answer": (["AC", "WA"], ["WA"]),
    "time_limit_exceeded": (["AC", "TLE"], ["TLE"]),
    "run_time_error": (["AC", "RTE"], ["RTE"]),
    "brute_force": (["AC", "RTE", "TLE"], ["RTE", "TLE"]),
}
_OF_A_RULE = ("permitted", "required", "score", "message", "use_for_time_limit")
_OF_A_PROGRAM = ("language", "entrypoint", "authors", "model_solution")
_AS_ICPC = {"ok": "WA", "output_limit": "WA", "chunk_limit": "WA", "timeout": "TLE"}


def _expand(pattern: str) -> list[str]:
    """Expands braces, as in `*.{py,cpp}`."""
    patterns, done = [pattern], []
    while patterns:
        if found := re.search(r"\{([^{}]*)\}", text := patterns.pop()):
            patterns += [
                text[: found.start()] + it + text[found.end() :] for it in found[1].split(",")
            ]
        else:
            done.append(text)
        if len(patterns) + len(done) > _MAX_PATTERNS or len(pattern) > 200:
            raise BadRequest(
                f"submissions.yaml: {quote(pattern)} is too long, or has too many choices"
            )
    return done


def _matches(patterns: Sequence[str], path: str) -> bool:
    """A pattern also matches all that is below what it names."""
    parts = path.split("/")
    return any(
        len(wanted) <= len(parts) and all(map(fnmatchcase, parts, wanted))
        for wanted in (pattern.rstrip("/").split("/") for pattern in patterns)
    )


def _expectation(rule: Table, below: Expectation) -> Expectation:
    for key in ("permitted", "required"):
        if not {*rule.words(key)} <= {*VERDICTS}:
            raise rule.error(key, f"; it may have {', '.join(VERDICTS)}")
    bounds = [Table(rule.label, {"score": it}).number("score") or 0 for it in rule.words("score")]
    return below.replace(
        permitted=rule.words("permitted") or below.permitted,
        required=rule.words("required") or below.required,
        score=bounds and [bounds[0], bounds[-1]],
    )


def _expectations(
    kind: str, rules: Mapping[str, Table], *, is_current: bool
) -> Iterator[Expectation]:
    permitted, required = _FOLDERS.get(kind, (VERDICTS, VERDICTS))
    if not is_current and kind != "accepted":  # the older format asks only for one such case
        permitted = VERDICTS
    usual = Expectation(permitted=permitted, required=required)
    yield _expectation(rules[kind], usual) if kind in rules else usual
    for pattern, rule in rules.items():
        if pattern != kind:
            yield _expectation(rule, Expectation())
        for key in sorted(rule.values.keys() - {*_OF_A_RULE, *_OF_A_PROGRAM}):
            yield _expectation(rule.table(key).only(_OF_A_RULE), Expectation(cases=_expand(key)))


def read_solutions(
    package: Package, programs: Programs, rules: Mapping[str, Table], *, is_current: bool
) -> list[Solution]:
    """`rules` has the entries of submissions.yaml."""
    paths = [path for it in package.children("submissions") for path in package.children(it)]
    if max(len(paths), len(rules)) > _MAX_SOLUTIONS:
        raise BadRequest(f"submissions has more than {_MAX_SOLUTIONS} solutions, or rules")
    count = 0
    for key in (key for pattern, rule in rules.items() for key in (pattern, *rule.values)):
        if (
            key not in (*_OF_A_RULE, *_OF_A_PROGRAM)
            and (count := count + len(_expand(key))) > _MAX_PATTERNS
        ):
            raise BadRequest(f"submissions.yaml has more than {_MAX_PATTERNS} patterns")
    solutions, expanded = [], {pattern: _expand(pattern) for pattern in rules}
    for path in paths:
        kind = (name := path.removeprefix("submissions/")).partition("/")[0]
        own = {pattern: it for pattern, it in rules.items() if _matches(expanded[pattern], name)}
        said = {key: str(value) for rule in own.values() for key, value in rule.values.items()}
        if kind in (*_FOLDERS, PARTIAL) or own:
            files, main = programs.paths_in(path), said.get("entrypoint")
            main = main if main in files else None  # it may name a class
            is_timed = said.get("use_for_time_limit", "lower" * (kind == "accepted"))
            solutions.append(
                Solution(
                    name=name,
                    kind=kind,
                    program=programs.read(files, main, said.get("language")),
                    expectations=[*_expectations(kind, own, is_current=is_current)],
                    sets_time_limit=is_timed == "lower",
                )
            )
    return solutions


def _as_icpc(case: CaseResult) -> str:
    """Returns an empty string for a fault of the checker or of sandbin."""
    if case.passed or case.verdict in _AS_ICPC:
        return "AC" if case.passed else _AS_ICPC[case.verdict]
    return (
        "" if case.verdict in ("checker_error", "setup_failed", "spawn_failed", "killed") else "RTE"
    )


def _holds(expected: Expectation, result: Result) -> bool:
    def is_meant(name: str | None) -> bool:
        return not expected.cases or _matches(expected.cases, name or "")

    ran = [case for case in result.cases or () if case.verdict != "skipped"]
    verdicts = {_as_icpc(case) for case in ran if is_meant(case.name)}
    groups = [it.score for it in result.groups or () if it.name in expected.cases]
    scores = (groups if expected.cases else [result.score]) if expected.score else []
    return (
        verdicts <= {*expected.permitted}
        and (not verdicts.isdisjoint(expected.required) or {*expected.required} == {*VERDICTS})
        and all(expected.score[0] - 1e-6 <= (it or 0) <= expected.score[1] + 1e-6 for it in scores)
    )


def is_as_expected(solution: Solution, result: Result) -> bool:
    if all(case.verdict == "skipped" for case in result.cases or ()):
        return False
    most = float("inf") if result.max_score is None else result.max_score
    if solution.kind == PARTIAL and not 0 < (result.score or 0) < most:
        return False
    return all(_holds(expected, result) for expected in solution.expectations)
