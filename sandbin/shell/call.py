"""The context that a command runs in: its arguments, input, files and error output."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sandbin.shell.disk import ShellFileSystem, is_a_folder
from sandbin.shell.errors import ShellError, format_error, short
from sandbin.shell.streams import Pieces

NULL = "/dev/null"
_MAX_COMPLAINTS = 50
_UNITS = {"": 1, "k": 1024, "K": 1024, "M": 1024 * 1024}


class Input(NamedTuple):
    name: str
    pieces: Pieces
    size: int | None  # None for a pipe


class Definition(NamedTuple):
    """A command's implementation and usage line.

    A command that changes files must do so when `run` is called, not lazily as its output is read.
    """

    run: Callable[["Call"], Pieces]
    usage: str


class Options(dict[str, list[str]]):
    def last(self, name: str, default: str = "") -> str:
        return self[name][-1] if name in self else default


def count(text: str, what: str, status: int = 1) -> int:
    if not (found := re.fullmatch("([0-9]{1,18})([kKM]?)", text)):
        raise ShellError(f"{what} is {short(text)}, which is no count", None, status)
    return int(found[1]) * _UNITS[found[2]]


class Call:
    """One invocation of a command. It also collects the command's exit status and errors."""

    status = 0
    stdin: Input | None = None
    has_failed = False  # an error occurred; finding no match is not an error
    was_cut_short = False
    fed_by: "Call | None" = None

    def __init__(
        self,
        name: str,
        usage: str,
        args: list[str],
        disk: ShellFileSystem,
        notify: Callable[[str], None],
    ) -> None:
        self.name = name
        self.args = args
        self.disk = disk
        self.deadline = disk.deadline
        self.errors: list[str] = []
        self._usage = usage
        self._notify = notify

    def another(self, name: str, usage: str, args: list[str]) -> "Call":
        (call := Call(name, usage, args, self.disk, self._notify)).errors = self.errors
        return call

    def report_error(self, refusal: ShellError, status: int | None = None) -> None:
        self.status, self.has_failed = status or refusal.status, True
        self.warn(refusal.problem, refusal.instead or f"type {self._usage}")

    def warn(self, problem: str, instead: str) -> None:
        if len(self.errors) < _MAX_COMPLAINTS:
            self.errors.append(format_error(self.name, problem, instead))

    def output_is_incomplete(self, output: bytes) -> bool:
        """Return whether the command failed midway, or failed with no output.

        Such output must not overwrite a file.
        """
        return self.was_cut_short or (self.has_failed and not output)

    def fail_if_upstream_failed(self, output: bytes) -> bool:
        """Return whether `output_is_incomplete` is true of an earlier command in the pipeline.

        If so, this command is marked as failed too.
        """
        earlier = self.fed_by
        while earlier and not earlier.output_is_incomplete(output):
            earlier = earlier.fed_by
        if earlier:
            self.report_error(
                ShellError(f"nothing was written, since {earlier.name} failed", "mend that", 1)
            )
        return bool(earlier)

    def options(
        self, letters: str, long: Mapping[str, str] | None = None, status: int = 1
    ) -> tuple[Options, list[str]]:
        """Parse the arguments as getopt does, and return the options and the operands.

        Options and operands may come in any order. `long` maps each long name to its letter, or to
        a key of its own. A colon after a letter or key means that the option takes a value.
        """
        options, operands = Options(), []
        rest = iter(self.args)

        def value_of(flag: str) -> str:
            if (value := next(rest, None)) is None:
                raise ShellError(f"{flag} needs a value", None, status)
            return value

        for arg in rest:
            if arg[:1] != "-" or arg == "-":
                operands.append(arg)
            elif arg == "--":
                operands += rest
            elif arg[1] == "-":
                name, equals, value = arg[2:].partition("=")
                if not (key := (long or {}).get(name)):
                    raise ShellError(f"there is no option {short(arg)}", None, status)
                if not equals and (key.endswith(":") or f"{key}:" in letters):
                    value = value_of(arg)
                options.setdefault(key.rstrip(":"), []).append(value)
            else:
                for after, letter in enumerate(arg[1:], 2):
                    if letter == ":" or letter not in letters:
                        raise ShellError(f"there is no option -{short(letter)}", None, status)
                    if f"{letter}:" in letters:
                        # Move it to the end, so that the last of two conflicting options can win.
                        options[letter] = values = options.pop(letter, [])
                        values.append(arg[after:] or value_of(arg))
                        break
                    options.setdefault(letter, []).append("")
        return options, operands

    def open(self, name: str) -> Input:
        if name in ("-", "/dev/stdin"):
            if not self.stdin:
                raise ShellError("there is no file to read", None, 1)
            return self.stdin._replace(name=name)
        if name == NULL:
            return Input(name, (), None)
        found = self.disk.need(name, versioned=True)
        if found.entry.kind == "folder":
            raise is_a_folder(name)
        return Input(name, self.disk.pieces(found), found.entry.size)

    def inputs(self, names: Sequence[str], status: int = 1) -> Iterator[Input]:
        """Yield each named input, reporting those that cannot be opened. Defaults to stdin."""
        for name in names or "-":
            try:
                opened = self.open(name)
            except ShellError as refusal:
                self.report_error(refusal, status)
            else:
                yield opened

    def change_each(self, names: Sequence[str], plan: Callable[[str], bytes | None]) -> None:
        """Run `plan` for each name, and save all the changes in one commit.

        A name that fails is reported and skipped. If `plan` returns a path, its new size and
        version are printed.
        """
        errors, status = len(self.errors), self.status
        written: list[bytes | None] = []

        def plan_all() -> None:
            del self.errors[errors:], written[:]
            self.status = status
            for name in names:
                try:
                    written.append(plan(name))
                except ShellError as refusal:
                    self.report_error(refusal)

        versions = self.disk.change(plan_all)
        for path in written:
            if path and path in versions and (entry := (version := versions[path]).entry):
                self._notify(
                    f"wrote {entry.size} bytes to {self.disk.display(path)} (v{version.number})\n"
                )
