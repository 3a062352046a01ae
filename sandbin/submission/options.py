"""The keyword arguments of a run, and their conversion to the fields of POST /runs."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin.model.events import Comparison, Encoding, Protocol, to_text
from sandbin.model.limits import JSON_NAMES, LimitValues, read_overrides
from sandbin.model.values import check_text
from sandbin.model.wire import Json, camel_case, content_to_json


class FileOptions(TypedDict, total=False):
    """One file to put into the working folder, in the list form of `files`."""

    path: Required[str]
    """Its relative path. It may not contain `..`."""
    content: Required[str | bytes]
    """Its text or bytes."""
    encoding: Encoding | None
    """"base64" if `content` is base64 text. Bytes need no encoding."""
    executable: bool | None
    """Whether the file may be executed."""


# Here and in RunOptions, a plain Mapping is allowed beside the TypedDict. Otherwise a type checker
# would reject dictionaries that were built beforehand or loaded from JSON.
Files = Mapping[str, str | bytes] | Sequence[FileOptions | Mapping[str, Any]]


class CaseOptions(TypedDict, total=False):
    """One test case. It runs in its own sandbox, and is judged outside it."""

    stdin: str | bytes | None
    """The case's input."""
    expected: str | bytes | None
    """The right output. Without it, exit code 0 passes."""
    args: Sequence[str] | None
    """Command-line arguments that replace the run's."""
    limits: LimitValues | None
    """Limits that override the run's."""
    name: str | None
    """A name for its result to carry."""
    group: str | None
    """The name of its group."""
    score: float | None
    """What it is worth. Defaults to 1, or to its share of its group's `score`."""
    files: Files | None
    """Files that only this case has, beside the run's own."""


class GroupOptions(TypedDict, total=False):
    """A group of test cases, such as a subtask. Each case names its group."""

    name: Required[str]
    """The group's name."""
    aggregate: Literal["sum", "min"]
    """Whether it gets the sum of its cases' scores, which is the default, or the least of them."""
    score: float | None
    """What the whole group is worth. Its cases then have no scores of their own."""
    stop_on_failure: bool
    """Skip its cases after the first that fails."""
    requires: Sequence[str]
    """Earlier groups, all of whose cases must pass for this one to run."""


