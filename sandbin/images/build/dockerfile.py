"""Parses a Dockerfile, and refuses by name and line whatever a build could not honour. No I/O."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from sandbin._errors import BadRequest, HostError, SandbinError
from sandbin._units import quote

# Each instruction, and the flags that it may have.
_FLAGS = {
    "FROM": ("platform",),
    "RUN": ("network", "user"),  # the second is sandbin's own
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    **dict.fromkeys(("ARG", "ENV", "LABEL", "MAINTAINER", "USER", "WORKDIR", "SHELL"), ()),
    **dict.fromkeys(("CMD", "ENTRYPOINT", "EXPOSE", "VOLUME", "STOPSIGNAL"), ()),
}
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S+).*", re.IGNORECASE)
_USUAL_SYNTAX = re.compile(r"(docker\.io/)?docker/dockerfile(-upstream)?([:@].*)?")
_FLAG = re.compile(r"--([\w-]+)(?:=((?:\"[^\"]*\"|\S)*))?\s*")
_QUOTED_OR_DOCUMENT = re.compile(
    r"""\\.|'[^']*+'?|"(?:\\.|[^"\\])*+"?|(?<![^\s\d])<<(-?)(\s*)(["']?)([A-Za-z_][\w.-]*)\3"""
)
_MAX_INSTRUCTIONS = 1000


class Document(NamedTuple):
    name: str
    text: str
    is_literal: bool
    source: str  # its lines as written, with the closing one


class Instruction(NamedTuple):
    line: int
    name: str
    flags: dict[str, str]
    text: str  # what follows the flags
    documents: list[Document]

    def __str__(self) -> str:
        flags = (f"--{name}{value and '='}{value}" for name, value in self.flags.items())
        return " ".join([self.name, *flags, self.text])

    @property
    def as_list(self) -> list[str] | None:
        """Its words, if they are written as a JSON list."""
        with contextlib.suppress(ValueError, RecursionError):
            words = json.loads(self.text)
            if isinstance(words, list) and all(isinstance(word, str) for word in words):
                return words
        return None


class Dockerfile(NamedTuple):
    escape: str
    arguments: list[Instruction]  # the ARGs before the first FROM
    stages: list[list[Instruction]]  # each starts with its FROM


@contextlib.contextmanager
def at_line(line: int) -> Iterator[None]:
    """Puts the line's number before an error's message, unless an inner one has."""
    try:
        yield
    except SandbinError as error:
        if not str(error).startswith("line ") and not isinstance(error, HostError):
            error.args = f"line {line} of the Dockerfile: {error.args[0]}", *error.args[1:]
        raise


class _Parser:
    def __init__(self, text: str) -> None:
        self._lines = re.split(r"\r?\n", text.removeprefix("\ufeff"))
        self._next = 0
        self.escape = "\\"
        for number, line in enumerate(self._lines, 1):
            if not (found := _DIRECTIVE.fullmatch(line)):
                break
            with at_line(number):
                self._follow(found[1].lower(), found[2])

    def _follow(self, directive: str, value: str) -> None:
        if directive == "escape":
            if value not in ("\\", "`"):
                raise BadRequest("escape must be a backslash or a backtick")
            self.escape = value
        elif directive == "syntax" and not _USUAL_SYNTAX.fullmatch(value):
            raise BadRequest(f"the syntax {quote(value)} is not supported")

    def instructions(self) -> Iterator[Instruction]:
        text, first = "", 0
        while self._next < len(self._lines):
            line, self._next = self._lines[self._next], self._next + 1
            if line.strip() and not line.lstrip().startswith("#"):
                first, goes_on = first or self._next, line.rstrip().endswith(self.escape)
                text += line.rstrip()[:-1] if goes_on else line
                if not goes_on:
                    yield self._read(first, text)
                    text, first = "", 0
        if text.strip():
            yield self._read(first, text)

    def _read(self, line: int, whole: str) -> Instruction:
        name, text = [*whole.split(None, 1), ""][:2]
        name, text, flags = name.upper(), text.strip(), {}
        with at_line(line):
            if name not in _FLAGS:
                why = "is not supported" if name == "ONBUILD" else "is no instruction"
                raise BadRequest(f"{quote(name)} {why}")
            if "\0" in text:
                raise BadRequest("it holds a NUL character")
            while _FLAGS[name] and (found := _FLAG.match(text)):
                if found[1] not in _FLAGS[name]:
                    raise BadRequest(f"{name} --{found[1][:50]} is not supported")
                flags[found[1]], text = found[2] or "", text[found.end() :]
            if flags.get("network", "none") not in ("default", "none"):
                raise BadRequest(f"RUN --network={flags['network'][:50]} is not supported")
            if name == "ADD" and re.search(r'(^|[\s"])(\w+://|git@)', text):
                raise BadRequest("ADD from a URL is not supported; fetch it in a RUN")
            if not text:
                raise BadRequest(f"{name} needs an argument")
            instruction = Instruction(line, name, flags, text, [])
            if name in ("RUN", "COPY", "ADD") and instruction.as_list is None:
                for found in _QUOTED_OR_DOCUMENT.finditer(text):
                    instruction.documents.extend(self._document(found) if found[4] else ())
        return instruction

    def _document(self, found: re.Match[str]) -> Iterator[Document]:
        strips_tabs, gap, quotes, name = found.groups()
        written = self._lines[self._next :]
        lines = [line.lstrip("\t") for line in written] if strips_tabs else written
        if name in lines:
            count = lines.index(name)
            self._next += count + 1
            text = "".join(f"{line}\n" for line in lines[:count])
            yield Document(name, text, bool(quotes), "\n".join(written[: count + 1]))
        elif not gap:  # with a gap it may be a shift, as in $((a << b))
            raise BadRequest(f"the here-document {quote(name)} has no end")


def parse(text: str) -> Dockerfile:
    parser = _Parser(text)
    parsed = Dockerfile(parser.escape, [], [])
    for count, instruction in enumerate(parser.instructions()):
        with at_line(instruction.line):
            if count >= _MAX_INSTRUCTIONS:
                raise BadRequest(f"it may have up to {_MAX_INSTRUCTIONS} instructions")
            if instruction.name == "FROM":
                parsed.stages.append([])
            elif not parsed.stages and instruction.name != "ARG":
                raise BadRequest(f"{instruction.name} comes before any FROM")
        (parsed.stages[-1] if parsed.stages else parsed.arguments).append(instruction)
    if not parsed.stages:
        raise BadRequest("the Dockerfile has no FROM")
    return parsed
