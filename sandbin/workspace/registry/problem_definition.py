"""A problem as it is stored, whichever kind of package it came from.

A file's content is named by its SHA-256, in hex. Add a field with a default, and rename none.
"""

from collections.abc import Sequence
from typing import Literal

from sandbin._units import GIB
from sandbin.model.events import Comparison, Protocol
from sandbin.model.problems import ProblemFormat
from sandbin.model.schema import Fields

VERSION = 1
# The ICPC format's verdicts: accepted, wrong answer, time limit exceeded and run-time error.
VERDICTS = ("AC", "WA", "TLE", "RTE")


class StoredFile(Fields):
    name: str
    content: str


class StoredProgram(Fields):
    language: str
    main: StoredFile
    files: Sequence[StoredFile] = ()


class StoredCase(Fields):
    name: str
    input: str
    answer: str | None = None
    is_sample: bool = False
    group: int | None = None
    score: float | None = 1
    is_unbounded: bool = False
    args: Sequence[str] = ()
    checker_args: Sequence[str] = ()
    files: Sequence[StoredFile] = ()


class StoredGroup(Fields):
    """These are the fields of the engine's `Group`."""

    name: str
    parent: int | None = None
    aggregate: Literal["sum", "min", "max", "avg", "all"] = "sum"
    score: float | None = None
    stop_on_failure: bool = False
    requires: Sequence[int] = ()
    accepts: Literal["all", "any", "always"] = "all"
    counts: bool = True


class Include(Fields):
    """Files that go with each submission in a language. With no language, with all the others."""

    language: str | None = None
    files: Sequence[StoredFile]


class Expectation(Fields):
    """Every case must get a permitted verdict, and one of them a required one."""

    cases: Sequence[str] = ()  # patterns of the names of cases or groups; empty for all
    permitted: Sequence[str] = VERDICTS
    required: Sequence[str] = VERDICTS
    score: Sequence[float] = ()  # the least and the most


class Solution(Fields):
    name: str
    kind: str
    program: StoredProgram | None = None  # None if sandbin has no such language
    expectations: Sequence[Expectation] = ()
    sets_time_limit: bool = False


class Definition(Fields):
    version: int
    format: ProblemFormat
    title: str = ""
    cases: Sequence[StoredCase]
    groups: Sequence[StoredGroup] = ()
    is_scored: bool = False
    stop_on_failure: bool = False
    compare: Comparison = "trimmed"
    tolerance: float = 1e-6
    protocol: Protocol = "testlib"
    points_are_percent: bool = False
    checker: StoredProgram | None = None
    interactor: StoredProgram | None = None
    includes: Sequence[Include] = ()
    languages: Sequence[str] | None = None
    solutions: Sequence[Solution] = ()
    verifies_all_cases: bool = False  # whether a solution's check goes on after a failure
    time_ms: int | None = None  # None if it follows from the solutions, by the next two
    time_multiplier: float = 2
    time_step_ms: int = 1000
    memory_bytes: int = GIB
    output_bytes: int | None = None
    code_bytes: int | None = None
    compile_ms: int | None = None
    compile_memory_bytes: int | None = None
    checker_ms: int = 60_000
    checker_memory_bytes: int = GIB
    checker_output_bytes: int = 8 << 20
