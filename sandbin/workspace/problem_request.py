"""Makes the engine's request for a submission to a stored problem. It does no I/O."""

import functools
import posixpath
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from sandbin._units import GIB, MIB
from sandbin.engine.grading.large_files import Content
from sandbin.engine.languages.catalog import Catalog, Language
from sandbin.engine.request import Case, Grading, Group, RunRequest
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.schema import fields_of
from sandbin.workspace.registry.problem_definition import (
    Definition,
    StoredFile,
    StoredGroup,
    StoredProgram,
)

_OUTPUT_BYTES = 8 * MIB
_SOURCE_BESIDE_A_DRIVER = "solution"
_SAME_LANGUAGE = {"pypy": "python"}


def family(language: str) -> str:
    """Returns the name by which packages know a language."""
    return _SAME_LANGUAGE.get(language, language)


def program_files(program: StoredProgram | None) -> Sequence[StoredFile]:
    return (program.main, *program.files) if program else ()


def held_files(definition: Definition) -> Iterator[StoredFile]:
    """Yields the files that stay in memory while the problem is in use."""
    yield from (*program_files(definition.checker), *program_files(definition.interactor))
    yield from (file for include in definition.includes for file in include.files)
    yield from (file for case in definition.cases for file in case.files)


def program_request(
    program: StoredProgram, language: Language, contents: Mapping[str, bytes]
) -> RunRequest:
    code = contents[program.main.content].decode(errors="surrogateescape")
    files = tuple(GuestFile(file.name, contents[file.content]) for file in program.files)
    request = RunRequest(language, code, language.limits, files=files)
    # Its other files may refer to it by name.
    is_known = program.main.name.endswith(language.suffixes)
    source = program.main.name if files and is_known else None
    return request._replace(source=source, close_stdin=True, buffered=True, merge_chunks=True)


async def _nothing() -> Content:
    return b""


class LoadedProblem:
    def __init__(
        self,
        definition: Definition,
        sizes: Mapping[str, int],
        contents: Mapping[str, bytes],
        read_test: Callable[[str, int], Awaitable[Content]],
    ) -> None:
        """`contents` has those of `held_files`."""
        self.definition = definition
        self.sizes = sizes
        self.held_bytes = sum(map(len, contents.values())) + 2048 * len(sizes)
        self._contents = contents
        self._read_test = read_test
        self._cases = functools.lru_cache(4)(self._make_cases)
        names = [field.name for field in fields_of(StoredGroup).values()]
        self._groups = tuple(
            Group(**{name: getattr(it, name) for name in names})._replace(requires=(*it.requires,))
            for it in definition.groups
        )

    def _files(self, files: Sequence[StoredFile]) -> tuple[GuestFile, ...]:
        return tuple(GuestFile(file.name, self._contents[file.content]) for file in files)

    def _reader(self, content: str | None) -> Callable[[], Awaitable[Content]]:
        if content is None:
            return _nothing
        return functools.partial(self._read_test, content, self.sizes[content])

    def _make_cases(self, usual: Limits, given: tuple[tuple[str, int], ...]) -> tuple[Case, ...]:
        cases = []
        for case in self.definition.cases:
            files, answer_bytes = self._files(case.files), self.sizes.get(case.answer or "", 0)
            limits = usual._replace(
                output_bytes=self.definition.output_bytes or max(_OUTPUT_BYTES, 2 * answer_bytes),
                tmpfs_bytes=usual.tmpfs_bytes + sum(len(file.content) for file in files),
            )
            cases.append(
                Case(
                    b"",
                    None,
                    tuple(case.args),
                    limits.overridden(dict(given)),
                    case.name,
                    case.group,
                    case.score,
                    case.is_unbounded,
                    files,
                    tuple(case.checker_args),
                    is_hidden=not case.is_sample,
                    stored=(self._reader(case.input), self._reader(case.answer)),
                )
            )
        return tuple(cases)

    def _own_program(self, program: StoredProgram | None, catalog: Catalog) -> RunRequest | None:
        if not program:
            return None
        language, definition = catalog.find(program.language), self.definition
        limits = language.limits._replace(
            wall_clock_ms=definition.checker_ms,
            memory_bytes=definition.checker_memory_bytes,
            output_bytes=definition.checker_output_bytes,
            collect_bytes=definition.checker_output_bytes,
        )
        compiling = language.compile_limits._replace(wall_clock_ms=60_000, memory_bytes=GIB)
        request = program_request(program, language, self._contents)
        return request._replace(limits=limits, compile_limits=compiling)

    def _with_includes(self, request: RunRequest) -> RunRequest:
        """Included files replace the submission's. One with its main file's name is a driver."""
        by_language = {it.language: it.files for it in self.definition.includes}
        stored = by_language.get(family(request.language.name)) or by_language.get(None, ())
        files = {file.name: file for file in (*request.files, *self._files(stored))}
        usual, own = request.language.entry.source, request.source_name
        included = {file.name for file in stored}
        if not (driver := next((it for it in (own, usual, "__main__.py") if it in included), None)):
            return request._replace(files=tuple(files.values()))
        code = files.pop(driver).content.decode(errors="surrogateescape")
        if own in (usual, driver):
            stem = _SOURCE_BESIDE_A_DRIVER
            own = (stem.title() if usual[0].isupper() else stem) + posixpath.splitext(usual)[1]
        if request.code:
            files.setdefault(own, GuestFile(own, request.language.encode_source(request.code)))
        files.pop(usual, None)
        return request._replace(code=code, source=None, files=tuple(files.values()))

    def apply(self, request: RunRequest, catalog: Catalog, time_ms: int, folder: str) -> RunRequest:
        """Raises BadRequest if the catalog lacks the language of its checker or its interactor."""
        assert request.problem
        definition, language, given = self.definition, request.language, request.problem.limits
        time_ms = dict(given).get("cpu_ms", time_ms)
        limits = language.limits._replace(
            cpu_ms=time_ms,
            wall_clock_ms=3 * time_ms + 1000,  # so that a busy host does not cause a timeout
            memory_bytes=definition.memory_bytes,
            stack_bytes=max(MIB, min(definition.memory_bytes, GIB)),
        )
        compiling = language.compile_limits._replace(
            wall_clock_ms=definition.compile_ms or language.compile_limits.wall_clock_ms,
            memory_bytes=definition.compile_memory_bytes or language.compile_limits.memory_bytes,
        )
        stops = request.problem.stop_on_failure
        grading = Grading(
            self._cases(limits, given),
            definition.compare,
            definition.tolerance,
            self._own_program(definition.checker, catalog),
            definition.stop_on_failure if stops is None else stops,
            request.problem.total_ms,
            self._groups,
            definition.is_scored,
            self._own_program(definition.interactor, catalog),
            definition.protocol,
            definition.points_are_percent,
            folder,
        )
        return self._with_includes(request)._replace(
            limits=limits.overridden(dict(given)),
            compile_limits=None if compiling == language.compile_limits else compiling,
            grading=grading,
        )
