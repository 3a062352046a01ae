"""Parses ripgrep's regular expressions and globs."""

import re

from sandbin.shell.errors import ShellError, short
from sandbin.shell.patterns.nodes import (
    ANY,
    END,
    START,
    Chain,
    Choice,
    Literal,
    Node,
    OneOf,
    Repeat,
    whole,
)
from sandbin.shell.patterns.parser import (
    CLASSES,
    ESCAPES,
    MAX_LENGTH,
    ExpressionReader,
    bad_pattern,
    read_bracket,
    too_complex,
)

_ESCAPES: dict[str, Node] = {
    **{letter: ESCAPES[letter] for letter in "wWsSbB<>"},
    **{letter: Literal(control) for letter, control in zip("afnrtv", "\a\f\n\r\t\v", strict=True)},
    "d": OneOf(str.isdecimal),
    "D": OneOf(str.isdecimal, negated=True),
    "A": START,
    "z": END,
}
_CODE_POINT = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[xu]\{(1?[0-9a-fA-F]{1,4})\}")
_GROUP_START = re.compile(r"\((?:\?:|\?P?<\w+>|(?!\?))")
_NAMED_CLASS = re.compile(rf"\[:({'|'.join(CLASSES)}):\]")
_GLOB_PART = re.compile(r"(?<![^/{,])\*\*(?:/|\Z)|\\?.", re.S)
_IN_NAME = OneOf("/".__eq__, negated=True)
_GLOB_WILDCARDS: dict[str, Node] = {
    "**/": Repeat(Chain([Repeat(ANY, 0, None), Literal("/")]), 0, 1),
    "**": Repeat(ANY, 1, None),
    "*": Repeat(_IN_NAME, 0, None),
    "?": _IN_NAME,
}


class _Reader(ExpressionReader):
    """Differs from an extended expression in its groups, escapes, brackets and lazy repeats."""

    def _repeat(self, item: Node, least: int, most: int | None) -> Node:
        return Repeat(item, least, most, is_lazy=self._takes("?"))

    def _atom(self, depth: int, *, is_first: bool) -> Node:
        if self._takes("["):
            return self._bracket()
        if not self._sees("("):
            return super()._atom(depth, is_first=is_first)
        if not (start := _GROUP_START.match(self._text, self._at)):
            raise ShellError(
                "a pattern cannot look around, and its only flag is (?i) at the start",
                "match the text around it too, or pipe to grep -v or sed",
            )
        self._at = start.end()
        inner = self.choice(depth + 1)
        if not self._takes(")"):
            raise bad_pattern(self._text, "a ( that is never closed")
        return inner

    def _escape(self) -> Node:
        if found := _CODE_POINT.match(self._text, self._at):
            self._at = found.end()
            return Literal(chr(int(found[1] or found[2] or found[3], 16)))
        letter = self._text[self._at : self._at + 1]
        if not letter or letter in "123456789":
            return super()._escape()  # which refuses both
        if letter.isalnum() and letter not in _ESCAPES:
            instead = "use \\d, \\w, \\s, \\b or a class like [[:upper:]]"
            raise ShellError(f"there is no \\{short(letter)} in a pattern", instead)
        self._at += 1
        return _ESCAPES.get(letter) or Literal(letter)

    def _member(self) -> Node:
        """Parse one character or class inside brackets."""
        if self._at >= len(self._text):
            raise bad_pattern(self._text, "a [ that is never closed")
        if found := _NAMED_CLASS.match(self._text, self._at):
            self._at = found.end()
            return OneOf(CLASSES[found[1]])
        if self._sees("[") or self._text.startswith("&&", self._at):
            raise bad_pattern(self._text, "a [ or && inside brackets")
        character = self._text[self._at]
        self._at += 1
        if character != "\\":
            return Literal(character)
        if self._sees("<") or self._sees(">"):  # they are word edges only outside brackets
            return self._member()
        return self._escape()

    def _bracket(self) -> Node:
        negated = self._takes("^")
        ranges: list[tuple[str, str]] = []
        classes: list[OneOf] = []
        while not ((ranges or classes) and self._takes("]")):
            if isinstance(low := self._member(), OneOf):
                classes.append(low)
                continue
            high = self._member() if not self._sees("-]") and self._takes("-") else low
            if not (isinstance(low, Literal) and isinstance(high, Literal) and low <= high):
                raise bad_pattern(self._text, "a range or an escape that does not fit in brackets")
            ranges.append((low.character, high.character))

        def test(c: str) -> bool:
            in_range = any(first <= c <= last for first, last in ranges)
            return in_range or any(each.test(c) != each.negated for each in classes)

        return OneOf(test, negated)


def read_ripgrep_expression(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise too_complex()
    return _Reader(text, extended=True).choice()


def read_path_glob(text: str) -> Node:
    """Parse a glob for whole paths. Only `**` crosses folders, and `{a,b}` is a choice."""
    if len(text) > MAX_LENGTH:
        raise too_complex()
    outer: list[Node] = []
    options: list[Node] = []  # of the open braces
    items, at = outer, 0
    while found := _GLOB_PART.match(text, at):
        part, at = found[0], found.end()
        if part == "[":
            if not (bracket := read_bracket(text, at, in_glob=True)):
                raise ShellError(f"the glob {short(text)} has an open [", "close it, or type \\[")
            items.append(bracket[0])
            at = bracket[1]
        elif part == "{" and options:
            break
        elif part == "{" or (part == "," and options):
            options.append(Chain(items := []))
        elif part == "}" and options:
            outer.append(Choice(options))
            items, options = outer, []
        else:
            items.append(_GLOB_WILDCARDS.get(part) or Literal(part[-1]))
    if options:
        raise ShellError(f"the glob {short(text)} has an open {{", "write one like '*.{js,ts}'")
    return whole(Chain(outer))
