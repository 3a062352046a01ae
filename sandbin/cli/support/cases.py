"""Reads `--cases`: a JSON list, or a folder of inputs and answers."""

import codecs
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sandbin._errors import BadRequest
from sandbin.cli.support.source import decode, encoding_of, read_file
from sandbin.problems.pairing import listed, pair_tests


class Cases(NamedTuple):
    """The request's `cases`, and the input file of each if they came from a folder."""

    listed: Any = None
    names: tuple[str, ...] = ()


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

    (pairs, others), cases = pair_tests(_walk(folder), str(folder)), []
    if others:
        print(f"sandbin: warning: not taken for tests: {listed(others)}", file=sys.stderr)
    for given, answers in pairs:
        expected, *different = {read(answer, is_answer=True) for answer in answers}
        if different:
            raise BadRequest(f"{given} has answers that differ: {listed(answers)}; remove one")
        cases.append({"stdin": read(given, is_answer=False), "expected": expected})
    return Cases(cases, tuple(str(given.relative_to(folder)) for given, _ in pairs))
