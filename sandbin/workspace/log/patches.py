"""Unified diffs, within a bound on the work. difflib has none, and is cubic on some input."""

import difflib
from collections.abc import Sequence

from sandbin.workspace.log.entries import to_text

_MAX_STEPS = 1_000_000  # about a second
_CONTEXT = 3
_Trail = tuple[difflib.Match, "_Trail | None"]


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode().split("\n")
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


class Patcher:
    """Once its steps are spent, patches are still right, but replace more than they need to."""

    def __init__(self) -> None:
        self._steps_left = _MAX_STEPS

    def _matches(self, old: Sequence[str], new: Sequence[str]) -> list[difflib.Match]:
        """Myers's search. Each diagonal keeps its furthest point, and the matches on the way."""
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

    def unified(self, path: bytes, old: bytes | None, new: bytes | None) -> str | None:
        """None if either is not text."""
        try:
            before, after = _lines(old or b""), _lines(new or b"")
        except UnicodeDecodeError:
            return None
        if b"\0" in (old or b"") + (new or b""):
            return None
        if before == after:
            return ""
        lines = [
            f"{mark} {'/dev/null' if data is None else f'{side}/{to_text(path)}'}\n"
            for mark, side, data in (("---", "a", old), ("+++", "b", new))
        ]
        for hunk in _Matched(self._matches(before, after)).get_grouped_opcodes(_CONTEXT):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
            lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
            for kind, first, last, new_first, new_last in hunk:
                lines += ((" " if kind == "equal" else "-") + line for line in before[first:last])
                if kind != "equal":
                    lines += (f"+{line}" for line in after[new_first:new_last])
        return "".join(lines)
