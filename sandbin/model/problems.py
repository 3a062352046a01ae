"""What callers see of stored problems."""

from dataclasses import dataclass
from typing import Literal

ProblemFormat = Literal["icpc", "polygon", "plain"]


@dataclass(frozen=True, kw_only=True, slots=True)
class ProblemInfo:
    """One version of a stored problem."""

    name: str
    """Its name, in lower case."""
    version: str
    """A digest of its tests, programs and limits. Each result names the version that judged it."""
    versions: list[str]
    """The versions that are kept, from the latest. A run may name one, as `NAME@VERSION`."""
    title: str
    """The title in its package, if that has one."""
    format: ProblemFormat
    """The kind of package that it came from."""
    cases: int
    """The number of its tests."""
    groups: list[str]
    """The names of its groups of tests."""
    scored: bool
    """Whether its results have a score."""
    interactive: bool
    """Whether a solution talks with an interactor."""
    time_limit_ms: int
    """The CPU time for each test."""
    memory_bytes: int
    """The memory for each test."""
    languages: list[str] | None
    """The only languages that it takes, or None if it takes any."""
    solutions: list[str]
    """The package's own solutions, which `verify` runs."""
    bytes: int
    """The size of its stored files."""
    public: bool
    """Whether anyone may submit to it."""
    added_at: int
    """When it was last added, in milliseconds since 1970."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SolutionCheck:
    """What one of a package's own solutions got."""

    solution: str
    """Its path in the package."""
    expected: str
    """What the package says that it gets, such as `accepted` or `wrong_answer`."""
    actual: str
    """Its run's verdict, or `skipped` if this host lacks its language."""
    as_expected: bool | None
    """Whether the two agree, or None if it was skipped."""
    cpu_ms: float
    """The CPU time of its slowest test."""
    score: float | None
    """Its score, if the problem has scores."""
    message: str
    """Its run's message, or why it was skipped."""
