"""Compares an output with the expected one. Messages say where they differ, but quote neither."""

import itertools
import math
import re
from collections.abc import Iterable

from sandbin.model.events import Comparison

_TOKEN = re.compile(rb"\S+")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")


def _close(output: bytes, expected: bytes, tolerance: float) -> bool:
    if not (_NUMBER.fullmatch(output) and _NUMBER.fullmatch(expected)):
        return False
    got, wanted = float(output), float(expected)
    # The slack keeps a difference of exactly the tolerance from failing by a rounding.
    return math.isfinite(wanted) and abs(got - wanted) <= tolerance * max(1, abs(wanted)) * (
        1 + 1e-9
    )


def _parts(text: bytes, how: Comparison) -> Iterable[bytes]:
    """Yields lines or tokens lazily. A list of millions would hold the GIL and much memory."""
    if how == "trimmed":
        return (line[0].rstrip() for line in _LINE.finditer(text.rstrip()))
    return (part[0] for part in (_LINE if how == "exact" else _TOKEN).finditer(text))


def difference(output: bytes, expected: bytes, how: Comparison, tolerance: float) -> str | None:
    """Returns a message that says where the two differ, or None if they match."""
    if output == expected or (how != "exact" and output.rstrip() == expected.rstrip()):
        return None
    unit = "line" if how in ("trimmed", "exact") else "token"
    pairs = itertools.zip_longest(_parts(output, how), _parts(expected, how))
    for number, (got, wanted) in enumerate(pairs, start=1):
        if got is None:
            return f"The output ends before {unit} {number}."
        if wanted is None:
            return f"The output goes on past the expected end, at {unit} {number}."
        if got != wanted and not (how == "floats" and _close(got, wanted, tolerance)):
            return f"The output differs from the expected at {unit} {number}."
    return None
