"""Reads a plain folder of NAME.in and NAME.out files."""

from pathlib import Path

from sandbin._errors import BadRequest
from sandbin.engine.languages.catalog import Catalog
from sandbin.problems.package import Package
from sandbin.problems.pairing import listed, pair_tests
from sandbin.problems.programs import Programs
from sandbin.problems.solutions import read_solutions
from sandbin.workspace.registry.problem_definition import (
    VERSION,
    Definition,
    StoredCase,
    StoredProgram,
)

_TIME_MS = 2000


def _program(package: Package, programs: Programs, role: str) -> StoredProgram | None:
    own = [path for path in package.children("") if path in package]
    if not (found := [path for path in own if Path(path).stem.lower() == role and "." in path]):
        return None
    if len(found) > 1:
        raise BadRequest(f"there is more than one {role}: {', '.join(found)}")
    headers = {path: path for path in own if path.endswith((".h", ".hpp"))}
    return programs.need(found[0], {found[0]: found[0], **headers}, found[0])


def read_plain(package: Package, catalog: Catalog) -> Definition:
    files = [Path(it) for it in package.below("") if not it.startswith("submissions/")]
    cases, programs = [], Programs(package, catalog)
    for given, answers in pair_tests(files, "the package")[0]:
        answer, *different = {package.store_test(str(path)) for path in answers}
        if different:
            raise BadRequest(f"{given} has answers that differ: {listed(answers)}; remove one")
        cases.append(
            StoredCase(
                name=str(given.with_suffix("")),
                input=package.store_test(str(given)),
                answer=answer,
                is_sample=given.parts[0].lower() in ("sample", "samples"),
            )
        )
    return Definition(
        version=VERSION,
        format="plain",
        cases=cases,
        checker=_program(package, programs, "checker"),
        interactor=_program(package, programs, "interactor"),
        solutions=read_solutions(package, programs, {}, is_current=False),
        time_ms=_TIME_MS,
    )
