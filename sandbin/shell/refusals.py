"""How the shell says no, and the bounds past which it does."""

import shlex
import time

from sandbin._units import MIB

SECONDS = 10
MAX_TEXT = 4 * MIB  # characters
MAX_HELD_BYTES = 64 * MIB  # of text that one command gathers, as to sort it or to write it
MAX_LINE_BYTES = 16 * MIB
MAX_WORDS = 100_000
TRY_AGAIN = "try again, and tell whoever runs this if it lasts"


class ShellError(Exception):
    """Ends one command. With no `instead`, the command's usage is shown."""

    def __init__(self, problem: str, instead: str | None = None, status: int = 2) -> None:
        self.problem = problem
        self.instead = instead
        self.status = status


class Unfinished(ShellError):
    """More lines could complete the text."""


class OutOfTime(Exception):
    """Ends the whole text."""


class TimeBudget:
    __slots__ = ("_end",)

    def __init__(self, seconds: float = SECONDS) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise OutOfTime


def teaching(who: str, problem: str, instead: str) -> str:
    return f"{who}: {problem}. Instead, {instead}\n"


def short(text: str) -> str:
    """A model's own words, for a message."""
    text = text if len(text) <= 200 else f"{text[:197]}..."
    return text if text.isprintable() and text else repr(text)


def quoted(path: str) -> str:
    """For advice, which must work as it is typed."""
    return short(shlex.quote(path))


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
