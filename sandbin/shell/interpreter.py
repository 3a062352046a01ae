"""Parses and runs shell input.

A pipeline is a chain of generators, so `head` stops the commands before it from reading further.
"""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound, SandbinError
from sandbin._units import format_bytes
from sandbin.shell import streams
from sandbin.shell.call import NULL, Call, Input
from sandbin.shell.commands import COMMANDS
from sandbin.shell.disk import ShellFileSystem
from sandbin.shell.errors import (
    MAX_TEXT,
    SECONDS,
    TRY_AGAIN,
    OutOfTime,
    ShellError,
    format_error,
    short,
    to_bytes,
)
from sandbin.shell.expansion import expand
from sandbin.shell.result import ShellResult
from sandbin.shell.screen import OutputBuffer
from sandbin.shell.streams import Pieces
from sandbin.shell.syntax import ParsedCommand, Step, parse
from sandbin.shell.tokens import Word, tokenize

_log = logging.getLogger("sandbin")

_LITERAL = format_error(
    "shell",
    "$ and ` were kept as plain text, since nothing is substituted here",
    "type the value out, use && or || in place of $?, or use single quotes if that was meant",
)
WHILE_BUSY = "only read for now, and type this again once it has ended"
_WAYS_OUT = {
    "busy": WHILE_BUSY,
    "quota": "make room with rm, or write less",
}


class _File(NamedTuple):
    name: str
    append: bool


# Where a stream is sent: "output", "errors", "nowhere", or a file.
_Sink = str | _File
_DEVICES = {"/dev/stdout": "output", "/dev/stderr": "errors", NULL: "nowhere"}


def _failure(error: SandbinError | OSError) -> ShellError:
    reason = error.reason if isinstance(error, Conflict) else ""
    instead = _WAYS_OUT.get(reason, TRY_AGAIN)
    return ShellError(str(error), instead, 1)


def _read(text: object) -> tuple[list[Step], bool]:
    """Parse shell input. Returns its steps, and whether anything looks like a substitution."""
    if not isinstance(text, str):
        raise ShellError(f"the command is a {type(text).__name__}", "send it as a string")
    if len(text) > MAX_TEXT:
        raise ShellError(
            f"the text has over {format_bytes(MAX_TEXT)}", "write it in parts, with >>"
        )
    if not text.isascii():
        try:
            to_bytes(text := text.removeprefix("\ufeff"))
        except UnicodeEncodeError:
            raise ShellError(
                "the text holds half a character", "send it as valid Unicode"
            ) from None
    if "\0" in text:
        raise ShellError("the text holds a NUL", "leave it out, or write one with printf '\\0'")
    tokens = tokenize(text)
    looks_expanded = ("$" in text or "`" in text) and any(
        isinstance(token, Word) and token.looks_expanded for token in tokens
    )
    return parse(tokens, COMMANDS), looks_expanded


def interpret(text: object, disk: ShellFileSystem) -> ShellResult:
    """Run shell input and return its result.

    Errors are reported in the result. Only NotFound is raised, if the workspace does not exist.
    """
    screen, status = OutputBuffer(), 0
    try:
        steps, looks_expanded = _read(text)
        for after, negated, pipeline in steps:
            if after == ";" or (after == "&&") == (not status):
                status = _run_pipeline(pipeline, disk, screen)
                status = int(not status) if negated else status
        return screen.result(status, _LITERAL * looks_expanded)
    except ShellError as refusal:
        detail = format_error("shell", refusal.problem, refusal.instead or "type help")
        return screen.result(refusal.status, detail)
    except OutOfTime:
        instead = "name fewer files, use a simpler pattern, or send fewer commands at once"
        return screen.result(
            124, format_error("shell", f"stopped after {SECONDS} seconds", instead)
        )
    except NotFound:
        raise
    except Exception as error:
        _log.exception("the shell failed")
        problem = f"a fault in sandbin ({type(error).__name__})"
        return screen.result(125, format_error("shell", problem, "put the command another way"))


