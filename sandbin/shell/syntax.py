"""Parses tokens into a syntax tree. Unsupported syntax is rejected before anything runs."""

import re
from collections.abc import Container
from typing import NamedTuple

from sandbin.shell.advice import unknown_command
from sandbin.shell.errors import ShellError, short
from sandbin.shell.tokens import Token, Word

_MAX_STAGES = 32
_DUPLICATES = ("2>&1", "1>&2", ">&2", ">&1", "1>&1", "2>&2")
_SEPARATORS = (";", "\n", "&&", "||", "|", "|&", "&")
_NO_WORD = Word("")


class Redirect(NamedTuple):
    operator: str
    target: Word


class ParsedCommand(NamedTuple):
    name: str
    words: list[Word]
    redirects: list[Redirect]


class Step(NamedTuple):
    """A pipeline, and the operator before it that decides whether it runs."""

    after: str  # &&, || or ;
    negated: bool
    pipeline: list[ParsedCommand]


def _command(words: list[Word], redirects: list[Redirect], names: Container[str]) -> ParsedCommand:
    if not words:
        return ParsedCommand(":", words, redirects)
    name = words[0].text
    if name not in names and (name := re.sub("^(/usr)?/bin/", "", name)) not in names:
        raise unknown_command(words[0].text)
    return ParsedCommand(name, words[1:], redirects)


def _stray(operator: str) -> ShellError:
    if operator == "&":
        return ShellError(
            "nothing runs in the background", "join commands with && or ;, or quote the &"
        )
    shown = "the end" if operator in ("\n", "") else operator
    return ShellError(
        f"a command is missing before {shown}",
        "put a command on each side of |, && and ||, or quote the character",
    )


def parse(tokens: list[Token], names: Container[str]) -> list[Step]:
    steps: list[Step] = []
    pipeline: list[ParsedCommand] = []
    words: list[Word] = []
    redirects: list[Redirect] = []
    after, negated = ";", False
    rest = iter([*tokens, "\n"])
    for token in rest:
        if isinstance(token, Word):
            if token.text == "!" and not (words or pipeline):
                negated = not negated
            else:
                words.append(token)
        elif token in _DUPLICATES:
            redirects.append(Redirect(token, _NO_WORD))
        elif token not in _SEPARATORS:
            if not isinstance(target := next(rest), Word):
                raise ShellError(
                    f"{token} has no file after it",
                    f"type {short(token)} /path/file, or quote the character",
                )
            redirects.append(Redirect(token, target))
        elif token == "&" or not (words or redirects):
            if token != "\n":
                raise _stray(token)
        else:
            if token == "|&":
                redirects.append(Redirect("2>&1", _NO_WORD))
            pipeline.append(_command(words, redirects, names))
            words, redirects = [], []
            if token not in ("|", "|&"):
                steps.append(Step(after, negated, pipeline))
                pipeline, after, negated = [], ";" if token == "\n" else token, False
            elif len(pipeline) == _MAX_STAGES:
                raise ShellError(f"a pipe may join {_MAX_STAGES} commands", "go by way of a file")
    if pipeline or after != ";" or negated:
        raise _stray("")
    return steps
