"""The nl command."""

from collections.abc import Iterator

from sandbin.shell import streams
from sandbin.shell.call import Call, count
from sandbin.shell.errors import ShellError, to_bytes

_LONG = {
    "body-numbering": "b",
    "number-format": "n",
    "number-width": "w",
    "number-separator": "s",
    "starting-line-number": "v",
    "line-increment": "i",
}
_FORMATS = {"rn": b"%*d", "ln": b"%-*d", "rz": b"%0*d"}
_MAX_WIDTH = 100  # of the number, and of the separator


def nl(call: Call) -> Iterator[bytes]:
    options, names = call.options("b:n:w:s:v:i:", _LONG)
    style, shape = options.last("b", "t"), _FORMATS.get(options.last("n", "rn"))
    if style not in ("a", "t", "n") or not shape:
        raise ShellError("-b takes a, t or n, and -n takes ln, rn or rz", None, 1)
    width, separator = count(options.last("w", "6"), "-w"), to_bytes(options.last("s", "\t"))
    if not 0 < width <= _MAX_WIDTH or len(separator) > _MAX_WIDTH:
        raise ShellError(f"-w and -s may be 1 to {_MAX_WIDTH} wide", None, 1)
    number, step = (count(options.last(letter, "1"), f"-{letter}") for letter in "vi")
    for source in call.inputs(names):
        for line in streams.bare_lines(source.pieces, call.deadline):
            if style == "a" or (style == "t" and line):
                yield shape % (width, number) + separator + line + b"\n"
                number += step
            else:
                yield b" " * (width + len(separator)) + line + b"\n"
