"""Computes diffs with a bounded amount of work.

difflib has no bound, and is cubic on some input.
"""

import difflib
from collections.abc import Iterator, Sequence

from sandbin.workspace.versions.entries import to_text

_MAX_STEPS = 1_000_000  # about a second
_Trail = tuple[difflib.Match, "_Trail | None"]


def text_lines(data: bytes) -> list[str] | None:
    """Split data into lines as a patch shows them, or return None if it is not text."""
    if b"\0" in data:
        return None
    try:
        *whole, last = data.decode().split("\n")
    except UnicodeDecodeError:
        return None
    unended = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in whole] + unended


class _Matched(difflib.SequenceMatcher[str]):
    """Lets difflib group matches that were found elsewhere."""

    def __init__(self, matches: list[difflib.Match]) -> None:
        super().__init__()
        self._matches = matches

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._matches


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end}" if end - start > 1 else str(end)


class Patcher:
    """Builds patches within a budget of steps.

    Once the budget is spent, patches are still correct but replace more lines than necessary.
    """

    def __init__(self) -> None:
        self._steps_left = _MAX_STEPS

    def _matches(self, old: Sequence[str], new: Sequence[str]) -> list[difflib.Match]:
        """Find the matching blocks with Myers's algorithm.

        Each diagonal keeps its furthest point and the matches that led there.
        """
        furthest: dict[int, tuple[int, _Trail | None]] = {1: (0, None)}
        edits, trail = 0, None
        while old and new and self._steps_left > 0:
            for diagonal in range(-edits, edits + 1, 2):
                above, left = furthest.get(diagonal + 1), furthest.get(diagonal - 1)
                if above and (not left or left[0] < above[0]):
                    x, trail = above
                elif left:
                    x, trail = left[0] + 1, left[1]
                start = x
                while x < len(old) and x - diagonal < len(new) and old[x] == new[x - diagonal]:
                    x += 1
                self._steps_left -= 1 + x - start
                if x > start:
                    trail = difflib.Match(start, start - diagonal, x - start), trail
                furthest[diagonal] = x, trail
                if x >= len(old) and x - diagonal >= len(new):
                    break
            else:
                edits += 1
                continue
            break
        matches = [difflib.Match(len(old), len(new), 0)]
        while trail:
            match, trail = trail
            matches.append(match)
        return matches[::-1]

    def hunks(self, before: Sequence[str], after: Sequence[str], context: int = 3) -> Iterator[str]:
        for hunk in _Matched(self._matches(before, after)).get_grouped_opcodes(context):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
            yield f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n"
            for kind, first, last, new_first, new_last in hunk:
                yield from ((" " if kind == "equal" else "-") + line for line in before[first:last])
                if kind != "equal":
                    yield from (f"+{line}" for line in after[new_first:new_last])

    def normal(self, before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
        """Yield a diff in the normal format, which `diff` prints by default."""
        for kind, *ends in _Matched(self._matches(before, after)).get_opcodes():
            if kind != "equal":
                first, last, new_first, new_last = ends
                letter = {"replace": "c", "delete": "d", "insert": "a"}[kind]
                yield f"{_range(first, last)}{letter}{_range(new_first, new_last)}\n"
                yield from (f"< {line}" for line in before[first:last])
                yield "---\n" * (kind == "replace")
                yield from (f"> {line}" for line in after[new_first:new_last])

    def unified(self, path: bytes, old: bytes | None, new: bytes | None) -> str | None:
        """Return a unified diff, or None if either side is not text."""
        before, after = text_lines(old or b""), text_lines(new or b"")
        if before is None or after is None:
            return None
        if before == after:
            return ""
        heading = [
            f"{mark} {'/dev/null' if data is None else f'{side}/{to_text(path)}'}\n"
            for mark, side, data in (("---", "a", old), ("+++", "b", new))
        ]
        return "".join([*heading, *self.hunks(before, after)])
