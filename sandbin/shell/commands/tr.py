"""The tr command. Like GNU's, it works on bytes."""

import re
from collections.abc import Iterator

from sandbin._units import KIB
from sandbin.shell.call import Call, Options
from sandbin.shell.errors import ShellError, short, to_bytes, to_text
from sandbin.shell.patterns.parser import CLASSES, MAX_LENGTH

_LONG = {"complement": "c", "delete": "d", "squeeze-repeats": "s", "truncate-set1": "t"}
_STRIDE = 64 * KIB  # bytes between deadline checks
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_BYTE = rb"\\[0-3][0-7]{2}|\\[0-7]{1,2}|\\.|[^\\]|\\\Z"
_PART = re.compile(
    rb"\[:(?P<class>[a-z]*):\]|\[=(?P<same>%s)=\]|\[(?P<repeated>%s)\*(?P<times>[0-9]*)\]"
    rb"|(?P<low>%s)(?:-(?P<high>%s))?" % ((_BYTE,) * 4),
    re.S,
)


def _byte(written: bytes) -> int:
    if len(written) == 1:
        return written[0]
    return (
        int(written[1:], 8) if written[1] in b"01234567" else _CONTROLS.get(written[1], written[1])
    )


def _read_set(written: str, length: int | None = None) -> bytes:
    """Spell a set out. For a second set, `length` is the first one's, which [x*] fills up to."""
    if len(written) > MAX_LENGTH:
        raise ShellError("the set is too long", "use ranges like a-z", 1)
    spelt, filler, fill_at = bytearray(), b"", 0
    for part in _PART.finditer(to_bytes(written)):
        if part["class"] is not None:
            if not (test := CLASSES.get(part["class"].decode())):
                raise ShellError(f"there is no class {short(to_text(part[0]))}", "use [:alpha:]", 1)
            spelt += bytes(byte for byte in range(128) if test(chr(byte)))
        elif part["repeated"]:
            if length is None or filler or not re.fullmatch(b"([1-9][0-9]{0,2})?", part["times"]):
                instead = "type [x*] or [x*3], in the second set"
                raise ShellError(f"it cannot take {short(to_text(part[0]))}", instead, 1)
            if part["times"]:
                spelt += bytes([_byte(part["repeated"])]) * int(part["times"])
            else:
                filler, fill_at = bytes([_byte(part["repeated"])]), len(spelt)
        else:
            low = _byte(part["same"] or part["low"])
            if (high := _byte(part["high"]) if part["high"] else low) < low:
                problem = f"the range {short(to_text(part[0]))} is backward"
                raise ShellError(problem, "put a - that stands for itself last", 1)
            spelt += bytes(range(low, high + 1))
    spelt[fill_at:fill_at] = filler * ((length or 0) - len(spelt))
    return bytes(spelt)


def _table(old: bytes, new: bytes, options: Options) -> bytes:
    if "t" in options:
        old = old[: len(new)]
    elif old and not new:
        raise ShellError("the second set is empty", "delete characters with tr -d SET", 1)
    return bytes.maketrans(old, new[: len(old)].ljust(len(old), new[-1:] or b" "))


def _squeeze(data: bytes, squeezed: bytes) -> bytes:
    for byte in set(squeezed).intersection(data):
        while (pair := bytes([byte, byte])) in data:
            data = data.replace(pair, pair[:1])
    return data


def tr(call: Call) -> Iterator[bytes]:
    # Options end at the first set, since the second may start with a dash.
    for place, arg in enumerate(call.args):
        if arg[:1] != "-" or arg in ("-", "--"):
            call.args[place:place] = ["--"] * (arg != "--")
            break
    options, sets = call.options("cCdst", _LONG)
    deletes, squeezes = "d" in options, "s" in options
    allowed = [1 + squeezes] if deletes else [1, 2] if squeezes else [2]
    if len(sets) not in allowed:
        raise ShellError("it takes two sets, or one with -d or -s, and no file", None, 1)
    first = _read_set(sets[0])
    if options.keys() & "cC":
        first = bytes(range(256)).translate(None, first)
    last = _read_set(sets[1], len(first)) if sets[1:] else first
    table = None if deletes else _table(first, last, options)
    deleted, squeezed = (bytes(set(each)) for each in (first * deletes, last * squeezes))
    previous = b""  # the last byte printed, since a run may go on in the next piece
    for piece in call.open("-").pieces:
        for start in range(0, len(piece), _STRIDE):
            call.deadline.check()
            data = piece[start : start + _STRIDE].translate(table, deleted)
            if squeezed:
                data = _squeeze(previous + data, squeezed)[len(previous) :]
                previous = data[-1:] or previous
            yield data
