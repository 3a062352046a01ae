"""echo and printf, which behave like bash's builtins."""

import re
from collections import deque
from collections.abc import Iterator

from sandbin.shell.call import Call
from sandbin.shell.errors import ShellError, short, to_bytes
from sandbin.shell.escapes import ECHO, PRINTF, ends_early, unescape
from sandbin.shell.streams import Pieces

_DIRECTIVE = re.compile(r"(%[-+ 0#]{0,9}[0-9]*(?:\.[0-9]*)?.?)", re.S)
_KNOWN = re.compile(r"%([-+ 0]*[0-9]{0,4}(?:\.[0-9]{0,4})?)([sbcdiuxXofeEgG])")
_WHOLE = re.compile(r"\s*([-+]?)(?:0[xX]([0-9a-fA-F]{1,16})|(0[0-7]{0,21})|([0-9]{1,19}))")
_REAL = re.compile(r"\s*[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def echo(call: Call) -> Pieces:
    flags, first = "", 0
    while first < len(call.args) and re.fullmatch("-[neE]+", call.args[first]):
        flags, first = flags + call.args[first], first + 1
    text, end = " ".join(call.args[first:]), b"" if "n" in flags else b"\n"
    if flags.rfind("e") > flags.rfind("E"):
        return [unescape(text, ECHO) + end * (not ends_early(text))]
    return [to_bytes(text) + end]


def _number(call: Call, text: str, *, whole: bool) -> float:
    if text[:1] in ("'", '"'):
        return ord(text[1:2] or "\0")
    found = (_WHOLE if whole else _REAL).match(text)
    if text and not (found and found.end() == len(text)):
        call.report_error(ShellError(f"{short(text)}: invalid number", "print it with %s", 1))
    if not found or not whole:
        return float(found[0]) if found else 0
    sign, hexadecimal, octal, decimal = found.groups()
    return int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)


def _convert(call: Call, directive: str, value: str) -> bytes:
    if not (found := _KNOWN.fullmatch(directive)):
        instead = "use %s, %d or %f, or type %% for a percent sign"
        raise ShellError(f"the format has {short(directive)}", instead, 1)
    shape, letter = found.groups()
    if letter in "sbc":
        data = unescape(value, ECHO) if letter == "b" else to_bytes(value)
        return f"%{shape}s".encode() % ((data[:1] or b"\0") if letter == "c" else data)
    number = _number(call, value, whole=letter in "diuxXo")
    return (f"%{shape}{letter}" % (number % (1 << 64) if letter in "uxXo" else number)).encode()


def printf(call: Call) -> Iterator[bytes]:
    values = deque(call.args[call.args[:1] == ["--"] :])
    if not values:
        raise ShellError("the format is missing")
    parts = _DIRECTIVE.split(values.popleft())
    while True:
        unused = len(values)
        for place, part in enumerate(parts):
            call.deadline.check()
            if not place % 2:
                yield unescape(part, PRINTF)
            elif part == "%%":
                yield b"%"
            else:
                yield _convert(call, part, value := values.popleft() if values else "")
                if part.endswith("b") and ends_early(value):
                    return
        if len(values) in (0, unused):
            return
