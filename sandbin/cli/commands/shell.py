"""sandbin shell NAME"""

import argparse
import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator

from sandbin._errors import NotFound
from sandbin.cli.support.actions import escape_unprintable
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.shell.errors import MAX_TEXT, ShellError, Unfinished
from sandbin.shell.tokens import tokenize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a workspace")
    parser.add_argument("-c", dest="text", metavar="TEXT", help="type just this, and exit")
    add_connection_flags(parser)
    parser.set_defaults(act=_converse)


def execute(arguments: argparse.Namespace) -> int:
    return run_action(arguments)


def _is_unfinished(text: str) -> bool:
    try:
        last = [token for token in tokenize(text) if token != "\n"][-1:]
    except ShellError as refusal:
        return isinstance(refusal, Unfinished)
    return last in (["|"], ["&&"], ["||"]) or text.endswith("\\\n")


class _ShellSession:
    def __init__(self, workspace: AsyncWorkspace) -> None:
        self._workspace = workspace
        self._cwd = "/"

    async def say(self, text: str) -> int:
        result, self._cwd = await self._workspace._shell(text, self._cwd)
        for stream, detail in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
            stream.buffer.write(
                (escape_unprintable(detail, "\n\t") if stream.isatty() else detail).encode()
            )
            stream.flush()
        return result.exit_code

    def _ask(self) -> str:
        text = input(f"{self._workspace.name}:{escape_unprintable(self._cwd)}$ ") + "\n"
        while _is_unfinished(text):
            text += input("> ") + "\n"
        return text

    def typed(self) -> Iterator[str]:
        """Yields the commands typed at the prompt.

        It blocks the event loop while it waits, which is safe because nothing else is using the
        loop.
        """
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (which gives `input` editing and history)
        while True:
            # Replace asyncio's SIGINT handler, which would exit the shell.
            handler = signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                text = self._ask()
            except KeyboardInterrupt:
                print()
                continue
            except EOFError:
                print()
                return
            finally:
                signal.signal(signal.SIGINT, handler)
            yield text


async def _converse(workspaces: AsyncWorkspaces, arguments: argparse.Namespace) -> int:
    try:
        conversation = _ShellSession(await workspaces.get(arguments.name))
    except NotFound as error:
        raise NotFound(
            f"{error}; make it with: sandbin workspace create {arguments.name}"
        ) from None
    if arguments.text is not None:
        return await conversation.say(arguments.text)
    if not sys.stdin.isatty():  # send a script as one text, as a model would
        script = os.fsdecode(sys.stdin.buffer.read(4 * MAX_TEXT + 1))
        return await conversation.say(re.sub(r"(?m)^exit\s*\Z", "", script))
    status = 0
    for text in conversation.typed():
        if text.strip() in ("exit", "quit"):
            break
        if text.strip():
            status = await conversation.say(text)
    return status
