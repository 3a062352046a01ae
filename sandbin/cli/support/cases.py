"""Reads `--cases`: a JSON list, or a folder of inputs and answers. No test is silently skipped."""

import codecs
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sandbin._errors import BadRequest
from sandbin.cli.support.source import decode, encoding_of, read_file

_INPUT, _ANSWERS = ".in", (".out", ".ans")
# Files in a problem package that are not tests, judged by their extension alone.
_NO_TEST = re.compile(
    r"(?i).*\.(md|desc|hint|ya?ml|json|toml|pdf|png|jpe?g|svg|c|cc|cpp|h|hpp|py|java|js|go|rs|rb|sh)"
)
_LIKE_A_TEST = re.compile(
    r"(?i)\d|\.a$|(?<![a-z])(in|inp|stdin|stdout|input|out|output|ans|answer|expected)(?![a-z])"
)
_MAX_NAMED = 10


class Cases(NamedTuple):
    """The request's `cases`, and the input file of each if they came from a folder."""

    listed: Any = None
    names: tuple[str, ...] = ()


def _named(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(map(str, paths[:_MAX_NAMED])) + more


def _in_number_order(path: Path) -> list[list[str]]:
    parts = (re.split(r"(\d+)", name.lower()) for name in path.parts)
    return [[word.zfill(20) if word.isdigit() else word for word in words] for words in parts]


def _walk(folder: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yields the files below a folder, except hidden and backup files. Follows non-cyclic links."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        paths = list(folder.iterdir())
    except OSError as error:
        raise BadRequest(f"cannot read {folder}: {error.strerror}") from None
    for path in paths:
        if not path.name.startswith((".", "__MACOSX")) and not path.name.endswith("~"):
            yield from _walk(path, (*above, real)) if path.is_dir() else [path]


def _read_text(path: Path, *, is_answer: bool, keep_line_ends: bool) -> bytes:
    """Reads a file as UTF-8 with LF line ends, however it was saved. An input may be binary."""
    data = read_file(path)
    if is_answer or encoding_of(data) == "utf-16":
        data = decode(data, str(path)).encode()
    if len(data) > 1 and b"\0" * (len(data) // 2) in (data[::2], data[1::2]) and data.strip(b"\0"):
        raise BadRequest(
            f"{path} looks like UTF-16 with no BOM; save it as UTF-8, or give --binary"
        )
    data = data.removeprefix(codecs.BOM_UTF8)
    if keep_line_ends or b"\0" in data:
        return data
    data = data.removesuffix(b"\x1a") if is_answer else data  # DOS's end of file
    return data.replace(b"\r\n" if b"\n" in data else b"\r", b"\n")


def _pairs(folder: Path) -> list[tuple[Path, list[Path]]]:
    """Returns each input file with the answer files of the same name."""
    inputs, others = [], []
    answers: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in sorted(_walk(folder), key=_in_number_order):
        if path.suffix.lower() == _INPUT:
            inputs.append(path)
        elif path.suffix.lower() in _ANSWERS:
            answers[path.with_name(path.stem.lower())].append(path)
        elif not _NO_TEST.fullmatch(path.name):
            others.append(path)
    pairs = []
    for path in inputs:
        found = answers[path.with_name(path.stem.lower())]
        pairs.append((path, [answer for answer in found if answer.stem == path.stem] or found))
    used = {answer for _, found in pairs for answer in found}
    unused = [answer for found in answers.values() for answer in found if answer not in used]
    for problem, paths in (
        (f"no {' or '.join(_ANSWERS)} file beside", [path for path, found in pairs if not found]),
        (f"no {_INPUT} file beside", unused),
        ("no way to use", [path for path in others if _LIKE_A_TEST.search(path.name)]),
    ):
        if paths:
            advice = "tests are NAME.in with NAME.out or NAME.ans"
            raise BadRequest(f"there is {problem} {_named(paths)}; {advice}")
    if not pairs:
        raise BadRequest(f"{folder} has no NAME.in files")
    if others:
        print(f"sandbin: warning: not taken for tests: {_named(others)}", file=sys.stderr)
    return pairs


def read_cases(name: str, *, binary: bool, exact: bool) -> Cases:
    """Reads the cases from a JSON file or a folder.

    With `binary`, files are used byte for byte. With `exact`, their line ends are kept.
    """
    if not (folder := Path(name)).is_dir():
        try:  # a JSON null must not turn grading off
            return Cases(json.loads(decode(read_file(name), name)) or [])
        except json.JSONDecodeError as error:
            raise BadRequest(f"{name} is not JSON: {error}") from None
        except ValueError:
            raise BadRequest(f"{name} has a number with too many digits") from None
        except RecursionError:
            raise BadRequest(f"{name} is nested too deeply") from None

    def read(path: Path, *, is_answer: bool) -> bytes:
        if binary:
            return read_file(path)
        return _read_text(path, is_answer=is_answer, keep_line_ends=exact)

    pairs, listed = _pairs(folder), []
    for given, answers in pairs:
        expected, *different = {read(answer, is_answer=True) for answer in answers}
        if different:
            raise BadRequest(f"{given} has answers that differ: {_named(answers)}; remove one")
        listed.append({"stdin": read(given, is_answer=False), "expected": expected})
    return Cases(listed, tuple(str(given.relative_to(folder)) for given, _ in pairs))
