"""Splits and buffers the chunks of bytes that flow through a pipe, within size limits."""

from collections.abc import Iterable, Iterator

from sandbin._units import KIB, format_bytes
from sandbin.shell.disk import too_large
from sandbin.shell.errors import MAX_HELD_BYTES, MAX_LINE_BYTES, ShellError, TimeBudget

Pieces = Iterable[bytes]
_BLOCK_BYTES = 128 * KIB
_BYTES_FOR_A_LINE = 48  # Python's memory overhead for each line


def too_long() -> ShellError:
    problem = f"a line has over {format_bytes(MAX_LINE_BYTES)}"
    return ShellError(problem, "read a part with head -c 1000 or tail -c 1000")


def blocks(pieces: Pieces, deadline: TimeBudget) -> Iterator[bytes]:
    """Regroup chunks into blocks of whole lines. Only the last may lack a final newline."""
    unended: list[bytes] = []
    size = 0
    for piece in pieces:
        for start in range(0, len(piece), _BLOCK_BYTES):
            deadline.check()
            part = piece[start : start + _BLOCK_BYTES]
            if cut := part.rfind(b"\n") + 1:
                yield b"".join([*unended, part[:cut]])
                unended, size = [], 0
            if cut < len(part):
                unended.append(part[cut:])
                if (size := size + len(part) - cut) > MAX_LINE_BYTES:
                    raise too_long()
    if unended:
        yield b"".join(unended)


def lines(pieces: Pieces, deadline: TimeBudget) -> Iterator[bytes]:
    """Yield each line, including its newline."""
    for block in blocks(pieces, deadline):
        *whole, last = block.split(b"\n")
        yield from [line + b"\n" for line in whole]
        if last:
            yield last


def bare_lines(pieces: Pieces, deadline: TimeBudget) -> Iterator[bytes]:
    for block in blocks(pieces, deadline):
        yield from block.removesuffix(b"\n").split(b"\n")


def gather(pieces: Pieces, deadline: TimeBudget) -> list[bytes]:
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        deadline.check()
        if (size := size + len(piece) + _BYTES_FOR_A_LINE) > MAX_HELD_BYTES:
            raise too_large("the text")
    return gathered


def hold(data: bytearray, piece: bytes) -> None:
    data += piece
    if len(data) > MAX_HELD_BYTES:
        raise too_large("the text")


def whole(pieces: Pieces, deadline: TimeBudget) -> bytes:
    data = bytearray()
    for piece in pieces:
        deadline.check()
        hold(data, piece)
    return bytes(data)
