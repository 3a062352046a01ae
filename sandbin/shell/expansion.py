"""Brace, tilde and glob expansion."""

import itertools
import re
from collections.abc import Iterator

from sandbin.shell.disk import ShellFileSystem
from sandbin.shell.errors import MAX_WORDS, ShellError, short, to_text
from sandbin.shell.patterns.matching import glob
from sandbin.shell.tokens import Word
from sandbin.workspace.versions.entries import is_folder, split

_MAX_EXPANDED = 16 << 20  # characters
_BRACE_PART = re.compile(r"\\.|[{},]", re.S)
_SEQUENCE = re.compile(r"(-?[0-9]{1,9})\.\.(-?[0-9]{1,9})")
_WILDCARD = re.compile(r"\\.|([*?\[])", re.S)


def _too_many(word: str) -> ShellError:
    return ShellError(
        f"{short(word)} stands for too many words", "name fewer, or name their folder", 1
    )


def _plain(pattern: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", pattern)


def _first_braces(pattern: str) -> tuple[int, int, list[str]] | None:
    """Find the leftmost pair of braces that holds a comma or a sequence.

    Returns its start, its end and the strings that it expands to, or None if there is no such pair.
    """
    opened: list[list[int]] = []
    best = None
    for part in _BRACE_PART.finditer(pattern):
        if part[0] == "{":
            opened.append([part.start()])
        elif opened and part[0] in ",}":
            opened[-1].append(part.start())
            if part[0] == "}":
                cuts = opened.pop()
                is_list = len(cuts) > 2 or _SEQUENCE.fullmatch(pattern, cuts[0] + 1, cuts[1])
                best = cuts if is_list and (not best or cuts[0] < best[0]) else best
    if not best:
        return None
    options = [pattern[start + 1 : end] for start, end in itertools.pairwise(best)]
    if len(options) == 1:
        ends = options[0].split("..")
        first, last = map(int, ends)
        if abs(last - first) > MAX_WORDS:
            raise _too_many(pattern)
        width = max(map(len, ends)) if any(re.match("-?0.", end) for end in ends) else 0
        step = 1 if last >= first else -1
        options = [f"{number:0{width}}" for number in range(first, last + step, step)]
    return best[0], best[-1] + 1, options


def _without_braces(pattern: str, disk: ShellFileSystem) -> Iterator[str]:
    ahead = [iter([pattern])]
    while ahead:
        disk.deadline.check()
        if (next_one := next(ahead[-1], None)) is None:
            ahead.pop()
        elif braces := _first_braces(next_one):
            ahead.append(_filled(next_one, *braces))
            if len(ahead) > 32:
                raise _too_many(pattern)
        elif next_one:
            yield next_one


def _filled(pattern: str, start: int, end: int, options: list[str]) -> Iterator[str]:
    return (pattern[:start] + option + pattern[end:] for option in options)


def _matches(pattern: str, disk: ShellFileSystem) -> list[str]:
    found, parts = [""], pattern.split("/")
    for place, part in enumerate(parts, 1):
        slash = "/" * (place < len(parts))
        if not any(wild[1] for wild in _WILDCARD.finditer(part)):
            disk.deadline.check()
            plain = _plain(part) + slash
            found = [typed + plain for typed in found]
            if sum(map(len, found)) > _MAX_EXPANDED:
                raise _too_many(pattern)
            continue
        wanted, above, found = glob(part, disk.deadline), found, []
        for typed in above:
            for path in _children(typed or ".", disk):
                name = to_text(split(path)[1])
                if (name[0] != "." or part[0] == ".") and wanted.is_in(name):
                    found.append(f"{typed}{name}{slash}")
            if len(found) > MAX_WORDS or len(found) * len(typed) > _MAX_EXPANDED:
                raise _too_many(pattern)
    return sorted(typed for typed in found if _exists(typed, disk))


def _children(typed: str, disk: ShellFileSystem) -> list[bytes]:
    try:
        path, entry = disk.find(typed)
    except ShellError:
        return []
    return list(disk.children(path)) if is_folder(entry) else []


def _exists(typed: str, disk: ShellFileSystem) -> bool:
    try:
        return bool(disk.find(typed, follow=False)[1])
    except ShellError:
        return False


def expand(words: list[Word], disk: ShellFileSystem) -> list[str]:
    """Expand words into arguments. A glob that matches nothing is left as it is."""
    expanded: list[str] = []
    size = 0
    for word in words:
        if word.pattern is None:
            expanded.append(word.text)
            continue
        for pattern in _without_braces(word.pattern, disk):
            pattern = re.sub(r"\A~(/|\Z)", disk.root.rstrip("/") + "/", pattern)
            is_glob = any(wild[1] for wild in _WILDCARD.finditer(pattern))
            expanded += (new := (is_glob and _matches(pattern, disk)) or [_plain(pattern)])
            if len(expanded) > MAX_WORDS or (size := size + sum(map(len, new))) > _MAX_EXPANDED:
                raise _too_many(word.text)
    return expanded
