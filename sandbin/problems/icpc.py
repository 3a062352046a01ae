"""Reads an ICPC/Kattis problem package: the legacy format, 2023-07 and 2025-09."""

import functools
import posixpath
import re

from sandbin._errors import BadRequest
from sandbin._units import KIB, MIB, quote
from sandbin.engine.grading.comparison import Rule
from sandbin.engine.languages.catalog import Catalog
from sandbin.problems.icpc_tests import Tests
from sandbin.problems.package import Package
from sandbin.problems.programs import Programs
from sandbin.problems.solutions import read_solutions
from sandbin.problems.yaml_file import Table, read_yaml
from sandbin.workspace.registry.problem_definition import (
    VERSION,
    Definition,
    Include,
    StoredProgram,
)

_LEGACY = ("legacy", "legacy-icpc")
_CURRENT = ("2023-07-draft", "2023-07", "2025-09-draft", "2025-09")
_KEYS = """problem_format_version type name uuid source source_url license rights_owner limits
    keywords author credits version embargo_until""".split()  # noqa: SIM905
_LEGACY_KEYS = ("validation", "validator_flags", "grading", "scoring")
_CURRENT_KEYS = ("languages", "constants", "allow_file_writing")
_LIMITS = {  # each key's field, and its unit
    "time_limit": ("time_ms", 1000),
    "time_resolution": ("time_step_ms", 1000),
    "memory": ("memory_bytes", MIB),
    "output": ("output_bytes", MIB),
    "code": ("code_bytes", KIB),
    "compilation_time": ("compile_ms", 1000),
    "compilation_memory": ("compile_memory_bytes", MIB),
    "validation_time": ("checker_ms", 1000),
    "validation_memory": ("checker_memory_bytes", MIB),
    "validation_output": ("checker_output_bytes", MIB),
}
_MARGINS = ("time_multiplier", "time_safety_margin", "time_multipliers")
_CONSTANT = re.compile(rb"\{\{(\w+)(?:\.(\w+))?\}\}")
_MAX_CONSTANT_CHARACTERS = 100


def _fill_in(constants: Table, data: bytes) -> bytes:
    def value_of(found: re.Match[bytes]) -> bytes:
        value = constants.values.get(name := found[1].decode())
        variants = value if isinstance(value, dict) else {"value": value}
        if (variant := variants.get((found[2] or b"value").decode())) is None:
            return found[0]
        if len(str(variant)) > _MAX_CONSTANT_CHARACTERS:
            raise constants.error(name, f"; it may have {_MAX_CONSTANT_CHARACTERS} characters")
        return str(variant).encode(errors="replace")

    return _CONSTANT.sub(value_of, data) if constants.values else data


def _kinds(problem: Table, *, is_legacy: bool) -> set[str]:
    kinds = {*problem.words("type")}
    if kinds - {"pass-fail", "scoring", "interactive"}:
        raise problem.unsupported("type")
    if is_legacy:
        kinds |= (validation := {*problem.words("validation")})
        if validation - {"default", "custom", "score", "interactive"}:
            raise problem.unsupported("validation")
        for key in ("grading", "scoring"):
            problem.table(key).choice("objective", ["max"])
    return kinds


def _validator(package: Package, programs: Programs) -> StoredProgram | None:
    found = package.children("output_validators")
    if len(found) > 1:
        raise BadRequest("output_validators has several programs; sandbin supports one")
    path = found[0] if found else "output_validator"
    while len(children := package.children(path)) == 1:
        path = children[0]
    if not (paths := programs.paths_in(path)):
        return None
    for script in sorted(paths.keys() & {"build", "run"}):
        raise BadRequest(f"{quote(paths[script])} is a script, which sandbin does not support")
    return programs.need(path, paths)


def _limits(package: Package, problem: Table, *, is_legacy: bool) -> dict[str, object]:
    limits = problem.table("limits").only([*_LIMITS, *_MARGINS])
    found: dict[str, object] = {
        field: amount
        for key, (field, unit) in _LIMITS.items()
        if (amount := limits.amount(key, unit))
    }
    if ".timelimit" in package and "time_ms" not in found:
        text = package.read(".timelimit").decode("utf-8-sig", "replace")
        found["time_ms"] = Table(".timelimit", {"its text": text}).amount("its text", 1000)
    multiplier = limits.table("time_multipliers").number("ac_to_time_limit", 1)
    multiplier = multiplier or limits.number("time_multiplier", 1) or (5 if is_legacy else 2)
    return found | {"time_multiplier": multiplier}


def _includes(package: Package, programs: Programs) -> list[Include]:
    includes = []
    for folder in package.children("include"):
        code = posixpath.basename(folder)
        if folder not in package and (code == "default" or programs.name_of(code)):
            files = programs.files(programs.paths_in(folder))
            includes.append(Include(language=programs.name_of(code), files=files))
    return includes


def read_icpc(package: Package, catalog: Catalog) -> Definition:
    problem = read_yaml(package, "problem.yaml")
    is_legacy = problem.choice("problem_format_version", _LEGACY + _CURRENT) in _LEGACY
    problem.only([*_KEYS, *(_LEGACY_KEYS if is_legacy else _CURRENT_KEYS)])
    kinds = _kinds(problem, is_legacy=is_legacy)
    if package.below("static_validator"):
        raise BadRequest("the package has a static_validator, which sandbin does not support")
    fill_in = functools.partial(_fill_in, problem.table("constants"))
    programs = Programs(package, catalog, fill_in)
    validator = _validator(package, programs) if "custom" in kinds or not is_legacy else None
    if not validator and kinds & {"custom", "interactive"}:
        raise BadRequest("problem.yaml asks for an output validator, and the package has none")
    tests = Tests(package, fill_in, problem.words("validator_flags"), is_legacy=is_legacy)
    tests.read(is_scored="scoring" in kinds, checker_scores="score" in kinds)
    for case in () if validator else tests.cases:
        try:
            Rule.of_flags(case.checker_args)
        except BadRequest as error:
            raise BadRequest(f"for data/{case.name}.in, {error}") from None
    rules = read_yaml(package, "submissions/submissions.yaml")
    by_pattern = {pattern: rules.table(pattern) for pattern in rules.values}
    title, codes = problem.values.get("name", ""), problem.words("languages")
    titles = title if isinstance(title, dict) else {"en": title}
    return Definition(
        version=VERSION,
        format="icpc",
        title=str(titles.get("en") or next(iter(titles.values()), ""))[:200],
        cases=tests.cases,
        groups=tests.groups,
        is_scored="scoring" in kinds,
        stop_on_failure=tests.stop_on_failure,
        protocol="icpc",
        checker=None if "interactive" in kinds else validator,
        interactor=validator if "interactive" in kinds else None,
        includes=_includes(package, programs),
        languages=None if codes in ([], ["all"]) else [programs.name_of(it) or it for it in codes],
        solutions=read_solutions(package, programs, by_pattern, is_current=not is_legacy),
        verifies_all_cases=not is_legacy,
    ).replace(**_limits(package, problem, is_legacy=is_legacy))
