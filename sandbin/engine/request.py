"""A validated request for a run."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Comparison, Encoding, Protocol
from sandbin.model.files import GuestFile
from sandbin.model.images import OPERATOR_NAME, ImageName
from sandbin.model.limits import Limits

CHECKER_FILES = ("input", "output", "expected")
FEEDBACK_FOLDER = "feedback"


class Case(NamedTuple):
    stdin: bytes
    expected: bytes | None
    args: tuple[str, ...]
    limits: Limits
    name: str | None = None
    group: int | None = None  # an index into `Grading.groups`
    score: float | None = 1  # what it is worth; None if its checker must say
    is_unbounded: bool = False  # whether its checker may give more than that
    files: tuple[GuestFile, ...] = ()
    checker_args: tuple[str, ...] = ()
    is_hidden: bool = False  # then its result has nothing that a guest wrote
    # In place of `stdin` and `expected`: two functions, each of which gives bytes or an open file.
    # They are found where the run is carried out, and never pass between machines.
    stored: Any = None


class Group(NamedTuple):
    name: str  # empty for one that results leave out
    parent: int | None = None
    # "all" gives `score` times the least share that any of its parts got.
    aggregate: Literal["sum", "min", "max", "avg", "all"] = "sum"
    score: float | None = None  # the most that it can get, if that does not follow from its parts
    stop_on_failure: bool = False
    requires: tuple[int, ...] = ()
    accepts: Literal["all", "any", "always"] = "all"  # of its parts, for it to pass
    counts: bool = True  # towards its parent


class Grading(NamedTuple):
    cases: tuple[Case, ...]
    compare: Comparison = "trimmed"
    tolerance: float = 1e-6
    checker: "RunRequest | None" = None
    stop_on_failure: bool = False
    total_ms: int | None = None
    groups: tuple[Group, ...] = ()
    is_scored: bool = False
    interactor: "RunRequest | None" = None
    protocol: Protocol = "testlib"  # with "icpc" and no checker, that format's default validator
    points_are_percent: bool = False
    spool_folder: str | None = None  # for output that is too large for memory


class ProblemName(NamedTuple):
    """A stored problem as a run names it. Once it is found, it has an owner and a version."""

    caller: str  # the tenant, or empty for anyone
    text: str
    owner: str | None = None
    name: str = ""
    version: str = ""
    languages: tuple[str, ...] = ()  # of its checker and its interactor
    limits: tuple[tuple[str, int], ...] = ()  # that the run gives, in place of the problem's
    stop_on_failure: bool | None = None  # None leaves it to the problem
    total_ms: int | None = None
    cases: int = 0


class TerminalSize(NamedTuple):
    columns: int
    rows: int


class RunRequest(NamedTuple):
    language: Language
    code: str
    limits: Limits
    stdin: bytes = b""
    close_stdin: bool = False
    fresh: bool = False
    buffered: bool = False
    merge_chunks: bool = False
    files: tuple[GuestFile, ...] = ()
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    compile_args: tuple[str, ...] = ()
    collect: tuple[str, ...] = ()
    output_encoding: Encoding = "utf8"
    grading: Grading | None = None
    warnings: tuple[str, ...] = ()  # about the request, for its result
    # The next six are what only the peers' protocols can ask for.
    source: str | None = None  # the name of the file that holds `code`
    compile_alone: bool = False  # without the other files of its language
    compile_limits: Limits | None = None
    optional_libraries: tuple[str, ...] = ()  # to link with, where the host has them
    runtime_options: tuple[str, ...] = ()
    merge_stderr: bool = False
    image: ImageName | None = None
    problem: ProblemName | None = None
    terminal: TerminalSize | None = None
    plots: bool = False

    @property
    def source_name(self) -> str:
        return self.source or self.language.entry.source

    @property
    def runs_on(self) -> ImageName | None:
        """The image that it names, or else the one that its language does."""
        name = self.language.entry.image
        return self.image or (ImageName(OPERATOR_NAME, name) if name else None)

    @property
    def case_count(self) -> int:
        if self.grading:
            return len(self.grading.cases)
        return self.problem.cases if self.problem else 0

    @property
    def programs(self) -> "list[RunRequest]":
        """This request, and those of its checker and its interactor."""
        others = (self.grading.checker, self.grading.interactor) if self.grading else ()
        return [self, *filter(None, others)]

    def for_tenant(self, tenant: str) -> "RunRequest":
        """Returns the same request, with its images and problem looked up as this tenant's."""
        if grading := self.grading:
            checker, interactor = grading.checker, grading.interactor
            grading = grading._replace(
                checker=checker and checker.for_tenant(tenant),
                interactor=interactor and interactor.for_tenant(tenant),
            )
        return self._replace(
            image=self.image and self.image._replace(tenant=tenant),
            grading=grading,
            problem=self.problem and self.problem._replace(caller=tenant),
        )

    def size_bytes(self) -> int:
        """Returns roughly how much memory this request takes."""
        size = len(self.code) + len(self.stdin) + sum(len(file.content) for file in self.files)
        if grading := self.grading:
            size += sum(len(case.stdin) + len(case.expected or b"") for case in grading.cases)
            size += sum(len(file.content) for case in grading.cases for file in case.files)
            size += sum(other.size_bytes() for other in self.programs[1:])
        return size
