"""Reads a full package from Polygon, whose checkers and interactors use testlib."""

import math
import posixpath
import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.problems.package import Package
from sandbin.problems.programs import Programs
from sandbin.workspace.registry.problem_definition import (
    VERDICTS,
    VERSION,
    Definition,
    Expectation,
    Include,
    Solution,
    StoredCase,
    StoredGroup,
    StoredProgram,
)

_FILE = "problem.xml"
_DRIVERS = {"grader.py": "__main__.py"}  # a compiler finds the other languages' by itself
_FULL = "download the full package for Linux, which has the generated tests"
# For each tag, the verdicts that a solution's cases may get, and those of which one must.
_TAGS = {
    "main": (["AC"], VERDICTS),
    "accepted": (["AC"], VERDICTS),
    "rejected": (VERDICTS, VERDICTS[1:]),
    "wrong-answer": (["AC", "WA"], ["WA"]),
    "presentation-error": (["AC", "WA"], ["WA"]),
    "time-limit-exceeded": (["AC", "TLE"], ["TLE"]),
    "memory-limit-exceeded": (["AC", "RTE"], ["RTE"]),
    "time-limit-exceeded-or-accepted": (["AC", "TLE"], VERDICTS),
    "time-limit-exceeded-or-memory-limit-exceeded": (["AC", "TLE", "RTE"], ["TLE", "RTE"]),
}


class _Builder(TreeBuilder):
    def doctype(self, *_: object) -> None:
        """Entities could make a small file stand for a huge one."""
        raise BadRequest(f"{_FILE} has a DOCTYPE, which sandbin does not support")


def _parse(package: Package) -> Element:
    parser = XMLParser(target=_Builder())
    try:
        parser.feed(package.read(_FILE))
        root: Element = parser.close()
    except (ParseError, ValueError, LookupError) as error:
        raise BadRequest(f"{_FILE} is not XML: {error}") from None
    return root


def _number(label: str, text: str | None) -> float:
    try:
        if 0 <= (number := float(text or "nan")) <= 1e15:
            return number
    except ValueError:
        pass
    raise BadRequest(f"{_FILE}: {label} is {quote(text)}; it must be a number")


def _test_path(tests: Element, tag: str, number: int) -> str:
    if not re.fullmatch(r"[^%]*%(0\d)?d[^%]*", pattern := tests.findtext(tag, "").strip()):
        raise BadRequest(f"{_FILE}: {tag} is {quote(pattern)}; it must be like tests/%02d")
    return pattern % number


def _cases(package: Package, tests: Element, *, needs_answers: bool) -> list[StoredCase]:
    cases = []
    for number, test in enumerate(tests.iterfind("tests/test"), 1):
        given, answer = (
            _test_path(tests, f"{it}-path-pattern", number) for it in ("input", "answer")
        )
        for path in (given, answer)[: 1 + needs_answers]:
            if path not in package:
                raise BadRequest(f"the package lacks {quote(path)}; {_FULL}")
        cases.append(
            StoredCase(
                name=posixpath.basename(given),
                input=package.store_test(given),
                answer=package.store_test(answer) if answer in package else None,
                is_sample=test.get("sample") == "true",
                score=_number("a test's points", test.get("points", "0")),
            )
        )
    return cases


def _groups(tests: Element, names: list[str | None], cases: list[StoredCase]) -> list[StoredGroup]:
    """`names` has each case's group."""
    declared = {group.get("name"): group for group in tests.iterfind("groups/group")}
    members: dict[str, list[int]] = {}
    for n, name in enumerate(names):
        if name:
            members.setdefault(name, []).append(n)
    groups, places = [], {name: n for n, name in enumerate(members)}
    for name, own in members.items():
        group = declared.get(name, Element("group"))
        needed = [it.get("group", "") for it in group.iterfind("dependencies/dependency")]
        for other in needed:
            if other not in members or members[other][-1] >= own[0]:
                why = "whose tests must all come before its own"
                raise BadRequest(f"{_FILE}: group {quote(name)} depends on {quote(other)}, {why}")
        is_whole = group.get("points-policy") == "complete-group"
        points = math.fsum(cases[n].score or 0 for n in own)
        groups.append(
            StoredGroup(
                name=name[:200],
                aggregate="all" if is_whole else "sum",
                score=points or _number("a group's points", group.get("points", "0")) * is_whole,
                stop_on_failure=is_whole,
                requires=[places[other] for other in needed],
            )
        )
    return groups


