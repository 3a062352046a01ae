"""A validated request for a run."""

from collections.abc import Mapping
from typing import NamedTuple

from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Comparison, Encoding
from sandbin.model.files import GuestFile
from sandbin.model.images import OPERATOR_NAME, ImageName
from sandbin.model.limits import Limits

CHECKER_FILES = ("input", "output", "expected")


class Case(NamedTuple):
    stdin: bytes
    expected: bytes | None
    args: tuple[str, ...]
    limits: Limits


class Grading(NamedTuple):
    cases: tuple[Case, ...]
    compare: Comparison = "trimmed"
    tolerance: float = 1e-6
    checker: "RunRequest | None" = None
    stop_on_failure: bool = False
    total_ms: int | None = None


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

    @property
    def source_name(self) -> str:
        return self.source or self.language.entry.source

    @property
    def runs_on(self) -> ImageName | None:
        """The image that it names, or else the one that its language does."""
        name = self.language.entry.image
        return self.image or (ImageName(OPERATOR_NAME, name) if name else None)

    @property
    def programs(self) -> "list[RunRequest]":
        """This request, and its checker's if it has one."""
        return [self, self.grading.checker] if self.grading and self.grading.checker else [self]

    def for_tenant(self, tenant: str) -> "RunRequest":
        """Returns the same request, with its images looked up as this tenant's."""
        grading = self.grading
        if grading and grading.checker:
            grading = grading._replace(checker=grading.checker.for_tenant(tenant))
        return self._replace(
            image=self.image and self.image._replace(tenant=tenant), grading=grading
        )

    def size_bytes(self) -> int:
        """Returns roughly how much memory this request takes."""
        size = len(self.code) + len(self.stdin) + sum(len(file.content) for file in self.files)
        if grading := self.grading:
            size += sum(len(case.stdin) + len(case.expected or b"") for case in grading.cases)
            size += grading.checker.size_bytes() if grading.checker else 0
        return size
