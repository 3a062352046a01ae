"""sort, uniq and cut. Text is ordered by its bytes."""

import itertools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from sandbin.shell import streams
from sandbin.shell.call import Call, Options
from sandbin.shell.errors import ShellError, short, to_bytes

_SORT_OPTIONS = {
    "reverse": "r",
    "numeric-sort": "n",
    "human-numeric-sort": "h",
    "unique": "u",
    "ignore-case": "f",
    "stable": "s",
    "key": "k",
    "field-separator": "t",
}
_KEY = re.compile(r"([1-9][0-9]{0,5})([nhrfb]*)(?:,([1-9][0-9]{0,5})([nhrfb]*))?")
_NUMBER = re.compile(rb"[ \t]*(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+))")
_FIELD = re.compile(rb"[ \t]*[^ \t]+|[ \t]+")
_UNITS = {b"k": 1, b"K": 1, b"M": 2, b"G": 3, b"T": 4, b"P": 5, b"E": 6}
_MAX_KEYS = 8
_MAX_RANGES = 1000


class _Key(NamedTuple):
    of: Callable[[bytes], Any]
    reverse: bool


def _separator(options: Options, letter: str, status: int) -> bytes | None:
    if letter not in options:
        return None
    if len(separator := to_bytes(options.last(letter))) != 1:
        raise ShellError(
            f"-{letter} takes one character", f"type -{letter} , or -{letter} $'\\t'", status
        )
    return separator


def _size(line: bytes) -> tuple[int, Decimal]:
    """Order sizes such as 2.5K as GNU does: by their unit first."""
    found = _NUMBER.match(line)
    if not found or not (number := Decimal(found[1].decode())):
        return 0, Decimal(0)
    unit = _UNITS.get(line[found.end() : found.end() + 1], 0)
    return unit if number > 0 else -unit, number


def _key(call: Call, written: str | None, options: Options) -> _Key:
    first, last, flags, separator = 1, None, "".join(options), _separator(options, "t", 2)
    if written is not None:
        if not (found := _KEY.fullmatch(written)):
            raise ShellError(
                f"the key {short(written)} is no field", "type -k 2, -k 2,2 or -k 2,2nr"
            )
        first, last = int(found[1]), int(found[3]) if found[3] else None
        flags = found[2] + (found[4] or "") or flags

    def of(line: bytes) -> bytes | Decimal | tuple[int, Decimal]:
        call.deadline.check()
        if written is not None:
            fields = line.split(separator) if separator else _FIELD.findall(line)
            line = (separator or b"").join(fields[first - 1 : last])
        if "h" in flags:
            return _size(line)
        if "n" in flags:
            number = _NUMBER.match(line)
            return Decimal(number[1].decode() if number else 0)
        line = line.lstrip(b" \t") if "b" in flags else line
        return line.upper() if "f" in flags else line

    return _Key(of, "r" in flags)


def sort(call: Call) -> Iterator[bytes]:
    options, names = call.options("rnhufsbk:t:", _SORT_OPTIONS, 2)
    if len(options.get("k", ())) > _MAX_KEYS:
        raise ShellError(f"it takes {_MAX_KEYS} keys")
    keys = [_key(call, written, options) for written in options.get("k", [])]
    keys = keys or [_key(call, None, options)]
    each = (streams.bare_lines(source.pieces, call.deadline) for source in call.inputs(names, 2))
    lines = streams.gather(itertools.chain.from_iterable(each), call.deadline)
    if call.status:
        return
    if not options.keys() & "su":  # lines with equal keys are ordered by their bytes
        lines.sort(reverse="r" in options)
    for key in reversed(keys):
        lines.sort(key=key.of, reverse=key.reverse)
    if "u" in options:
        groups = itertools.groupby(lines, lambda line: [key.of(line) for key in keys])
        lines = [next(group) for _, group in groups]
    yield from (line + b"\n" for line in lines)


def uniq(call: Call) -> Iterator[bytes]:
    long = {"count": "c", "repeated": "d", "unique": "u", "ignore-case": "i"}
    options, names = call.options("cdui", long)
    if len(names) > 1:
        raise ShellError("it reads one file", "join several with cat, and write with >", 1)
    for source in call.inputs(names):
        lines = streams.bare_lines(source.pieces, call.deadline)
        for _, group in itertools.groupby(lines, bytes.lower if "i" in options else None):
            line, times = next(group), 1 + sum(1 for _ in group)  # noqa: B031
            if ("d" if times == 1 else "u") not in options:
                yield b"%7d %s\n" % (times, line) if "c" in options else line + b"\n"


def _slices(written: str) -> list[slice]:
    """Parse cut's list of positions into sorted slices that do not overlap."""
    ranges = []
    for part in written.split(",", _MAX_RANGES):
        found = re.fullmatch("([1-9][0-9]{0,8})?(-)?([1-9][0-9]{0,8})?", part)
        if not found or part in ("", "-") or int(found[1] or 1) > int(found[3] or 1 << 40):
            raise ShellError(
                f"{short(part)} is no position", "type a list like 1,3 or 2-4 or 2-", 1
            )
        ranges.append(
            (int(found[1] or 1) - 1, int(found[3] or (1 << 40 if found[2] else found[1])))
        )
    slices, reached = [], 0
    for start, end in sorted(ranges):
        slices.append(slice(max(start, reached), end))
        reached = max(reached, end)
    return slices


def cut(call: Call) -> Iterator[bytes]:
    long = {"delimiter": "d", "fields": "f", "characters": "c", "only-delimited": "s"}
    options, names = call.options("d:f:c:b:s", long)
    if len(kinds := options.keys() & "fcb") != 1 or (options.keys() & "ds" and "f" not in kinds):
        raise ShellError("it needs -f, or else -c alone", None, 1)
    slices, separator = _slices(options.last(kinds.pop())), _separator(options, "d", 1) or b"\t"
    for source in call.inputs(names):
        for line in streams.bare_lines(source.pieces, call.deadline):
            call.deadline.check()
            if "f" not in options:
                yield b"".join(line[part] for part in slices) + b"\n"
            elif len(fields := line.split(separator)) > 1:
                yield separator.join(field for part in slices for field in fields[part]) + b"\n"
            elif "s" not in options:
                yield line + b"\n"