def _by_name(paths: list[str]) -> dict[str, str]:
    return {posixpath.basename(path): path for path in paths}


def _program(root: Element, programs: Programs, role: str) -> StoredProgram | None:
    if (source := root.find(f"assets/{role}/source")) is None:
        return None
    resources = [file.get("path", "") for file in root.iterfind("files/resources/file")]
    headers, path = [it for it in resources if it.endswith((".h", ".hpp"))], source.get("path", "")
    return programs.need(path, _by_name([*headers, path]), posixpath.basename(path))


def _language(programs: Programs, kind: str) -> str:
    """Polygon's types are like cpp.g++17, java11 and python.pypy3."""
    if re.fullmatch(r"python\.(pypy)?2", kind):
        return kind
    return "pypy" if "pypy" in kind and programs.name_of("pypy") else re.split(r"[.\d*]", kind)[0]


def _includes(root: Element, programs: Programs) -> list[Include]:
    """A resource for solutions is a grader, or its header."""
    paths: dict[str, list[str]] = {}
    for file in root.iterfind("files/resources/file"):
        if file.find("assets/asset[@name='solution']") is not None:
            for kind in re.split(r"[;,\s]+", file.get("for-types", "")):
                if language := programs.name_of(_language(programs, kind)):
                    paths.setdefault(language, []).append(file.get("path", ""))
    includes = []
    for language, own in paths.items():
        files = {_DRIVERS.get(name, name): path for name, path in _by_name(own).items()}
        includes.append(Include(language=language, files=programs.files(files)))
    return includes


def _solutions(root: Element, programs: Programs) -> list[Solution]:
    solutions = []
    for solution in root.iterfind("assets/solutions/solution"):
        if (tag := solution.get("tag", "")) in _TAGS and (
            source := solution.find("source")
        ) is not None:
            path, (permitted, required) = source.get("path", ""), _TAGS[tag]
            language = _language(programs, source.get("type", ""))
            solutions.append(
                Solution(
                    name=path.removeprefix("solutions/"),
                    kind="accepted" if tag == "main" else tag.replace("-", "_"),
                    program=programs.read(_by_name([path]), language=language),
                    expectations=[Expectation(permitted=permitted, required=required)],
                )
            )
    return solutions


def read_polygon(package: Package, catalog: Catalog) -> Definition:
    root, programs = _parse(package), Programs(package, catalog)
    judging, tests = root.find("judging"), root.find("judging/testset[@name='tests']")
    if judging is None or tests is None:
        raise BadRequest(f"{_FILE} has no testset named tests")
    for key, usual in (("input-file", "stdin"), ("output-file", "stdout"), ("run-count", "1")):
        if (value := judging.get(key) or usual) != usual:
            raise BadRequest(f"{_FILE}: {key} is {quote(value)}, which sandbin does not support")
    interactor = _program(root, programs, "interactor")
    cases = _cases(package, tests, needs_answers=not interactor)
    names = [test.get("group") for test in tests.iterfind("tests/test")]
    groups = _groups(tests, names, cases)
    places = {group.name: n for n, group in enumerate(groups)}
    is_scored = any(it.score for it in cases) or any(it.score for it in groups)
    titles = {name.get("language"): name.get("value", "") for name in root.iterfind("names/name")}
    return Definition(
        version=VERSION,
        format="polygon",
        title=titles.get("english", next(iter(titles.values()), ""))[:200],
        cases=[
            it.replace(group=places.get(name or "")) for it, name in zip(cases, names, strict=True)
        ],
        groups=groups,
        is_scored=is_scored,
        stop_on_failure=not is_scored,
        compare="tokens",
        points_are_percent=judging.get("treat-points-from-checker-as-percent") == "true",
        checker=_program(root, programs, "checker"),
        interactor=interactor,
        includes=_includes(root, programs),
        solutions=_solutions(root, programs),
        time_ms=max(1, round(_number("time-limit", tests.findtext("time-limit")))),
        memory_bytes=round(_number("memory-limit", tests.findtext("memory-limit"))),
    )
