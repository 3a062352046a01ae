"""The xargs command. It can only run the shell's own commands."""

import re
from collections.abc import Iterator, Mapping

from sandbin.shell import streams
from sandbin.shell.call import Call, Definition, count
from sandbin.shell.commands.nested import run_nested
from sandbin.shell.errors import MAX_TEXT, MAX_WORDS, ShellError, short, to_text
from sandbin.shell.streams import Pieces

_PART = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|\\(.)|([^ \t\n'"\\]+)|([ \t\n]+)|.""", re.S)


def _too_much() -> ShellError:
    return ShellError("its input is too long", "give it fewer names, with head", 1)


def _words(call: Call, text: str) -> Iterator[str]:
    parts: list[str] = []
    for part in _PART.finditer(f"{text}\n"):
        call.deadline.check()
        if not part.lastindex:
            raise ShellError(f"a name holds a {part[0]}", "use find -print0 | xargs -0", 1)
        if not part[5]:
            parts.append(part[part.lastindex])
        elif parts:
            yield "".join(parts)
            parts = []


def _own_options(call: Call) -> tuple[dict[str, str], list[str]]:
    """Split the arguments at the command's name into xargs's options and the command."""
    options: dict[str, str] = {}
    rest = call.args[::-1]
    while rest and rest[-1].startswith("-"):
        if not (found := re.fullmatch("-(0?r?0?)(?:([nI])(.*))?", flag := rest.pop())):
            raise ShellError(f"there is no option {short(flag)}", None, 1)
        options |= dict.fromkeys(found[1], "")
        if found[2]:
            options[found[2]] = found[3] or (rest.pop() if rest else "")
    return options, rest[::-1] or ["echo"]


def _lines_of_arguments(
    call: Call, options: dict[str, str], given: list[str]
) -> Iterator[list[str]]:
    if len(data := streams.whole(call.open("-").pieces, call.deadline)) > MAX_TEXT:
        raise _too_much()
    text, mark = to_text(data), options.get("I")
    if "0" in options or mark:
        names = list(filter(None, re.split("\0" if "0" in options else r"(?:\A|\n)[ \t]*", text)))
    else:
        names = list(_words(call, text))
    if len(names) > MAX_WORDS:
        raise _too_much()
    if mark:
        marks = sum(word.count(mark) for word in given)
        if marks * max(map(len, names), default=0) > MAX_TEXT:
            raise _too_much()
        yield from ([word.replace(mark, name) for word in given] for name in names)
    elif names or "r" not in options:
        step = max(1, count(options.get("n", str(MAX_WORDS)), "-n"))
        yield from (given + names[at : at + step] for at in range(0, len(names) or 1, step))


def xargs(call: Call, commands: Mapping[str, Definition]) -> Pieces:
    options, (name, *given) = _own_options(call)
    if name not in commands or name in ("xargs", "cd"):
        raise ShellError(f"it cannot take {short(name)}", "name another command from help", 127)
    output = bytearray()
    for args in _lines_of_arguments(call, options, given):
        if run_nested(call, name, commands[name], args, output):
            call.status = 123
    return [bytes(output)]
