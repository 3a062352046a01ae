"""Parses a sed script."""

import re
from dataclasses import dataclass, field

from sandbin.shell.errors import ShellError, TimeBudget, short
from sandbin.shell.patterns.matching import Pattern
from sandbin.shell.patterns.parser import read_expression

_MAX_EDITS = 100
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_BLANK, _BETWEEN = re.compile(r"[ \t]*"), re.compile(r"(?:[\s;]|#[^\n]*)*")
_LINE = re.compile(r"\$|[0-9]{1,15}")
_FLAGS = re.compile(r"[gpiI0-9]*")
_TEXT = re.compile(r"[ \t]*(?:\\\n|\\(?=.))?((?:[^\\\n]|\\.)*)", re.S)
# Inside a bracket expression such as [^/], the delimiter is an ordinary character.
_BRACKET = r"\[\^?\]?(?:\[:[a-z]+:\]|[^\]\n])*\]"


@dataclass
class Substitution:
    pattern: Pattern
    parts: list[str | int]  # the replacement; an int refers to a capture group
    every: bool
    nth: int
    prints: bool


Address = int | Pattern | str | None  # the string is $, or +N for a range's end


@dataclass
class Edit:
    """One sed command with its addresses, and the state of its range during a run."""

    first: Address
    last: Address
    negated: bool
    letter: str
    text: str = ""
    substitution: Substitution | None = None
    block: list["Edit"] = field(default_factory=list)
    began_at: int | None = None  # the line where the range opened, or None if it is not open
    has_begun: bool = False


def _unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[1]), text)


class Script:
    def __init__(self, text: str, deadline: TimeBudget, *, extended: bool) -> None:
        self._text = text
        self._at = self._count = 0
        self._deadline = deadline
        self._extended = extended
        self._last_pattern = ""
        if found := re.search(r"(?<!\\)(?:\\\\)*(\\(?:x[0-9a-fA-F]|[od][0-9]))", text[:100_000]):
            raise self._wrong(f"the escape {found[1]}", "type the character itself")
        self.edits = self._block(is_nested=False)

    def _wrong(self, problem: str, instead: str | None = None) -> ShellError:
        return ShellError(f"the script {short(self._text)} has {problem}", instead, 1)

    def _take(self, wanted: re.Pattern[str] | str) -> str:
        found = re.compile(wanted).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[found.lastindex or 0] if found else ""

    def _block(self, *, is_nested: bool) -> list[Edit]:
        edits: list[Edit] = []
        while self._take(_BETWEEN) or self._at < len(self._text):
            if is_nested and self._take(r"\}"):
                return edits
            if self._at < len(self._text):
                edits.append(self._edit())
        if is_nested:
            raise self._wrong("a { that is never closed")
        return edits

    def _edit(self) -> Edit:
        self._count += 1
        if self._count > _MAX_EDITS:
            raise self._wrong(f"over {_MAX_EDITS} commands", "run it in parts")
        first, last = self._address(), None
        if first is not None and self._take(" *, *"):
            last = self._take(r"\+[0-9]{1,15}") or self._address()
            if last is None:
                raise self._wrong("nothing after a comma")
        if first == 0 and not isinstance(last, Pattern):
            raise self._wrong("a line 0", "count lines from 1")
        edit = Edit(first, last, bool(self._take(" *(!?) *")), self._take("."))
        if edit.letter == "{":
            edit.block = self._block(is_nested=True)
        elif edit.letter == "s":
            edit.substitution = self._substitution()
        elif edit.letter in ("a", "i", "c"):
            if not (text := self._take(_TEXT)):
                raise self._wrong(f"no text after {edit.letter}")
            edit.text = _unescaped(text) + "\n"
        elif edit.letter not in ("p", "d", "q", "="):
            problem = f"the unknown command {short(edit.letter)}" if edit.letter else "no command"
            raise self._wrong(
                problem, "use s, p, d, q, a, i or c after N, N,M or /TEXT/: sed -n '1,20p' FILE"
            )
        self._take(_BLANK)
        if self._text[self._at : self._at + 1] not in ("", ";", "\n", "}", "#"):
            instead = "if the text holds a /, use another delimiter: s|OLD|NEW|"
            raise self._wrong(f"extra characters after {edit.letter}", instead)
        return edit

    def _address(self) -> Address:
        if line := self._take(_LINE):
            return line if line == "$" else int(line)
        if delimiter := self._take(r"\\([^\n\\])") or self._take("/"):
            text = self._until(delimiter, in_pattern=True)
            return self._pattern(text, any_case=bool(self._take("I")))[0]
        return None

    def _until(self, delimiter: str, *, in_pattern: bool) -> str:
        parts = []
        while (character := self._text[self._at : self._at + 1]) != delimiter:
            self._deadline.check()
            if character in ("", "\n"):
                raise self._wrong(
                    f"no closing {delimiter}", "type s/OLD/NEW/, with \\n for a newline"
                )
            part = (in_pattern and character == "[" and self._take(_BRACKET)) or self._take(
                r"(?s)\\?."
            )
            if part == f"\\{delimiter}" and (in_pattern or delimiter != "&"):
                part = delimiter
            elif in_pattern:
                part = re.sub(r"\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[0]), part)
            parts.append(part)
        self._at += 1
        return "".join(parts)

    def _pattern(self, text: str, *, any_case: bool) -> tuple[Pattern, int]:
        if not (text := text or self._last_pattern):
            raise self._wrong("an empty pattern")
        self._last_pattern = text
        try:
            node, groups = read_expression(text, extended=self._extended)
            return Pattern(node, self._deadline, any_case=any_case), groups
        except ShellError as refusal:
            raise ShellError(refusal.problem, refusal.instead, 1) from None

    def _substitution(self) -> Substitution:
        if not (delimiter := self._take(r"[^\n\\]")):
            raise self._wrong("nothing after s")
        text, written = (self._until(delimiter, in_pattern=side) for side in (True, False))
        flags = self._take(_FLAGS)
        pattern, groups = self._pattern(text, any_case="i" in flags.lower())
        parts: list[str | int] = []
        for part in re.findall(r"(?s)\\.|&|[^\\&]+", written):
            if part in ("\\U", "\\L", "\\u", "\\l", "\\E"):
                raise self._wrong(f"{part}, which changes no case here", "type the new text out")
            is_group = part == "&" or (part[0] == "\\" and part[1] in "0123456789")
            parts.append(int(part[1:] or 0) if is_group else _unescaped(part))
        if any(isinstance(part, int) and part > groups for part in parts):
            raise self._wrong(
                "a reference to no group", "write groups as \\(…\\), or as (…) with -E"
            )
        if (nth := int(re.sub("[^0-9]", "", flags)[:15] or 1)) < 1:
            raise self._wrong("a count of 0")
        return Substitution(pattern, parts, "g" in flags, nth, "p" in flags)
