"""sandbin repl [NAME]: a prompt that runs cells in a live session."""

import argparse
import asyncio
import codeop
import contextlib
import importlib
import itertools
import secrets
import signal
import sys
import warnings
from pathlib import Path

from sandbin.cli.support.actions import say
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.cli.support.own_workspace import (
    SESSION_S,
    add_workspace_flags,
    keep_open,
    open_workspace,
)
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.context import AsyncContext
from sandbin.model.cells import Display
from sandbin.model.operations.cells import read_language


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", help="a workspace, made if need be; or a throw-away one")
    add(
        "-l",
        "--language",
        default="python",
        help="python (the default), javascript, typescript or bash",
    )
    add("--timeout", metavar="SECONDS", help="of each cell; or with a unit, such as 2h")
    add_workspace_flags(parser)
    add_connection_flags(parser)
    parser.set_defaults(act=_repl)


def execute(arguments: argparse.Namespace) -> int:
    return run_action(arguments)


def _needs_more(lines: list[str], language: str) -> bool:
    """A cell of several lines ends with an empty one."""
    if len(lines) > 1:
        return bool(lines[-1].strip())
    if lines[0].startswith("%%") or lines[0].rstrip().endswith(
        (":", "\\", "{", "(", "[", " do", " then")
    ):
        return True
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        return language == "python" and codeop.compile_command(lines[0]) is None
    return False


def _read_cell(language: str) -> str | None:
    """Returns None at the end of input. It blocks."""
    lines: list[str] = []
    try:
        while not lines or _needs_more(lines, language):
            lines.append(input(("... " if lines else ">>> ") * sys.stdin.isatty()))
    except EOFError:
        if not lines:
            return None
    return "\n".join(lines)


def _show(result: Display) -> None:
    print(result.text or "", flush=True)
    if picture := result.png:
        path = next(it for n in itertools.count(1) if not (it := Path(f"figure-{n}.png")).exists())
        path.write_bytes(picture)
        say(f"saved {path}")


async def _loop(context: AsyncContext, language: str, timeout: str | None) -> int:
    interrupts: set[asyncio.Task[None]] = set()

    def interrupt() -> None:
        interrupts.add(task := asyncio.create_task(context.interrupt()))
        task.add_done_callback(interrupts.discard)

    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
    has_failed = False
    while (code := await asyncio.to_thread(_read_cell, language)) is not None:
        result = await context.run_code(
            code,
            timeout=timeout,
            on_stdout=lambda text: print(text, end="", flush=True),
            on_stderr=lambda text: print(text, end="", file=sys.stderr, flush=True),
            on_result=_show,
        )
        if result.error and result.error.name == "SystemExit":
            break
        print(result.error.traceback if result.error else "", end="", file=sys.stderr)
        if result.verdict not in ("ok", "error") or result.was_restarted or result.truncated:
            say(result.message + " Some output was dropped." * result.truncated)
        has_failed |= result.verdict != "ok"
    return int(has_failed and not sys.stdin.isatty())


async def _repl(workspaces: AsyncWorkspaces, arguments: argparse.Namespace) -> int:
    language = read_language("--language", arguments.language)
    async with contextlib.AsyncExitStack() as stack:
        name = arguments.name or f"repl-{secrets.token_hex(4)}"
        workspace = await open_workspace(workspaces, name, arguments)
        if not arguments.name:
            stack.push_async_callback(workspace.delete)
        session = await workspace.open_session(SESSION_S)
        stack.push_async_callback(session.commit if arguments.name else session.discard)
        stack.callback(asyncio.create_task(keep_open(session)).cancel)
        context = await session.create_context(language)
        if sys.stdin.isatty():
            with contextlib.suppress(ImportError):
                importlib.import_module("readline")  # which gives `input` its history
            say(f"{language} in {name}; Ctrl+C interrupts a cell, and Ctrl+D leaves")
        return await _loop(context, language, arguments.timeout)