def _run_pipeline(
    pipeline: list[ParsedCommand], disk: ShellFileSystem, screen: OutputBuffer
) -> int:
    disk.deadline.check()
    disk.refresh()
    cwd = disk.cwd
    calls: list[Call] = []
    output: Pieces = ()
    try:
        for command in pipeline:
            call = Call(command.name, COMMANDS[command.name].usage, [], disk, screen.notify)
            if calls:
                call.stdin, call.fed_by = Input("-", iter(output), None), calls[-1]
            calls.append(call)
            output = _start(command, call, screen)
            if pipeline[1:]:
                disk.cwd = cwd
        screen.show(output)
        disk.check_whole()
    except SandbinError as error:
        _report(call, error)
    finally:
        for call in calls:
            if call.errors:
                screen.report_error("".join(call.errors))
    return call.status


def _start(command: ParsedCommand, call: Call, screen: OutputBuffer) -> Pieces:
    output: Pieces = ()
    sinks: list[_Sink] = ["output", "errors"]
    try:
        files = _redirect(command, call, sinks) if command.redirects else []
    except (ShellError, SandbinError, OSError) as error:
        _report(call, error)
        return ()
    try:
        call.args = expand(command.words, call.disk)
        output = _guarded(call, COMMANDS[command.name].run(call))
    except (ShellError, SandbinError, OSError) as error:
        _report(call, error)
    if not command.redirects:
        return output
    return _routed(call, output, sinks, files, screen)


def _report(call: Call, error: ShellError | SandbinError | OSError) -> None:
    if isinstance(error, NotFound):
        raise error
    call.report_error(error if isinstance(error, ShellError) else _failure(error))
    call.was_cut_short = True


def _guarded(call: Call, output: Pieces) -> Iterator[bytes]:
    try:
        yield from output
    except (ShellError, SandbinError, OSError) as error:
        _report(call, error)


def _redirect(command: ParsedCommand, call: Call, sinks: list[_Sink]) -> list[_File]:
    """Apply a command's redirections, and return every file named for writing.

    Each of those files is created even if nothing is written to it.
    """
    files = []
    for operator, target in command.redirects:
        stream = int(operator[0] == "2")
        if operator.startswith("<<"):
            text = target.text + "\n" * (operator == "<<<")
            call.stdin = Input("-", iter([to_bytes(text)]), None)
        elif operator[-1] in "12":
            sinks[stream] = sinks[int(operator[-1]) - 1]
        else:
            if target.looks_expanded:
                raise ShellError(
                    f"{short(target.text)}: there are no variables", "type the path out", 1
                )
            name, *others = expand([target], call.disk) or [""]
            if others:
                raise ShellError(f"{short(target.text)} names several files", "name one", 1)
            if operator == "<":
                call.stdin = call.open(name)
                continue
            sinks[stream] = sink = _DEVICES.get(name) or _File(name, ">>" in operator)
            sinks[1] = sink if operator[0] == "&" else sinks[1]
            files += [sink] if isinstance(sink, _File) else []
    return files


def _tagged(call: Call, output: Pieces, sinks: list[_Sink]) -> Iterator[tuple[_Sink, bytes]]:
    """Yield (sink, data) pairs. Redirected errors come just before the output that follows them."""
    for piece in itertools.chain(output, [b""]):
        if call.errors and sinks[1] != "errors":
            errors, call.errors[:] = "".join(call.errors), []
            yield sinks[1], errors.encode(errors="backslashreplace")
        yield sinks[0], piece


def _routed(
    call: Call, output: Pieces, sinks: list[_Sink], files: list[_File], screen: OutputBuffer
) -> Pieces:
    tagged = _tagged(call, output, sinks)
    if not files and sinks[0] == "output":
        return (piece for sink, piece in tagged if sink == "output")
    held: dict[_Sink, bytearray] = {file: bytearray() for file in files}
    try:
        for sink, piece in tagged:
            call.deadline.check()
            if sink == "errors":
                screen.report_error(piece.decode(errors="replace"))
            elif sink != "nowhere":
                streams.hold(held.setdefault(sink, bytearray()), piece)
        if files:
            _write(call, {file: bytes(held[file]) for file in files}, sinks[1])
    except (ShellError, SandbinError, OSError) as error:
        _report(call, error)
    return [bytes(held.get("output", b""))]


def _write(call: Call, contents: dict[_File, bytes], for_errors: _Sink) -> None:
    wanted = {
        file.name: (data, file.append)
        for file, data in contents.items()
        if file == for_errors
        or not (call.output_is_incomplete(data) or call.fail_if_upstream_failed(data))
    }
    call.change_each(
        list(wanted), lambda name: call.disk.write(name, wanted[name][0], append=wanted[name][1])
    )
