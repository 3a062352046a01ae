"""The actions on live sessions."""

import asyncio
import os
from argparse import Namespace

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin.cli.commands.workspace.commands import (
    add_process_flags,
    exit_code,
    need_server,
    process_options,
)
from sandbin.cli.support.actions import (
    Actions,
    add_policy,
    print_json,
    read_table,
    read_words_or_json,
    say,
    when,
)
from sandbin.cli.support.own_workspace import keep_open
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.session import AsyncSession

_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"]


def add_actions(actions: Actions) -> None:
    add = actions.add(
        "attach NAME [COMMAND]", "open a terminal, in the live session or a new one", _attach
    )
    add_process_flags(add)
    add("--process", metavar="ID", help="join a terminal that is open")
    add("--discard", action="store_true", help="drop the changes of a session that this opens")
    sessions = actions.group("session", "open, extend, commit and discard a server's live sessions")
    add = sessions.add("open NAME", "open one, and print its id", _open)
    add("--timeout", metavar="SECONDS", help="or with a unit, such as 2h (default: 15m)")
    add("--on-expiry", choices=("commit", "discard"), default="commit", type=str.lower)
    add("--limits", help="such as memory_bytes=4G,pids=256")
    add_policy(add)
    sessions.add("show NAME", "print its expiry, policy and processes", _show)
    sessions.add("extend NAME TIMEOUT", "let it expire so long from now", _extend)
    sessions.add("url NAME PORT", "print the address of one of its ports", _url)
    add = sessions.add("commit NAME", "commit its changes, and end it", _commit)
    add("--keep-open", action="store_true")
    sessions.add("fork NAME TO", "make a workspace of its files as they are now", _fork)
    sessions.add("pause NAME", "freeze its processes", _pause)
    sessions.add("resume NAME", "let them go on", _resume)
    sessions.add("discard NAME", "end it, and drop its changes", _discard)


async def _live(workspaces: AsyncWorkspaces, arguments: Namespace) -> AsyncSession:
    return await (await workspaces.get(arguments.name)).attach_session()


async def _open(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    need_server(arguments, "the session")
    session = await (await workspaces.get(arguments.name)).open_session(
        arguments.timeout,
        policy=read_words_or_json("--policy", arguments.policy),
        limits=read_table("--limits", arguments.limits),
        on_expiry=arguments.on_expiry,
    )
    print(session.id)


async def _show(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await (await _live(workspaces, arguments)).info())


async def _extend(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    info = await (await _live(workspaces, arguments)).extend(arguments.timeout)
    say(f"it expires at {when(info.expires_at)}")


async def _url(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print(await (await _live(workspaces, arguments)).url(arguments.port))


async def _commit(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    say(
        f"commit {await (await _live(workspaces, arguments)).commit(keep_open=arguments.keep_open)}"
    )


async def _fork(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    say(f"made {(await (await _live(workspaces, arguments)).fork(arguments.to)).name}")


async def _pause(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await (await _live(workspaces, arguments)).pause()
    say("paused")


async def _resume(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await (await _live(workspaces, arguments)).resume()
    say("resumed")


async def _discard(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await (await _live(workspaces, arguments)).discard()
    say("discarded")


async def _attach(workspaces: AsyncWorkspaces, arguments: Namespace) -> int:
    from sandbin.cli.commands.workspace.screen import join
    from sandbin.cli.support.screen import size  # not importable on every system

    workspace, options = await workspaces.get(arguments.name), process_options(arguments)
    remote = arguments.remote if arguments.server else None
    if arguments.process:
        return exit_code(await join(await workspace.command(arguments.process), remote))
    words = [*arguments.words, *arguments.args] or _SHELL

    async def work_in(session: AsyncSession, words: list[str]) -> int:
        process = await session.start_process(
            words[0], words[1:], terminal=size(), output_encoding="escaped", **options
        )
        return exit_code(await join(process, remote))

    async def commit(session: AsyncSession, second_chance: bool) -> None:
        try:
            say(f"commit {await session.commit()}")
        except Conflict as refusal:
            if refusal.reason == "quota" and second_chance:
                say(f"{refusal}. You are back in the session: make room, and exit again")
                await work_in(session, _SHELL)
                return await commit(session, False)
            if not remote:
                await session.discard()
            left = (
                "the session is still open, for `attach`" if remote else "its changes are dropped"
            )
            raise SandbinError(f"{refusal}; {left}") from None

    try:
        session = await workspace.attach_session()
    except NotFound:
        session = await workspace.open_session(
            policy=options.pop("policy"),
            limits=options.pop("limits"),
            on_expiry="discard" if arguments.discard else "commit",
        )
    else:
        if arguments.discard:
            raise BadRequest(f"{workspace.name} has a session already, so --discard does not apply")
        return await work_in(session, words)
    lease = (await workspace.info()).lease or {}
    timeout_s = max(1, (lease["expiresAt"] - lease["since"]) // 1000)
    renewing = asyncio.create_task(keep_open(session, timeout_s))
    try:
        status = await work_in(session, words)
        await (session.discard() if arguments.discard else commit(session, os.isatty(0)))
    finally:
        renewing.cancel()
    return status
