"""Backslash escapes, as echo -e, printf and $'…' read them."""

import re

from sandbin.shell.errors import to_bytes

_LETTERS = dict(zip(b"abeEfnrtv\\", b"\a\b\x1b\x1b\f\n\r\t\v\\", strict=True))
_COMMON = rb"x([0-9a-fA-F]{1,2})|(u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})"
ECHO = re.compile(rb"\\(?:(0[0-7]{0,3})|%s|([abeEfnrtv\\])|(c.*))" % _COMMON, re.S)
PRINTF = re.compile(rb"\\(?:([0-7]{1,3})|%s|([abeEfnrtv\\'\"?])())" % _COMMON)


def _replace(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, point, letter, _ = escape.groups()
    if octal or hexadecimal:
        return bytes([int(octal, 8) & 255 if octal else int(hexadecimal, 16)])
    if point:
        return chr(min(int(point[1:], 16), 0x10FFFF)).encode(errors="replace")
    return bytes([_LETTERS.get(letter[0], letter[0])]) if letter else b""


def unescape(text: str, dialect: re.Pattern[bytes]) -> bytes:
    return dialect.sub(_replace, to_bytes(text))


def ends_early(text: str) -> bool:
    """Return whether the text contains echo's \\c escape, which ends the output."""
    return any(escape[5] for escape in ECHO.finditer(to_bytes(text)))
