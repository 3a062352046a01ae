"""Parses globs, and POSIX basic and extended regular expressions with GNU escapes."""

import re
import string
from collections.abc import Callable

from sandbin.shell.errors import ShellError, short
from sandbin.shell.patterns.nodes import (
    ANY,
    END,
    START,
    Assertion,
    Chain,
    Choice,
    Group,
    Literal,
    Node,
    OneOf,
    Repeat,
    is_word,
    whole,
)

MAX_LENGTH = 5000
_MAX_DEPTH = 40
CLASSES: dict[str, Callable[[str], bool]] = {
    "alpha": str.isalpha,
    "digit": string.digits.__contains__,
    "alnum": str.isalnum,
    "upper": str.isupper,
    "lower": str.islower,
    "space": lambda c: c.isspace() and c not in "\x1c\x1d\x1e\x1f\x85\xa0",
    "blank": " \t".__contains__,
    "punct": lambda c: c.isprintable() and not (c.isalnum() or c.isspace()),
    "print": str.isprintable,
    "graph": lambda c: c.isprintable() and c != " ",
    "cntrl": lambda c: c < " " or c == "\x7f",
    "xdigit": string.hexdigits.__contains__,
}
ESCAPES: dict[str, Node] = {
    "w": OneOf(is_word),
    "W": OneOf(is_word, negated=True),
    "s": OneOf(CLASSES["space"]),
    "S": OneOf(CLASSES["space"], negated=True),
    "b": Assertion(lambda before, after: (before == "word") != (after == "word")),
    "B": Assertion(lambda before, after: (before == "word") == (after == "word")),
    "<": Assertion(lambda before, after: before != "word" and after == "word"),
    ">": Assertion(lambda before, after: before == "word" and after != "word"),
    "`": START,
    "'": END,
}
_WILDCARDS: dict[str, Node] = {"*": Repeat(ANY, 0, None), "?": ANY}
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_MISSPELT_CLASS = re.compile(r":[a-z]+:\]|\^?\[([=.]).\1\]")
_COUNTS = r"([0-9]{0,9})(,?)([0-9]{0,9})"


def too_complex() -> ShellError:
    return ShellError("the pattern is too large", "use a shorter one, with smaller counts")


def bad_pattern(pattern: str, problem: str) -> ShellError:
    instead = "put \\ before a character that stands for itself, or use grep -F for plain text"
    return ShellError(f"the pattern {short(pattern)} has {problem}", instead)


def read_bracket(text: str, at: int, *, in_glob: bool) -> tuple[OneOf, int] | None:
    """Parse a bracket expression, starting just after its `[`.

    Returns the node and the position after the `]`, or None if the bracket is never closed.
    """
    negated = text.startswith(("^", "!") if in_glob else "^", at)
    first = at = at + negated
    ranges, classes = [], []
    while at < len(text) and (text[at] != "]" or at == first):
        if text.startswith("[:", at) and (end := text.find(":]", at + 2, at + 20)) > 0:
            if text[at + 2 : end] not in CLASSES:
                raise ShellError(
                    f"there is no class {text[at : end + 2]}", "use one like [[:digit:]]"
                )
            classes.append(CLASSES[text[at + 2 : end]])
            at = end + 2
            continue
        at += in_glob and text[at] == "\\" and at + 1 < len(text)
        low = high = text[at]
        if text.startswith("-", at + 1) and text[at + 2 : at + 3] not in ("", "]"):
            high, at = text[at + 2], at + 2
            if high < low and not in_glob:
                raise bad_pattern(text, f"the backward range {low}-{high}")
        ranges.append((low, high))
        at += 1
    if at >= len(text):
        return None

    def test(c: str) -> bool:
        return any(low <= c <= high for low, high in ranges) or any(is_in(c) for is_in in classes)

    return OneOf(test, negated), at + 1


