"""Splits shell input into words and operators. Nothing in a word is ever substituted."""

import re
from typing import NamedTuple

from sandbin.shell.errors import MAX_WORDS, ShellError, Unfinished, short, to_text
from sandbin.shell.escapes import PRINTF, unescape


class Word(NamedTuple):
    text: str
    # Set if the word has wildcards or braces. Its quoted characters are backslash-escaped.
    pattern: str | None = None
    looks_expanded: bool = False  # has something like $NAME that another shell would expand


Token = Word | str

_QUOTED = r"""\$'[^'\\]*+(?:\\.[^'\\]*+)*+'|'[^']*'|"[^"\\]*+(?:\\.[^"\\]*+)*+"|\\.?"""
_BARE = r"""[^ \t\r\n|&;<>'"\\$]+|\$"""
_MAX_PARTS = 200_000  # total across all words
_TOKEN = re.compile(
    rf"""[ \t\r]*(?:
        (?P<plain>[\w./@:,=+%-]+(?=[ \t\r\n;|&]|\Z))
        |(?P<simple>"[^"\\$`]*"|'[^']*')(?=[ \t\r\n;|&]|\Z)
        |(?P<operator>[<>]\(|[12]?>&[12]|&>>?|[12]?>>|[12]?>\|?|<<[<-]?|<|&&|\|[|&]?|[;&\n])
        |(?P<skipped>\#[^\n]*|\\\r?\n|\Z)
        |(?P<word>(?:{_QUOTED}|{_BARE}){{1,{_MAX_PARTS}}})
        |(?P<unclosed>.)
    )""",
    re.S | re.X,
)
_PART = re.compile(f"{_QUOTED}|{_BARE}", re.S)
_SPECIAL = re.compile(r"[*?\[{]|\A~")
_MEANINGFUL = re.compile(r"[\\*?\[\]{},~!^-]")
_ESCAPED_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')
_ESCAPED_IN_DOCUMENT = re.compile(r"\\(?:([$`\\])|\n)")
_EXPANSION = re.compile(r"\\.|(\$[A-Za-z_({?]|`)", re.S)


def _looks_expanded(text: str) -> bool:
    return ("$" in text or "`" in text) and any(found[1] for found in _EXPANSION.finditer(text))


def _word(parts: list[str]) -> Word:
    texts, patterns, expanding, is_pattern = [], [], [], False
    for part in parts:
        if part.startswith("$'"):
            text = to_text(unescape(part[2:-1], PRINTF)).partition("\0")[0]
        elif part[0] == "'":
            text = part[1:-1]
        elif part[0] == '"':
            text = _ESCAPED_IN_QUOTES.sub(r"\1", part[1:-1])
            expanding.append(part)
        elif part[0] == "\\":
            text = "" if part == "\\\n" else part[-1]
        else:
            is_pattern = is_pattern or bool(_SPECIAL.search(part))
            texts.append(part)
            patterns.append(part)
            expanding.append(part)
            continue
        texts.append(text)
        patterns.append(_MEANINGFUL.sub(r"\\\g<0>", text) if len(text) < 5000 else "\0")
    pattern = "".join(patterns) if is_pattern else None
    if pattern and ("\0" in pattern or len(pattern) > 5000):  # longer than any path
        pattern = None
    return Word("".join(texts), pattern, _looks_expanded("".join(expanding)))


class _Document(NamedTuple):
    place: int  # the index of its delimiter in the token list
    strips_tabs: bool
    is_quoted: bool


def _unended(delimiter: str) -> ShellError:
    return Unfinished(
        f"the here-document has no last line {short(delimiter)}",
        f"start its text on the next line, and end it with a line that is just {short(delimiter)}",
    )


def _read_document(text: str, start: int, delimiter: str, document: _Document) -> tuple[Word, int]:
    tabs = r"\t*" * document.strips_tabs
    last = re.compile(rf"^{tabs}{re.escape(delimiter)}\r?$\n?", re.M).search(text, start)
    if not last:
        raise _unended(delimiter)
    body = text[start : last.start()]
    if document.strips_tabs:
        body = re.sub(r"(?m)^\t+", "", body)
    if document.is_quoted:
        return Word(body), last.end()
    return Word(_ESCAPED_IN_DOCUMENT.sub(r"\1", body), None, _looks_expanded(body)), last.end()


def tokenize(text: str) -> list[Token]:
    """Split shell input into tokens. A here-document's body replaces its delimiter token."""
    tokens: list[Token] = []
    documents: list[_Document] = []
    position, end, parts_so_far = 0, len(text), 0
    while position < end and (found := _TOKEN.match(text, position)):
        position, kind = found.end(), found.lastgroup or ""
        typed = found[kind]
        if kind == "operator":
            if typed[-1] == "(":
                raise ShellError(
                    f"there is no {typed}…)", "write that output to a file, and name it"
                )
            tokens.append(typed)
            while typed == "\n" and documents:
                document = documents.pop(0)
                delimiter = tokens[document.place][0]
                tokens[document.place], position = _read_document(
                    text, position, delimiter, document
                )
        elif kind == "unclosed":
            raise Unfinished(
                f"a {typed} is never closed",
                f"close it, type \\{typed} for the character itself, or use a here-document",
            )
        elif kind != "skipped":
            parts = _PART.findall(typed) if kind == "word" else []
            if (parts_so_far := parts_so_far + len(parts)) >= _MAX_PARTS:
                raise ShellError("the text has too many quotes and escapes", "use a here-document")
            word = _word(parts) if parts else Word(typed if kind == "plain" else typed[1:-1])
            if tokens and tokens[-1] in ("<<", "<<-"):
                if len(word.text) > 100 or not word.text.isprintable():
                    raise ShellError("that is no delimiter for a here-document", "type <<'EOF'")
                documents.append(_Document(len(tokens), tokens[-1] == "<<-", word.text != typed))
            tokens.append(word)
        if len(tokens) > MAX_WORDS:
            raise ShellError(
                f"the text has over {MAX_WORDS} words", "quote it, or send it in parts"
            )
    if documents:
        raise _unended(tokens[documents[0].place][0])
    return tokens
