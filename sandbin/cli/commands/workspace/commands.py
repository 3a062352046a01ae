"""The actions that start and follow commands."""

import asyncio
import contextlib
import shlex
import signal
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from sandbin._errors import BadRequest, SandbinError
from sandbin.cli.support.actions import (
    Actions,
    add_policy,
    print_rows,
    read_table,
    read_words_or_json,
    when,
)
from sandbin.cli.support.run_options import read_variable
from sandbin.cli.support.terminal import follow
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.model.events import Event, OutputEncoding, Result

_NO_EXIT_CODE = 125  # the convention among tools that run a command


def add_process_flags(add: Callable[..., object]) -> None:
    add("--cwd", metavar="FOLDER", help="by default, the workspace's root")
    add(
        "--env", metavar="NAME=VALUE", action="append", default=[], help="NAME alone passes ours on"
    )
    add("--user", metavar="USER[:GROUP]", help="on an image; by default, the image's own")
    add("--limits", help="such as memory_bytes=4G,pids=256")
    add_policy(add)


def add_actions(actions: Actions) -> None:
    for add in (
        actions.add("run NAME COMMAND", "run a command, and commit its changes", _run, lists=True),
        actions.add("exec NAME COMMAND", "run a process in the live session", _exec, lists=True),
    ):
        add_process_flags(add)
        add("--timeout", metavar="SECONDS", help="or with a unit, such as 10m")
        add("-d", "--detach", action="store_true", help="print its id, and leave it to the server")
    add = actions.add(
        "commands NAME", "list records of commands, the newest first", _list, lists=True
    )
    add("--limit", type=int, default=100, metavar="N")
    actions.add(
        "logs NAME ID", "print a command's output, and follow it to its end", _logs, lists=True
    )
    actions.add("cancel NAME ID", "cancel a command", _cancel)


def need_server(arguments: Namespace, what: str) -> None:
    if not arguments.server:
        raise BadRequest(
            f"{what} would end with this process; give --server, or set SANDBIN_SERVER"
        )


def process_options(arguments: Namespace) -> dict[str, Any]:
    return {
        "cwd": arguments.cwd,
        "user": arguments.user,
        "env": dict(map(read_variable, arguments.env)),
        "policy": read_words_or_json("--policy", arguments.policy),
        "limits": read_table("--limits", arguments.limits),
    }


def exit_code(result: Result) -> int:
    if result.verdict in ("ok", "error") and result.exit_code is not None:
        return result.exit_code
    number = signal.Signals.__members__.get(result.signal or "")
    return 128 + number if result.verdict == "error" and number else _NO_EXIT_CODE


class _Stream:
    def __init__(self, command: AsyncCommand) -> None:
        self.send = command.send
        self._command = command
        self._tasks: set[asyncio.Task[None]] = set()

    def _soon(self, errand: Callable[[], Awaitable[object]]) -> None:
        async def attempt() -> None:
            with contextlib.suppress(SandbinError):  # the event stream reports the same error
                await errand()

        self._tasks.add(asyncio.create_task(attempt()))

    def close_stdin(self) -> None:
        self._soon(self._command.close_stdin)

    def cancel(self) -> None:
        self._soon(self._command.cancel)

    def interrupt(self) -> None:
        self._soon(lambda: self._command.signal("SIGINT"))

    async def settle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    async def __aiter__(self) -> AsyncIterator[Event]:
        async for batch in self._command._batches():
            for event in batch:
                yield event


async def _run_action(start: Callable[..., Awaitable[AsyncCommand]], arguments: Namespace) -> int:
    if not (words := [*arguments.words, *arguments.args]):
        raise BadRequest("there is no command; give it after --")
    if arguments.detach:
        need_server(arguments, "a detached command")
    encoding: OutputEncoding = "utf8" if arguments.json else "escaped"
    command = await start(
        words[0],
        words[1:],
        timeout=arguments.timeout,
        close_stdin=arguments.detach,
        output_encoding=encoding,
        **process_options(arguments),
    )
    if arguments.detach:
        print(command.id)
        return 0
    stream = _Stream(command)
    try:
        shown = follow(stream, 0, as_json=arguments.json, encoding=encoding, warn=stream.interrupt)
        return exit_code(await shown)
    finally:
        await stream.settle()


async def _run(workspaces: AsyncWorkspaces, arguments: Namespace) -> int:
    run = (await workspaces.get(arguments.name)).run_command
    return await _run_action(
        lambda *words, **options: run(*words, detached=True, **options), arguments
    )


async def _exec(workspaces: AsyncWorkspaces, arguments: Namespace) -> int:
    session = await (await workspaces.get(arguments.name)).attach_session()
    return await _run_action(session.start_process, arguments)


async def _list(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    records = await (await workspaces.get(arguments.name)).commands(limit=arguments.limit)
    rows = (
        (
            r.id,
            when(r.created_at),
            r.result.verdict if r.result else "running",
            shlex.join([r.command, *r.args])[:200],
        )
        for r in records
    )
    print_rows(arguments, records, rows)


async def _logs(workspaces: AsyncWorkspaces, arguments: Namespace) -> int:
    command = await (await workspaces.get(arguments.name)).command(arguments.id)
    encoding = (await command.record()).output_encoding
    result = await follow(
        _Stream(command), None, as_json=arguments.json, encoding=encoding, cancels=False
    )
    return exit_code(result)


async def _cancel(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    command = await (await workspaces.get(arguments.name)).command(arguments.id)
    print((await command.cancel()).message)