class CheckerOptions(TypedDict, total=False):
    """A program that judges each case's output, in a sandbox of its own.

    Its arguments name three files: the input, the output and the expected output. Exit code 0
    accepts, and 1 or 2 rejects. What it prints becomes the case's `message`.
    """

    language: Required[str]
    """The checker's language."""
    code: str | None
    """The checker's source."""
    files: Files | None
    """Extra files that it needs, such as a header."""
    compile_args: Sequence[str] | None
    """Extra arguments for its compiler."""
    limits: LimitValues | None
    """Its own limits."""
    image: str | None
    """Its own image. By default it runs on the host's software, whatever the program does."""


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run` and `stream`."""

    stdin: str | bytes
    """The program's input. It cannot be combined with `cases`."""
    limits: LimitValues | None
    """Limits that override the defaults, such as `{"memory_bytes": "256M"}`."""
    image: str | None
    """A stored image to run on, in place of the host's software."""
    start: Literal["fresh"] | None
    """"fresh" starts a new interpreter instead of forking a running one."""
    buffered: bool
    """Let the program buffer its output. That is faster, but a kill loses what was not flushed.
    Defaults to True with `cases`, and otherwise to False.
    """
    terminal: tuple[int, int] | None
    """Give the program a terminal of this many columns and rows, such as (80, 24).

    All its output is then in `stdout`, in the order that it was written.
    """
    plots: bool
    """Return each figure that matplotlib's `show()` would show, in `Result.files`."""
    files: Files | None
    """Files to put beside the source: `{path: content}`, or a list of `FileOptions`."""
    args: Sequence[str]
    """The program's command-line arguments."""
    env: Mapping[str, str] | None
    """Environment variables. No name may start with `SANDBIN_`."""
    compile_args: Sequence[str]
    """Extra arguments for the compiler."""
    collect: Sequence[str]
    """Globs of the files to return in `Result.files`, however the program ends."""
    output_encoding: Encoding
    """Use "base64" for output that is not text, and then read `Result.stdout_bytes`."""
    cases: Sequence[CaseOptions | Mapping[str, Any]] | None
    """Test cases. The program is compiled once, and run once for each."""
    compare: Comparison | None
    """How output is compared with `expected`.

    `trimmed`, the default, ignores whitespace at the end of each line and of the whole. `exact`
    ignores nothing. `tokens` splits at any whitespace. `floats` is `tokens` with a tolerance.
    """
    tolerance: float | None
    """The error allowed in numbers: absolute, or relative for expected values above 1.

    It implies `compare="floats"`, whose default is 1e-6.
    """
    checker: CheckerOptions | Mapping[str, Any] | None
    """A program that judges each output, instead of `compare` and `tolerance`."""
    interactor: CheckerOptions | Mapping[str, Any] | None
    """A program that talks with this one through its stdin and stdout, and judges it."""
    protocol: Protocol | None
    """How the checker and the interactor are called: `testlib`, the default, or `icpc`."""
    groups: Sequence[GroupOptions | Mapping[str, Any]] | None
    """How the groups that the cases name are scored."""
    problem: str | None
    """A stored problem to judge the program by, in place of `cases`."""
    stop_on_failure: bool
    """Report the cases after the first failure as `skipped`."""
    retry: bool
    """In a cluster, start the run again if its worker dies."""


def _is_text(value: object) -> bool:
    try:
        return not isinstance(value, bytes) or value.decode() is not None
    except UnicodeDecodeError:
        return False


def _encoded(name: str, value: object, encoding: Encoding) -> object:
    if not _is_text(value) and encoding == "utf8":
        raise BadRequest(f'{name} is not UTF-8, so the run needs output_encoding="base64"')
    if isinstance(value, str) and encoding == "base64":
        value = check_text(name, value).encode()
    return to_text(value, encoding) if isinstance(value, bytes) else value


def _file(entry: object) -> object:
    if isinstance(entry, Mapping) and isinstance(entry.get("content"), bytes):
        return {**entry, **content_to_json(entry["content"])}
    return entry


def _shaped(values: object, prefix: str) -> Any:
    """Convert options to JSON fields. Values of the wrong type pass through; the reader reports
    them.
    """
    if not isinstance(values, Mapping):
        return values
    fields = {}
    for name, value in values.items():
        if name == "limits" and value is not None:
            value = {JSON_NAMES[k]: v for k, v in read_overrides(value, f"{prefix}limits").items()}
        elif name == "terminal" and value is not None:
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise BadRequest("terminal must be its columns and rows, as in (80, 24)")
            value = {"columns": value[0], "rows": value[1]}
        elif name == "files" and isinstance(value, Mapping):
            value = [_file({"path": str(path), "content": data}) for path, data in value.items()]
        elif isinstance(value, list | tuple):
            value = list(map(_file, value) if name == "files" else value)
        elif isinstance(value, Mapping):
            value = _shaped(value, f"{name}.") if name in ("checker", "interactor") else dict(value)
        fields[camel_case(str(name))] = value
    return fields


def to_fields(language: str, code: str | None, options: RunOptions) -> Json:
    for name in options:
        if name not in RunOptions.__optional_keys__:
            hint = suggest(name, RunOptions.__optional_keys__)
            raise TypeError(f"a run takes no argument {name!r}{hint}")
    fields: Json = {"language": language, "code": code, **_shaped(options, "")}
    cases = []
    if isinstance(groups := fields.get("groups"), list):
        fields["groups"] = [_shaped(group, "groups.") for group in groups]
    if isinstance(listed := fields.get("cases"), list):
        fields["cases"] = [_shaped(case, f"cases[{n}].") for n, case in enumerate(listed)]
        cases = [case for case in fields["cases"] if isinstance(case, dict)]
    readers = [holder for holder in (fields, *cases) if "stdin" in holder]
    if not all(_is_text(holder["stdin"]) for holder in readers):
        fields["stdinEncoding"] = "base64"
    for holder in readers:
        holder["stdin"] = _encoded("stdin", holder["stdin"], fields.get("stdinEncoding", "utf8"))
    encoding: Encoding = "base64" if fields.get("outputEncoding") == "base64" else "utf8"
    for case in cases:
        case["expected"] = _encoded("expected", case.get("expected"), encoding)
    return fields
