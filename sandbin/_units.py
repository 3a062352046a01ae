"""Parses and formats numbers as people type them: 256M, 1.5s.

On bad input, each parser raises a ValueError that says what it accepts.
"""

import re
from collections.abc import Mapping

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_QUANTITY = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z%]*)\s*")
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1 << (10 * power)
    for power, prefix in enumerate("kmgt", start=1)
    for suffix in ("", "b", "i", "ib")
}
_MILLISECONDS = {"": 1, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_HUGE = "a huge number"


def _parse(value: object, units: Mapping[str, int], wanted: str) -> int:
    if (
        isinstance(value, int | float | str)
        and not isinstance(value, bool)
        and quote(value) != _HUGE
    ):
        match = _QUANTITY.fullmatch(str(value).lower())
        if match and match[2] in units:
            whole, _, decimals = match[1].partition(".")
            amount, rest = divmod(int(whole + decimals) * units[match[2]], 10 ** len(decimals))
            if not rest or units[match[2]] > 1:
                return int(amount)
    raise ValueError(wanted)


def parse_count(value: object) -> int:
    return _parse(value, {"": 1}, "a whole number, 0 or more")


def parse_percent(value: object) -> int:
    return _parse(value, {"": 1, "%": 1}, "a whole percentage, such as 50")


def parse_bytes(value: object) -> int:
    return _parse(value, _BYTES, "a size, such as 1048576, 512K or 256M")


def parse_milliseconds(value: object) -> int:
    return _parse(value, _MILLISECONDS, "a time, such as 500 (milliseconds), 2s or 1m")


def format_bytes(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{size} bytes"


def quote(value: object) -> str:
    """Shows a caller's value in a message, short and printable whatever it holds."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int) and value.bit_length() > 128:
        return _HUGE
    text = repr(value[:81] if isinstance(value, str) else value)
    return text if len(text) <= 80 else text[:77] + "..."
