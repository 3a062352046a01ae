"""Selects and prints the lines of one file after another, for grep and rg."""

import re
from collections import deque
from collections.abc import Iterator

from sandbin.shell import streams
from sandbin.shell.call import Call, Input, Options, count
from sandbin.shell.disk import too_large
from sandbin.shell.errors import MAX_HELD_BYTES, short, to_bytes, to_text
from sandbin.shell.patterns.matching import Pattern


def _needles(pattern: Pattern) -> list[bytes]:
    """Return literals of which every match contains one, or an empty list if none are known.

    When case is ignored, only the longest ASCII run of each literal is used.
    """
    texts = pattern.needles
    if pattern.any_case:
        texts = [max(re.split("[^\0-\x7f]", text), key=len).lower() for text in texts]
    return list(map(to_bytes, texts)) if all(texts) else []


class Scanner:
    def __init__(
        self, call: Call, options: Options, pattern: Pattern, *, counts_zero: bool = True
    ) -> None:
        """`options` are grep's. With `counts_zero`, -c also lists files that have no match."""
        self._call = call
        self._options = options
        self._pattern = pattern
        self._inverts = "v" in options
        self.needles = [] if self._inverts else _needles(pattern)
        self.any_case = pattern.any_case
        self.lists_unmatched = "L" in options or ("c" in options and counts_zero)
        around = options.last("C", "0")
        self._after, self._before = (count(options.last(x, around), "a count", 2) for x in "AB")
        self._shows_lines = not options.keys() & "qlLc"
        self._separates = bool(options.keys() & "ABC") and self._shows_lines
        self._most = count(options.last("m"), "-m", 2) if "m" in options else 1 << 62
        self._has_printed = self.has_matched = False

    def _may_match(self, data: bytes) -> bool:
        data = data.lower() if self.any_case else data
        return not self.needles or any(needle in data for needle in self.needles)

    def _lines(self, source: Input, skips_binary: bool) -> Iterator[tuple[int, bytes, bool, bool]]:
        """Yield (line number, line, whether it is selected, whether the file is binary so far)."""
        number, is_binary = 0, False

        def without_nuls() -> Iterator[bytes]:
            nonlocal is_binary
            for piece in source.pieces:
                is_binary = is_binary or (b"\0" in piece and "a" not in self._options)
                yield piece.replace(b"\0", b"\n") if is_binary else piece

        for block in streams.blocks(without_nuls(), self._call.deadline):
            if is_binary and skips_binary:
                return
            may_match = self._may_match(block)
            if not (may_match or self._separates):
                number += block.count(b"\n")
                continue
            for line in block.removesuffix(b"\n").split(b"\n"):
                number += 1
                matches = may_match and self._pattern.is_in(to_text(line))
                yield number, line, matches != self._inverts, is_binary

    def _print(self, label: bytes, number: int, line: bytes, mark: bytes) -> Iterator[bytes]:
        prefix = (label and label + mark) + (
            b"%d%s" % (number, mark) if "n" in self._options else b""
        )
        if "o" not in self._options:
            yield prefix + line + b"\n"
        elif (mark == b":") != self._inverts:
            text = to_text(line)
            for start, end in self._pattern.spans(text):
                if end > start:
                    yield prefix + to_bytes(text[start:end]) + b"\n"

    def scan(self, source: Input, *, labelled: bool, skips_binary: bool) -> Iterator[bytes]:
        name = b"(standard input)" if source.name == "-" else to_bytes(source.name)
        label, options = name * labelled, self._options
        earlier: deque[tuple[int, bytes]] = deque()
        found = owed = last_printed = held_bytes = 0
        withheld = False
        lines = self._lines(source, skips_binary) if self._most else ()
        for number, line, is_selected, is_binary in lines:
            if is_selected and found < self._most:
                found, self.has_matched = found + 1, True
                self._call.status = 2 if self._call.has_failed and "q" not in options else 0
                if options.keys() & "qlL":
                    break
                if not self._shows_lines:
                    continue
                if is_binary or ("a" not in options and not _is_text(line)):
                    withheld = True
                    if is_binary:
                        break
                    continue
                first = earlier[0][0] if earlier else number
                if (
                    self._separates
                    and self._has_printed
                    and (first > last_printed + 1 or found == 1)
                ):
                    yield b"--\n"
                while earlier:
                    yield from self._print(label, *earlier.popleft(), b"-")
                yield from self._print(label, number, line, b":")
                owed, last_printed, held_bytes, self._has_printed = self._after, number, 0, True
            elif owed:
                yield from self._print(label, number, line, b"-")
                owed, last_printed = owed - 1, number
            elif found >= self._most:
                break
            elif self._before:
                earlier.append((number, line))
                held_bytes += len(line)
                if len(earlier) > self._before:
                    held_bytes -= len(earlier.popleft()[1])
                if held_bytes + 100 * len(earlier) > MAX_HELD_BYTES:
                    raise too_large("the context")
        if withheld:
            self._call.warn(f"{short(source.name)}: binary file matches", "add -a to see its lines")
        if "q" in options:
            return
        if options.keys() & "lL":
            yield (name + b"\n") * (bool(found) != ("L" in options))
        elif "c" in options and (found or self.lists_unmatched):
            yield (label and label + b":") + b"%d\n" % found


def _is_text(line: bytes) -> bool:
    return line.isascii() or line.decode(errors="ignore").encode() == line
