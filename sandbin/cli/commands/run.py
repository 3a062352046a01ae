"""sandbin run"""

import argparse
import asyncio
import contextlib
import os
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import sandbin
from sandbin._errors import BadRequest, ServerError
from sandbin._library import CommandRunner
from sandbin._settings import ENGINE_NAMES, Settings
from sandbin._units import MIB
from sandbin.cli.support.options import (
    MAX_WAIT_S,
    add_server,
    add_settings,
    open_client,
    read_settings,
    refuse_local_flags,
)
from sandbin.cli.support.run_options import add_extras, read_extras, save_collected
from sandbin.cli.support.source import Extensions, code_is_on_stdin, pick_language, read_code
from sandbin.cli.support.terminal import Stream, follow
from sandbin.engine.languages.catalog import iter_entries
from sandbin.model.events import Encoding
from sandbin.model.limits import read_limit, read_limits
from sandbin.submission.options import RunOptions

_MAX_LOCAL_FILE_BYTES = 256 * MIB
_MAX_REMOTE_FILE_BYTES = 64 * MIB
_ENGINE_FLAGS = [name for name in ENGINE_NAMES if not name.startswith("pool_")]
_LIMIT_FLAGS = {
    "--memory": ("memory_bytes", "BYTES", "memory limit, such as 256M"),
    "--cpu": ("cpu_percent", "PERCENT", "CPU limit; 100 is one core"),
    "--timeout": ("wall_clock_ms", "MS", "wall-clock limit, such as 500 or 2s"),
    "--pids": ("pids", "N", "limit on processes and threads"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the program; or standard input")
    parser.add_argument(
        "-l", "--language", metavar="LANG", help="by default, from FILE's extension"
    )
    parser.add_argument("-e", "--eval", metavar="CODE", help="the program itself")
    parser.add_argument(
        "-i", "--stdin", metavar="FILE", help="the program's input; by default, ours"
    )
    parser.add_argument("--json", action="store_true", help="print only the result, as JSON")
    for flag, (name, metavar, meaning) in _LIMIT_FLAGS.items():
        parser.add_argument(flag, dest=name, metavar=metavar, help=meaning)
    add_extras(parser)
    add_server(parser)
    parser.add_argument("--reconnect", metavar="RUN_ID", help="follow a run on the server")
    add_settings(parser, _ENGINE_FLAGS)


def execute(arguments: argparse.Namespace) -> int:
    limits = {
        name: read_limit(name, value, flag)
        for flag, (name, _, _) in _LIMIT_FLAGS.items()
        if (value := getattr(arguments, name)) is not None
    }
    if arguments.server:
        return _run_remote(arguments, limits)
    if arguments.reconnect:
        raise BadRequest("--reconnect needs the run's server: give --server URL")
    return _run_local(arguments, limits)


def _open_input(arguments: argparse.Namespace) -> int | None:
    if arguments.cases or arguments.problem:
        if arguments.stdin:
            raise BadRequest("--stdin cannot go with --cases or --problem, which have their own")
        return None
    if arguments.stdin in (None, "-"):
        return None if code_is_on_stdin(arguments) and not arguments.reconnect else 0
    try:
        with open(arguments.stdin, "rb") as file:
            return os.dup(file.fileno())
    except OSError as error:
        raise BadRequest(f"cannot read {arguments.stdin}: {error.strerror}") from None


def _extensions_here(settings: Settings) -> Extensions:
    return lambda: ((name, entry.extensions) for name, entry in iter_entries(settings))


def _read_if_whole(fd: int | None, most_bytes: int) -> bytes | None:
    """Returns the input if it is a regular file of at most `most_bytes`, and otherwise None.

    A file is sent with the request, so that the program's stdin is a file too. A pipe is streamed.
    """
    if fd is None:
        return b""
    with contextlib.suppress(OSError):  # treat unreadable input as empty
        status = os.fstat(fd)
        if stat.S_ISREG(status.st_mode) and status.st_size <= most_bytes:
            with open(fd, "rb", closefd=False) as file:
                return file.read()
    return None


async def _follow(
    stream: Stream, input_fd: int | None, arguments: argparse.Namespace, names: Sequence[str]
) -> int:
    encoding: Encoding = "base64" if arguments.binary else "utf8"
    result = await follow(
        stream, input_fd, as_json=arguments.json, encoding=encoding, case_names=names
    )
    if arguments.collect and not arguments.json:
        save_collected(result, Path(arguments.collect_to))
    return 0 if result.verdict == "ok" else 1


def _run_local(arguments: argparse.Namespace, limits: dict[str, int]) -> int:
    settings = replace(read_settings(arguments), pool_size=0)
    language = arguments.language or pick_language(arguments.file, _extensions_here(settings))
    # Nothing here keeps chunks, so there is no reason to count them.
    if "max_chunks" not in (given := read_limits(settings.limits, "limits")):
        limits["max_chunks"] = 1 << 40
    if arguments.cases and "output_bytes" in given:  # or it grows to fit the answers
        limits["output_bytes"] = given["output_bytes"]
    options, names = read_extras(arguments, _extensions_here(settings))
    options["limits"] = limits
    code, input_fd = read_code(arguments), _open_input(arguments)
    if (whole_input := _read_if_whole(input_fd, _MAX_LOCAL_FILE_BYTES)) is not None:
        input_fd, options["stdin"] = None, whole_input

    async def run(runner: CommandRunner) -> int:
        stream = runner.stream(language, code, close_stdin=input_fd is None, **options)
        return await _follow(stream, input_fd, arguments, names)

    with CommandRunner(settings) as runner:
        return asyncio.run(run(runner))


async def _start_remote(
    client: "sandbin.AsyncClient", language: str, code: str, options: RunOptions, fd: int | None
) -> tuple["sandbin.AsyncRemoteRun", int | None]:
    """Starts the run. Returns it, and the input descriptor if that still has to be forwarded."""
    if (whole_input := _read_if_whole(fd, _MAX_REMOTE_FILE_BYTES)) is not None:
        try:
            return await client.stream(language, code, **options | {"stdin": whole_input}), None
        except BadRequest:  # the input may be too large; any other error recurs below
            if fd is None or not whole_input:
                raise
            os.lseek(fd, -len(whole_input), os.SEEK_CUR)
    return await client.stream(language, code, close_stdin=False, **options), fd


def _run_remote(arguments: argparse.Namespace, limits: dict[str, int]) -> int:
    refuse_local_flags(arguments, _ENGINE_FLAGS)
    extensions: dict[str, list[str]] = {}
    if arguments.checker or arguments.interactor or not (arguments.language or arguments.reconnect):
        with open_client(arguments) as client:
            extensions = {item.name: list(item.extensions) for item in client.languages()}
    options, names = read_extras(arguments, extensions.items)
    usual = {} if arguments.problem else read_limits(read_settings(arguments).limits, "limits")
    options["limits"] = usual | limits
    language = code = ""
    if not arguments.reconnect:
        language = arguments.language or pick_language(arguments.file, extensions.items)
        code = read_code(arguments)  # before the event loop, which would delay Ctrl+C
    return asyncio.run(_follow_remote(arguments, language, code, options, names))


async def _follow_remote(
    arguments: argparse.Namespace,
    language: str,
    code: str,
    options: RunOptions,
    names: Sequence[str],
) -> int:
    input_fd = _open_input(arguments)
    client = sandbin.AsyncClient(arguments.server, key=arguments.key, max_wait_s=MAX_WAIT_S)
    async with client:
        if arguments.reconnect:
            if arguments.stdin is None and not os.isatty(0):
                input_fd = None  # our empty stdin must not close the run's stdin
            run = await client.attach(arguments.reconnect)
        else:
            run, input_fd = await _start_remote(client, language, code, options, input_fd)
        try:
            return await _follow(run, input_fd, arguments, names)
        except ServerError as error:
            raise ServerError(f"{error}; follow it later with --reconnect {run.id}") from None
