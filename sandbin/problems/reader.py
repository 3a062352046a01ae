"""Reads a package of any format into a definition, and checks that this server can judge by it."""

from collections.abc import Callable

from sandbin._errors import BadRequest
from sandbin._units import MIB, format_bytes, quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.model.limits import read_limit
from sandbin.model.operations.problems import AddProblem
from sandbin.model.wire import Json
from sandbin.problems.icpc import read_icpc
from sandbin.problems.package import Package
from sandbin.problems.plain import read_plain
from sandbin.problems.polygon import read_polygon
from sandbin.workspace.problem_request import held_files
from sandbin.workspace.registry.problem_definition import Definition

_MAX_CASES = 10_000
_MAX_GROUPS = 1000
_MAX_HELD_BYTES = 32 * MIB
# Each field that is a limit, and the run's limit whose range and ceiling it has.
_LIMITS = {
    "time_ms": "wallClockMs",
    "compile_ms": "wallClockMs",
    "checker_ms": "wallClockMs",
    "memory_bytes": "memoryBytes",
    "compile_memory_bytes": "memoryBytes",
    "checker_memory_bytes": "memoryBytes",
    "output_bytes": "fileSizeBytes",
    "checker_output_bytes": "outputBytes",
}


def _with_options(definition: Definition, asked: AddProblem) -> Definition:
    changes: Json = {}
    if asked.time_limit_ms is not None:
        changes["time_ms"] = read_limit("cpu_ms", asked.time_limit_ms, "the time limit")
    if asked.memory_bytes is not None:
        changes["memory_bytes"] = read_limit("memory_bytes", asked.memory_bytes, "the memory limit")
    if asked.compare or asked.tolerance is not None:
        if definition.format != "plain" or definition.checker or definition.interactor:
            raise BadRequest("compare and tolerance are for a plain folder with no checker")
        changes["compare"] = asked.compare or "floats"
    if asked.tolerance is not None:
        if changes["compare"] != "floats":
            raise BadRequest(f"tolerance cannot go with compare {quote(asked.compare)}")
        changes["tolerance"] = asked.tolerance
    return definition.replace(**changes)


def _check_sizes(definition: Definition, package: Package) -> None:
    if not 0 < len(definition.cases) <= _MAX_CASES or len(definition.groups) > _MAX_GROUPS:
        most = f"from 1 to {_MAX_CASES}, in up to {_MAX_GROUPS} groups"
        raise BadRequest(f"the package has {len(definition.cases)} tests; it may have {most}")
    if (
        sum(package.sizes[it] for it in {it.content for it in held_files(definition)})
        > _MAX_HELD_BYTES
    ):
        most = format_bytes(_MAX_HELD_BYTES)
        raise BadRequest(f"the checker, included files and tests' own files may have {most} in all")
    if definition.output_bytes and not (definition.checker or definition.interactor):
        for case in definition.cases:
            if package.sizes[case.answer or ""] > definition.output_bytes:
                raise BadRequest(f"the answer of {quote(case.name)} is past the output limit")


def read_package(
    package: Package, catalog: Catalog, asked: AddProblem, check_limits: Callable[[Json], object]
) -> Definition:
    """`check_limits` raises BadRequest for a limit that the tenant may not have."""
    if "problem.yaml" in package:
        definition = read_icpc(package, catalog)
    else:
        definition = (read_polygon if "problem.xml" in package else read_plain)(package, catalog)
    definition = _with_options(definition, asked)
    _check_sizes(definition, package)
    for field, limit in _LIMITS.items():
        try:
            check_limits({limit: vars(definition).get(field)})
        except BadRequest as error:
            raise BadRequest(f"the problem's limits cannot be kept here: {error}") from None
    return definition
