"""The shell's errors, error messages and resource limits."""

import shlex
import time

from sandbin._units import MIB

SECONDS = 10
MAX_TEXT = 4 * MIB  # characters
MAX_HELD_BYTES = 64 * MIB  # the most that one command may buffer, as when sorting or writing
MAX_LINE_BYTES = 16 * MIB
MAX_WORDS = 100_000
TRY_AGAIN = "try again, and tell whoever runs this if it lasts"


class ShellError(Exception):
    """An error that ends one command.

    `instead` suggests what to do about it. If it is None, the command's usage is shown.
    """

    def __init__(self, problem: str, instead: str | None = None, status: int = 2) -> None:
        self.problem = problem
        self.instead = instead
        self.status = status


class Unfinished(ShellError):
    """The input is incomplete, and more lines could complete it."""


class OutOfTime(Exception):
    """The time budget ran out. This stops all remaining commands in the input."""


class TimeBudget:
    __slots__ = ("_end",)

    def __init__(self, seconds: float = SECONDS) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise OutOfTime


def format_error(who: str, problem: str, instead: str) -> str:
    return f"{who}: {problem}. Instead, {instead}\n"


def short(text: str) -> str:
    """Truncate and escape text that the model typed, for use in an error message."""
    text = text if len(text) <= 200 else f"{text[:197]}..."
    return text if text.isprintable() and text else repr(text)


def quoted(path: str) -> str:
    """Shell-quote a path, so that a suggested command works when typed as shown."""
    return short(shlex.quote(path))


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
