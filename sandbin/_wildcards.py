"""Matches paths against the patterns of .gitignore and .dockerignore files.

No pattern makes it slow: fnmatch does not backtrack, and `**` is followed for all places at once.
"""

import fnmatch
import re
from collections.abc import Sequence

_CLASS_OR_ESCAPE = re.compile(r"\[\^|\\(.)", re.DOTALL)


def _compile(part: str) -> re.Pattern[str]:
    def respell(found: re.Match[str]) -> str:
        return "[!" if found[1] is None else f"[{found[1]}]" if found[1] in "*?[" else found[1]

    return re.compile(fnmatch.translate(_CLASS_OR_ESCAPE.sub(respell, part)))


class Wildcard:
    def __init__(self, pattern: str) -> None:
        self._parts = [None if part == "**" else _compile(part) for part in pattern.split("/")]

    def lengths(self, names: Sequence[str]) -> list[int]:
        """Returns each number of leading names that the pattern matches, in order."""
        reached = [0]
        for part in self._parts:
            if part is None:
                reached = list(range(reached[0], len(names) + 1))
            elif not (
                reached := [n + 1 for n in reached if n < len(names) and part.match(names[n])]
            ):
                break
        return reached

    def matches(self, names: Sequence[str]) -> bool:
        return len(names) in self.lengths(names)