class ExpressionReader:
    def __init__(self, text: str, *, extended: bool) -> None:
        self._text = text
        self._at = 0
        self._mark = "" if extended else "\\"  # the prefix that makes ( ) | { } + and ? special
        self.groups = 0

    def _sees(self, operator: str) -> bool:
        return self._text.startswith(self._mark + operator, self._at)

    def _takes(self, operator: str) -> bool:
        if seen := self._sees(operator):
            self._at += len(self._mark) + 1
        return seen

    def _ends_branch(self, depth: int) -> bool:
        return self._at >= len(self._text) or self._sees("|") or (depth > 0 and self._sees(")"))

    def choice(self, depth: int = 0) -> Node:
        if depth > _MAX_DEPTH:
            raise too_complex()
        options = [self._chain(depth)]
        while self._takes("|"):
            options.append(self._chain(depth))
        return Choice(options) if options[1:] else options[0]

    def _chain(self, depth: int) -> Node:
        items: list[Node] = []
        stacked = 0
        while not self._ends_branch(depth):
            is_first = not items or (bool(self._mark) and len(items) == 1 and items[0] is START)
            if not (is_first and self._mark) and (counts := self._counts()):
                if (stacked := stacked + 1) > 3:
                    raise too_complex()
                if items:  # GNU ignores a quantifier that has nothing to repeat
                    items.append(self._repeat(items.pop(), *counts))
            else:
                items.append(self._atom(depth, is_first=not items))
                stacked = 0
        return Chain(items)

    def _repeat(self, item: Node, least: int, most: int | None) -> Node:
        return Repeat(item, least, most)

    def _counts(self) -> tuple[int, int | None] | None:
        if self._text[self._at] == "*":
            self._at += 1
            return _REPEATS["*"]
        for operator in "+?":
            if self._takes(operator):
                return _REPEATS[operator]
        if not self._sees("{"):
            return None
        mark = re.escape(self._mark)
        found = re.compile(rf"{mark}\{{{_COUNTS}{mark}\}}").match(self._text, self._at)
        if not found and not self._mark:
            return None
        if not found or not any(found.groups()):
            raise bad_pattern(self._text, "a { with no count")
        least = int(found[1] or 0)
        most = int(found[3]) if found[3] else None if found[2] else least
        if most is not None and most < least:
            raise bad_pattern(self._text, "counts in the wrong order")
        if max(least, most or 0) > MAX_LENGTH:
            raise too_complex()
        self._at = found.end()
        return least, most

    def _atom(self, depth: int, *, is_first: bool) -> Node:
        if self._takes("("):
            self.groups += 1
            group = Group(self.groups, self.choice(depth + 1))
            if not self._takes(")"):
                raise bad_pattern(self._text, "a ( that is never closed")
            return group
        if self._mark and self._sees(")"):
            raise bad_pattern(self._text, "a \\) that was never opened")
        character = self._text[self._at]
        self._at += 1
        if character == "\\":
            return self._escape()
        if character == "[":
            if _MISSPELT_CLASS.match(self._text, self._at):
                raise ShellError("that is no class of characters", "write one like [[:space:]]")
            if not (found := read_bracket(self._text, self._at, in_glob=False)):
                raise bad_pattern(self._text, "a [ that is never closed")
            node, self._at = found
            return node
        if character == "^" and (is_first or not self._mark):
            return START
        if character == "$" and (self._ends_branch(depth) or not self._mark):
            return END
        return ANY if character == "." else Literal(character)

    def _escape(self) -> Node:
        if not (character := self._text[self._at : self._at + 1]):
            raise bad_pattern(self._text, "a \\ at its end")
        if character in "123456789":
            raise ShellError("a pattern cannot refer back to a group", "spell the text out twice")
        self._at += 1
        return ESCAPES.get(character) or Literal(character)


def read_expression(text: str, *, extended: bool) -> tuple[Node, int]:
    """Parse a regular expression. Returns its syntax tree and its number of capture groups."""
    if len(text) > MAX_LENGTH:
        raise too_complex()
    reader = ExpressionReader(text, extended=extended)
    return reader.choice(), reader.groups


def read_glob(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise too_complex()
    items: list[Node] = []
    at, may_close = 0, True
    while at < len(text):
        character, at = text[at], at + 1
        if character == "[" and may_close:
            if found := read_bracket(text, at, in_glob=True):
                items.append(found[0])
                at = found[1]
                continue
            may_close = False
        if character == "\\" and at < len(text):
            items.append(Literal(text[at]))
            at += 1
        else:
            items.append(_WILDCARDS.get(character) or Literal(character))
    return whole(Chain(items))
