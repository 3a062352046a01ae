"""Compares an output with the expected one, piece by piece, so that either may be of any size.

Messages say where they differ, but quote neither.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import KIB, quote
from sandbin.model.events import Comparison

PIECE_BYTES = 64 * KIB  # a piece's tokens are compared in one call, which holds the GIL
_LONG_BYTES = 2 * PIECE_BYTES
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_TOKEN_OR_SPACE = re.compile(rb"\S+|\s")
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_SPACES = b" \n\t\r\v\f"
_SLACK = 1 + 1e-9  # keeps a difference of exactly the tolerance from failing by a rounding


class Rule(NamedTuple):
    """With "spaced", each character of whitespace is a token too."""

    parts: Literal["trimmed", "exact", "tokens", "spaced"]
    ignores_case: bool = False
    absolute: float | None = None  # a number may be within either tolerance
    relative: float | None = None

    @classmethod
    def of(cls, how: Comparison, tolerance: float) -> "Rule":
        return cls("tokens", False, tolerance, tolerance) if how == "floats" else cls(how)

    @classmethod
    def of_flags(cls, flags: Sequence[str]) -> "Rule":
        """Reads the flags of the ICPC format's default validator."""
        rule, words = cls("tokens", ignores_case=True), iter(flags)
        for flag in words:
            if flag == "case_sensitive":
                rule = rule._replace(ignores_case=False)
            elif flag == "space_change_sensitive":
                rule = rule._replace(parts="spaced")
            elif found := re.fullmatch("float_(?:(absolute|relative)_)?tolerance", flag):
                if not _NUMBER.fullmatch(text := next(words, "").encode(errors="replace")):
                    raise BadRequest(f"the flag {flag} needs a number after it")
                absolute = rule.absolute if found[1] == "relative" else float(text)
                relative = rule.relative if found[1] == "absolute" else float(text)
                rule = rule._replace(absolute=absolute, relative=relative)
            else:
                raise BadRequest(f"the default validator has no flag {quote(flag)}")
        return rule

    def is_close(self, output: bytes, expected: bytes) -> bool:
        if self.absolute is None and self.relative is None:
            return False
        if not (_NUMBER.fullmatch(output) and _NUMBER.fullmatch(expected)):
            return False
        got, wanted = float(output), float(expected)
        allowed = max(self.absolute or 0, (self.relative or 0) * abs(wanted))
        return math.isfinite(wanted) and abs(got - wanted) <= allowed * _SLACK


class _Unfinished:
    """The start of a line or a token. A very long one is replaced by its start and its digest."""

    def __init__(self, *, trims: bool) -> None:
        self._trims = trims
        self._start = b""
        self._digest = hashlib.sha256()  # of all that follows the start
        self._ending = b""  # what stands for that, up to its last byte that counts

    def add(self, piece: bytes) -> None:
        room = _LONG_BYTES - len(self._start)
        self._start, rest = self._start + piece[:room], piece[room:]
        if counted := rest.rstrip() if self._trims else rest:
            self._digest.update(counted)
            self._ending = b"x" + self._digest.hexdigest().encode()
        self._digest.update(rest[len(counted) :])

    @property
    def text(self) -> bytes:
        return self._start + self._ending


def _whole(pieces: Iterable[bytes], rule: Rule) -> Iterator[bytes]:
    """Cuts the text again, only at the ends of lines or tokens."""
    ends, trims = b"\n" if rule.parts in ("trimmed", "exact") else _SPACES, rule.parts == "trimmed"
    held = _Unfinished(trims=trims)
    for piece in map(bytes.lower, pieces) if rule.ignores_case else pieces:
        if cut := max(map(piece.rfind, ends)) + 1:
            first = min(place for place in map(piece.find, ends) if place >= 0)
            held.add(piece[:first])
            yield held.text + piece[first:cut]
            held = _Unfinished(trims=trims)
        held.add(piece[cut:])
    yield held.text


def _batches(pieces: Iterable[bytes], rule: Rule) -> Iterator[list[bytes]]:
    """Yields lists of lines or tokens."""
    blank_lines = 0  # which count only if more follows them
    for text in _whole(pieces, rule):
        if rule.parts == "tokens":
            yield text.split()
        elif rule.parts != "trimmed":
            yield (_LINE if rule.parts == "exact" else _TOKEN_OR_SPACE).findall(text)
        elif content := text.rstrip():
            for start in range(0, blank_lines, PIECE_BYTES):
                yield [b""] * min(PIECE_BYTES, blank_lines - start)
            yield [line.rstrip() for line in content.split(b"\n")]
            blank_lines = text.count(b"\n", len(content)) - 1
        else:
            blank_lines += text.count(b"\n")


def stream_difference(output: Iterable[bytes], expected: Iterable[bytes], rule: Rule) -> str | None:
    """Returns a message that says where the two differ, or None if they match."""
    unit = "line" if rule.parts in ("trimmed", "exact") else "token"
    ours, theirs = (filter(None, _batches(pieces, rule)) for pieces in (output, expected))
    got: list[bytes] = []
    wanted: list[bytes] = []
    number = 1
    while True:
        got, wanted = got or next(ours, []), wanted or next(theirs, [])
        if not got:
            return f"The output ends before {unit} {number}." if wanted else None
        if not wanted:
            return f"The output goes on past the expected end, at {unit} {number}."
        count = min(len(got), len(wanted))
        if got[:count] != wanted[:count]:
            for place, (one, other) in enumerate(zip(got, wanted, strict=False), number):
                if one != other and not rule.is_close(one, other):
                    return f"The output differs from the expected at {unit} {place}."
        got, wanted, number = got[count:], wanted[count:], number + count


def in_pieces(text: bytes) -> Iterator[bytes]:
    return (text[start : start + PIECE_BYTES] for start in range(0, len(text), PIECE_BYTES))


def difference(output: bytes, expected: bytes, rule: Rule) -> str | None:
    """Like `stream_difference`, for texts that are in memory."""
    if output == expected:
        return None
    if rule.parts in ("trimmed", "tokens") and output.rstrip() == expected.rstrip():
        return None
    return stream_difference(in_pieces(output), in_pieces(expected), rule)
