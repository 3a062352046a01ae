"""Finds the program that `sandbin run` was given, and its language."""

import argparse
import codecs
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sandbin._errors import BadRequest

# Lists each language's name and extensions. It is a function, since the whole list takes time.
Extensions = Callable[[], Iterable[tuple[str, Sequence[str]]]]


def encoding_of(start: bytes) -> str:
    """Returns the codec for a file: UTF-8, unless it has the UTF-16 mark that Windows tools add."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decode(data: bytes, what: str) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadRequest(f"{what} is not UTF-8 at line {line}; save it as UTF-8") from None


def read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BadRequest(f"cannot read {path}: {error.strerror}") from None


def code_is_on_stdin(arguments: argparse.Namespace) -> bool:
    return arguments.eval is None and arguments.file in (None, "-")


def read_code(arguments: argparse.Namespace) -> str:
    if arguments.eval is not None:
        if arguments.file is not None:
            raise BadRequest("give a FILE or -e CODE, not both")
        return str(arguments.eval)
    if code_is_on_stdin(arguments):
        if arguments.stdin == "-":
            raise BadRequest(
                "standard input cannot be both the code and its input; give a FILE or -e"
            )
        if sys.stdin is None:
            raise BadRequest("there is no code; give a FILE or -e CODE")
        return decode(sys.stdin.buffer.read(), "the code on standard input")
    return decode(read_file(arguments.file), arguments.file)


def pick_language(file: str | None, extensions: Extensions) -> str:
    suffix = Path(file or "").suffix.lower()
    for name, known in extensions():
        if suffix in known:
            return name
    why = f"no language has the extension of {file}" if suffix else "the language is not known"
    raise BadRequest(f"{why}; name one with -l: {', '.join(dict(extensions()))}")
