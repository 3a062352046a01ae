"""Decides which paths a workspace's .gitignore files leave out, as git does."""

import functools
from collections.abc import Callable

from sandbin._wildcards import Wildcard
from sandbin.workspace.versions.entries import join, parents, split, to_text

_MAX_RULES = 2000  # in one file


class _Rule:
    def __init__(self, line: str) -> None:
        self.ignores = not line.startswith("!")
        line = line.removeprefix("!")
        self.needs_folder = line.endswith("/")
        line = line.removesuffix("/")
        line = line.removeprefix("/") if "/" in line else f"**/{line}"
        self.wildcard = Wildcard(line + "/*" * line.endswith("/**"))  # only what is inside


def _read_rules(content: bytes) -> list[_Rule]:
    lines = to_text(content).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    lines = [line if line.endswith("\\ ") else line.rstrip(" ") for line in lines]
    return [_Rule(line) for line in lines[:_MAX_RULES] if line and not line.startswith("#")]


class GitIgnore:
    def __init__(self, read: Callable[[bytes], bytes]) -> None:
        """`read` returns a file's content, or nothing if there is no such file."""
        self._rules = functools.cache(lambda folder: _read_rules(read(join(folder, b".gitignore"))))
        self._ignores_folder = functools.cache(lambda path: self._decide(path, True))

    def ignores(self, path: bytes, *, is_folder: bool) -> bool:
        """Nothing below an ignored folder can be brought back."""
        above = reversed(list(parents(path)))
        return any(map(self._ignores_folder, above)) or self._decide(path, is_folder)

    def _decide(self, path: bytes, is_folder: bool) -> bool:
        if split(path)[1] == b".git":
            return True
        for folder in (*parents(path), b""):  # the nearest file, and then its last rule, wins
            names = to_text(path[len(folder) :].lstrip(b"/")).split("/")
            for rule in reversed(self._rules(folder)):
                if (is_folder or not rule.needs_folder) and rule.wildcard.matches(names):
                    return rule.ignores
        return False
