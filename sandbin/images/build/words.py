"""Splits and expands the words of a Dockerfile's instructions, as a shell would. No I/O."""

import re
from collections.abc import Mapping

from sandbin._errors import BadRequest
from sandbin._units import quote

_NAME = re.compile(r"\w+", re.ASCII)
_OPERATOR = re.compile(r":?[-+?]")
_MAX_CHARACTERS = 1 << 20
_MAX_NESTING = 20


class _Lexer:
    def __init__(self, text: str, variables: Mapping[str, str], escape: str) -> None:
        self._text, self._at = text, 0
        self._variables = variables
        self._escape = escape
        self._depth = 0
        self._expanded = 0

    def _take(self) -> str:
        self._at += 1
        return self._text[self._at - 1 : self._at]

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def read(self, end: str = "", *, has_quotes: bool = True, escapable: str = "") -> str:
        """Reads up to `end`. An escape works before any character, or those in `escapable`."""
        parts = []
        while (character := self._take()) != end:
            if not character:
                raise BadRequest(f"{quote(self._text)} lacks a closing {end}")
            if character == self._escape and (not escapable or self._peek() in escapable):
                parts.append(self._take())
            elif character == "$":
                parts.append(self._variable())
            elif has_quotes and character == '"':
                parts.append(self.read('"', has_quotes=False, escapable=f'"${self._escape}'))
            elif has_quotes and character == "'":
                if (closing := self._text.find("'", self._at)) < 0:
                    raise BadRequest(f"{quote(self._text)} lacks a closing '")
                parts.append(self._text[self._at : closing])
                self._at = closing + 1
            else:
                parts.append(character)
        return "".join(parts)

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _value(self, name: str) -> str:
        self._expanded += len(value := self._variables.get(name, ""))
        if self._expanded > _MAX_CHARACTERS:
            raise BadRequest("its variables expand to too much text")
        return value

    def _variable(self) -> str:
        if self._peek() != "{":
            return self._value(name) if (name := self._match(_NAME)) else "$"
        self._take()
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        self._depth += 1
        if not name or self._depth > _MAX_NESTING or not (operator or self._peek() == "}"):
            forms = "${NAME}, ${NAME:-word}, ${NAME:+word} and ${NAME:?word}"
            raise BadRequest(f"{quote(self._text)} has an expansion other than {forms}")
        word, value = self.read("}"), self._value(name)
        self._depth -= 1
        is_set = bool(value) if operator.startswith(":") else name in self._variables
        if operator.endswith("+"):
            return word if is_set else ""
        if operator.endswith("?") and not is_set:
            raise BadRequest(f"{name} is not set: {quote(word)}")
        return value if is_set else word


def expand(text: str, variables: Mapping[str, str], escape: str) -> str:
    """Removes quotes and escapes, and fills in variables."""
    return _Lexer(text, variables, escape).read()


def expand_document(text: str, variables: Mapping[str, str]) -> str:
    """Fills in the variables of a here-document, whose quotes are text."""
    return _Lexer(text, variables, "\\").read(has_quotes=False, escapable="$\\")


def split(text: str, escape: str) -> list[str]:
    """Splits at the blanks outside quotes. The words keep their quotes."""
    mark = re.escape(escape)
    return re.findall(rf"""(?:{mark}.|"(?:{mark}.|[^"{mark}])*+"|'[^']*+'|\S)++""", text, re.DOTALL)
