"""The sed command: runs a parsed script over its input."""

import itertools
import re
from collections.abc import Iterator

from sandbin.shell import streams
from sandbin.shell.call import Call
from sandbin.shell.commands.sed_script import Address, Edit, Script, Substitution
from sandbin.shell.disk import too_large
from sandbin.shell.errors import (
    MAX_HELD_BYTES,
    MAX_LINE_BYTES,
    ShellError,
    short,
    to_bytes,
    to_text,
)
from sandbin.shell.patterns.matching import Pattern
from sandbin.shell.streams import Pieces

_LONG = {"quiet": "n", "silent": "n", "regexp-extended": "E", "expression": "e", "in-place": "i"}


def _substitute(substitution: Substitution, text: str) -> str | None:
    pattern, parts, every, nth = (
        substitution.pattern,
        substitution.parts,
        substitution.every,
        substitution.nth,
    )
    has_groups = any(isinstance(part, int) and part for part in parts)
    built, size, done = [], len(text), 0
    for start, end in itertools.islice(pattern.spans(text), nth - 1, None if every else nth):
        groups = (pattern.groups(text, start, end) if has_groups else {}) | {0: text[start:end]}
        new = [groups.get(part, "") if isinstance(part, int) else part for part in parts]
        if (size := size + sum(map(len, new))) > MAX_LINE_BYTES:
            raise streams.too_long()
        built.append("".join([text[done:start], *new]))
        done = end
    return "".join([*built, text[done:]]) if built else None


class _Run:
    """One run of a script over one stream of lines."""

    def __init__(self, call: Call, edits: list[Edit], *, quiet: bool) -> None:
        self._call = call
        self._edits = edits
        self._quiet = quiet
        self._number = 0
        self._text = self._ending = self._owed = self._verdict = ""
        self._is_last = False
        self._appended: list[str] = []
        self._reset(edits)

    def _reset(self, edits: list[Edit]) -> None:
        for edit in edits:
            edit.has_begun = edit.first == 0
            edit.began_at = 0 if edit.has_begun else None
            self._reset(edit.block)

    def _is_at(self, address: Address) -> bool:
        if isinstance(address, Pattern):
            return address.is_in(self._text)
        return address is None or address == self._number or (address == "$" and self._is_last)

    def _applies(self, edit: Edit) -> bool:
        if edit.last is None:
            return self._is_at(edit.first)
        last, number = edit.last, self._number
        if edit.began_at is None:
            if not isinstance(edit.first, int):
                begins = self._is_at(edit.first)
            else:  # the range starts late if an earlier command consumed its first line
                is_over = isinstance(last, int) and number > max(last, edit.first)
                begins = number >= edit.first and not (edit.has_begun or is_over)
            if not begins:
                return False
            edit.began_at, edit.has_begun = number, True
        if isinstance(last, str) and last != "$":
            last = edit.began_at + int(last)
        is_past = isinstance(last, int) and number > max(last, edit.began_at)
        if isinstance(last, int):
            ends = number >= last
        else:  # a pattern is not tried on the range's first line
            ends = (last == "$" or number > edit.began_at) and self._is_at(last)
        edit.began_at = None if ends else edit.began_at
        return not is_past

    def _say(self, text: str, ending: str = "") -> bytes:
        """Encode text for output. A missing final newline is added only if more output follows."""
        owed, self._owed = self._owed, "" if (text + ending).endswith("\n") else "\n"
        return to_bytes(owed + text + ending)

    def _apply(self, edits: list[Edit]) -> Iterator[bytes]:
        for edit in edits:
            if self._verdict:
                return
            if self._applies(edit) == edit.negated:
                continue
            if edit.substitution:
                if (new := _substitute(edit.substitution, self._text)) is not None:
                    self._text = new
                    yield self._say(new, self._ending) if edit.substitution.prints else b""
            elif edit.letter == "p":
                yield self._say(self._text, self._ending)
            elif edit.letter == "=":
                yield self._say(f"{self._number}\n")
            elif edit.letter == "a":
                self._appended.append(edit.text)
            elif edit.letter == "i" or (edit.letter == "c" and edit.began_at is None):
                yield self._say(edit.text)
            yield from self._apply(edit.block)
            self._verdict = self._verdict or (edit.letter if edit.letter in "dcq" else "")

    def over(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        ahead = next(lines, None)
        while (line := ahead) is not None and self._verdict != "q":
            self._call.deadline.check()
            ahead = next(lines, None)
            self._number, self._is_last, self._verdict = self._number + 1, ahead is None, ""
            self._text, self._ending = (
                to_text(line.removesuffix(b"\n")),
                "\n" * line.endswith(b"\n"),
            )
            yield from self._apply(self._edits)
            if not self._quiet and self._verdict not in ("d", "c"):
                yield self._say(self._text, self._ending)
            yield from map(self._say, self._appended)
            self._appended = []


def sed(call: Call) -> Pieces:
    if call.args[:2] == ["-i", ""]:  # the macOS form of -i
        del call.args[1]
    suffix = ""
    for place, arg in enumerate(call.args):
        if found := re.fullmatch(r"(-[nEr]*i)([.~][^/]*)", arg):
            call.args[place], suffix = found.groups()
    options, names = call.options("nErie:s", _LONG)
    if "e" not in options and not names:
        raise ShellError("the script is missing", None, 1)
    text = "\n".join(options.get("e") or [names.pop(0)])
    edits = Script(text, call.deadline, extended=bool(options.keys() & "Er")).edits

    def edited(names: list[str]) -> Iterator[bytes]:
        each = (streams.lines(source.pieces, call.deadline) for source in call.inputs(names, 2))
        return _Run(call, edits, quiet="n" in options).over(itertools.chain.from_iterable(each))

    def plan(name: str) -> bytes | None:
        try:
            found = call.disk.need(name)
            if found.entry.size > MAX_HELD_BYTES:
                raise too_large(name)
            old = b"".join(call.open(name).pieces)
        except ShellError as refusal:
            raise ShellError(refusal.problem, refusal.instead, 2) from None
        new = streams.whole(edited([name]), call.deadline)
        if suffix:
            call.disk.write(name + suffix, old)
        if new != old:
            return call.disk.write(name, new)
        call.warn(f"{short(name)} is unchanged", "check the pattern with grep -n")
        return None

    if "i" not in options:
        groups = [[name] for name in names] if "s" in options and names else [names]
        return (piece for group in groups for piece in edited(group))
    if not names:
        raise ShellError("-i needs a file", None, 1)
    call.change_each(names, plan)
    return ()
