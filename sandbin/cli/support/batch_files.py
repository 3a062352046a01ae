"""Reads a batch's input and writes its results. The results also record where to resume."""

import contextlib
import hashlib
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from sandbin._errors import BadRequest, SandbinError
from sandbin._units import MIB
from sandbin.cli.support.source import encoding_of
from sandbin.model.wire import Json, encode

VERSION = 1
MAX_LINE_CHARACTERS = 64 * MIB


class Line(NamedTuple):
    number: int
    data: bytes | None  # None if it is too long
    fraction: float  # how much of the file has been read

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data or b"").hexdigest()[:16]


class Row(NamedTuple):
    """A line's result, as it is written, and what is reported of it."""

    data: bytes
    verdict: str
    message: str
    warnings: Sequence[str]


def make_row(line: Line, fields: Json) -> Row:
    data = encode({"version": VERSION, "line": line.number, "digest": line.digest, **fields})
    return Row(data + b"\n", fields["verdict"], fields["message"], fields.get("warnings", ()))


def read_lines(name: str) -> Iterator[Line]:
    """Opens the file at once, and returns its lines. Blank lines are counted but skipped."""
    try:
        file = open(0 if name == "-" else name, "rb", closefd=name != "-")  # noqa: SIM115
        encoding = encoding_of(file.peek(2))
    except OSError as error:
        raise BadRequest(f"cannot read {name}: {error.strerror}") from None
    errors = "surrogatepass" if encoding == "utf-16" else "surrogateescape"
    return _lines(io.TextIOWrapper(file, encoding, errors), name, errors)


def _lines(text: io.TextIOWrapper, name: str, errors: str) -> Iterator[Line]:
    size, number = os.fstat(text.fileno()).st_size, 0
    with text:
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                number += 1
                whole = line.endswith("\n") or len(line) < MAX_LINE_CHARACTERS
                data = line.strip("\ufeff \t\n").encode(errors=errors) if whole else None
                while not whole and line and not line.endswith("\n"):
                    line = text.readline(MIB)
                if data != b"":
                    yield Line(
                        number, data, os.lseek(text.fileno(), 0, os.SEEK_CUR) / size if size else 0
                    )
        except (OSError, UnicodeError) as error:
            raise BadRequest(f"cannot read {name} past line {number}: {error}") from None


class Results:
    def __init__(self, path: str | None, *, resume: bool) -> None:
        self.tally: Counter[str] = Counter()
        self._path = path
        try:
            self._file: BinaryIO = open(path, "a+b") if path else sys.stdout.buffer  # noqa: SIM115
        except OSError as error:
            raise BadRequest(f"cannot write {path}: {error.strerror}") from None
        if path and not resume and os.fstat(self._file.fileno()).st_size:
            self.close()
            raise BadRequest(f"{path} has results already; add --resume to go on, or remove it")

    def skip_done(self, lines: Iterator[Line]) -> None:
        """Skips the lines that already have results. An incomplete last result is truncated."""
        self._file.seek(kept_bytes := 0)
        for number, row in enumerate(self._file, start=1):
            start = b'{"version":%d,"line":' % VERSION
            if not row.endswith(b"\n") and start.startswith(row[: len(start)].rstrip(b"\0")):
                self._file.truncate(kept_bytes)
                break
            try:
                done, line = json.loads(row), next(lines, None)
                known, verdict = (done["version"], done["line"], done["digest"]), done["verdict"]
            except (ValueError, KeyError, TypeError, RecursionError):
                raise BadRequest(f"line {number} of {self._path} is not a batch's result") from None
            if not line or known != (VERSION, line.number, line.digest):
                raise BadRequest(
                    f"the input's line {known[1]} is not the one that {self._path} has a result for"
                )
            self.tally[verdict] += 1
            kept_bytes += len(row)

    def write(self, row: Row) -> None:
        try:
            self._file.write(row.data)
            self._file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise SandbinError(
                f"cannot write {self._path or 'the results'}: {error.strerror}"
            ) from None
        self.tally[row.verdict] += 1

    def close(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):  # a failed write has already been reported
                self._file.close()
