"""The body of POST /runs. `submission/reader.py` checks how its fields go together."""

from collections.abc import Sequence
from typing import Annotated, Literal

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.events import Comparison, Encoding, Protocol
from sandbin.model.operations import Environment, ImageReference
from sandbin.model.schema import Check, Fields, as_given
from sandbin.model.values import (
    MAX_FILES,
    MAX_GLOBS,
    MAX_WORDS,
    need_number,
    read_line,
    read_path,
    read_words,
)
from sandbin.model.wire import Json


def _read_start(label: str, value: object) -> object:
    if value != "fresh":
        raise BadRequest(f'{label} is {quote(value)}; it must be "fresh", or left out')
    return value


def _read_quantity(label: str, value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e9:
        raise BadRequest(f"{label} is {quote(value)}; it must be a number, 0 or more")
    return value


def _read_extent(label: str, value: object) -> object:
    return need_number(label, value, 1, _MAX_EXTENT)


_MAX_EXTENT = 10_000
MAX_GROUPS = 256
Quantity = Annotated[float, Check(_read_quantity, minimum=0)]
_Label = Annotated[str, Check(lambda label, value: read_line(label, value) or "", maxLength=200)]
_Extent = Annotated[int, Check(_read_extent, minimum=1, maximum=_MAX_EXTENT)]
_Path = Annotated[str, Check(read_path)]
_Words = Annotated[tuple[str, ...], Check(read_words, maxItems=MAX_WORDS)]
_Limits = Annotated[Json, Check(as_given, component="RunLimits")]


class RunFile(Fields):
    path: _Path
    content: str
    encoding: Encoding = "utf8"
    executable: bool = False


_Files = Annotated[Sequence[RunFile], Check(maxItems=MAX_FILES)]


class RunCase(Fields):
    stdin: str = ""
    expected: str | None = None
    args: _Words | None = None
    limits: _Limits | None = None
    name: _Label | None = None
    group: _Label | None = None
    score: Quantity | None = None
    files: _Files = ()


class RunGroup(Fields):
    name: _Label
    aggregate: Literal["sum", "min"] = "sum"
    score: Annotated[float, Check(_read_quantity, minimum=0, description="Its worth")] | None = None
    stop_on_failure: bool = False
    requires: Annotated[Sequence[_Label], Check(maxItems=MAX_GROUPS)] = ()


class RunProgram(Fields):
    language: Annotated[str, Check(as_given, component="LanguageName")]
    code: Annotated[str, Check(description="The source, unless it is in `files`")] | None = None
    files: _Files = ()
    compile_args: _Words = ()
    image: ImageReference | None = None
    limits: _Limits | None = None


class RunTerminal(Fields):
    columns: _Extent
    rows: _Extent


class StartRun(RunProgram):
    stdin: Annotated[str, Check(description="Written first. Stdin then stays open")] = ""
    close_stdin: Annotated[bool, Check(description="Send EOF after `stdin`")] = False
    start: Annotated[Literal["fresh"], Check(_read_start, description="Do not fork")] | None = None
    buffered: Annotated[bool, Check(description="Let the program buffer its output")] | None = None
    terminal: RunTerminal | None = None
    plots: Annotated[bool, Check(description="Save what matplotlib shows, as plot-N.png")] = False
    save: Annotated[bool, Check(description="Whether to keep a permalink")] | None = None
    retry: Annotated[bool, Check(description="Start it again if its worker dies")] = False
    args: _Words = ()
    env: Environment | None = None
    collect: Annotated[Sequence[_Path], Check(maxItems=MAX_GLOBS, description="Globs")] = ()
    stdin_encoding: Encoding = "utf8"
    output_encoding: Encoding = "utf8"
    cases: Annotated[Sequence[RunCase], Check(minItems=1)] | None = None
    compare: Comparison | None = None
    tolerance: Quantity | None = None
    checker: RunProgram | None = None
    interactor: RunProgram | None = None
    protocol: Annotated[Protocol, Check(description="Of the checker and the interactor")] | None = (
        None
    )
    groups: Annotated[Sequence[RunGroup], Check(maxItems=MAX_GROUPS)] | None = None
    problem: Annotated[str, Check(description="[TENANT/]NAME[@VERSION] of a stored one")] | None = (
        None
    )
    stop_on_failure: bool = False
