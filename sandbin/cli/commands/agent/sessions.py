"""The actions that start sessions and turns, and look at them."""

import sys
from argparse import Namespace
from collections.abc import Callable

from sandbin._errors import BadRequest
from sandbin.cli.commands.agent.following import find, follow_turn, left_running, show
from sandbin.cli.commands.agent.sources import is_for_this_machine, local_repository
from sandbin.cli.support.actions import (
    Actions,
    add_policy,
    print_json,
    print_rows,
    read_table,
    read_words_or_json,
    say,
    when,
)
from sandbin.cli.support.run_options import read_variable
from sandbin.cli.support.source import decode
from sandbin.client.agents.asynchronous import AgentOptions, AsyncAgents


def _add_following(add: Callable[..., object]) -> None:
    add("-d", "--detach", action="store_true", help="print its id, and do not follow it")
    add("--idempotency-key", metavar="KEY", help="so that a repeat of this command does nothing")


def _add_agent(add: Callable[..., object]) -> None:
    add("--harness", help="codex, claude or gemini; any other command goes after --")
    add("--model", help="by default, the CLI's own choice")
    add("--connections", help="their names, with commas between")
    add_policy(add)
    add("--limits", help="NAME=VALUE pairs with commas between, such as memory_bytes=4G")
    add("--timeout", metavar="TIME", help="of each turn, such as 30m (default: 1h)")
    add("--image", metavar="NAME", help="a stored image, in place of the host's software")
    add("--setup", metavar="SCRIPT", help="for sh to run in the clone before the first turn")
    add("--env", metavar="NAME=VALUE", action="append", help="NAME alone passes ours on")
    add("--title", help="by default, the first line of the first message")
    _add_following(add)


def add_actions(actions: Actions) -> None:
    purpose = "start a session on owner/name, a git URL or ./FOLDER, and follow its first turn"
    add = actions.add("start REPOSITORY [MESSAGE] [COMMAND]", purpose, _start, lists=True)
    add(
        "--clone",
        action="store_true",
        help="clone the URL here, with your own login, and upload it",
    )
    add("--base", metavar="BRANCH", help="by default, the repository's own default")
    add("--commit", help="of the base; by default, its latest")
    add("--branch", help="the one to deliver to")
    add("--author", help="of the commit, as Name <address>")
    add("--requires", metavar="KINDS", help="children whose verdict the gate needs, such as review")
    _add_agent(add)
    _add_following(
        actions.add("send SESSION MESSAGE", "queue a turn, and follow it", _send, lists=True)
    )
    purpose = "start a review, test, research, security or integration child, and print its result"
    add = actions.add("delegate SESSION KIND [MESSAGE] [COMMAND]", purpose, _delegate)
    add("--change-set", metavar="ID", help="by default, the latest")
    _add_agent(add)
    actions.add("list", "list sessions", _list, lists=True)
    actions.add("show SESSION", "print one's turns, change sets, children and gate", _show)
    add = actions.add("log SESSION", "print its journal, until it is at rest", _log, lists=True)
    add("--after", type=int, default=0, metavar="CURSOR", help="leave out the events up to this")
    actions.add(
        "cancel SESSION [TURN]", "cancel a turn; by default, all that are unfinished", _cancel
    )
    actions.add("close SESSION", "cancel its turns, and take no more", _close)
    actions.add("delete SESSION", "erase one, with its children", _delete)


def _message(arguments: Namespace) -> str | None:
    if arguments.message != "-":
        return arguments.message if arguments.message is None else str(arguments.message)
    return decode(sys.stdin.buffer.read(), "the message on stdin")


def _options(arguments: Namespace) -> AgentOptions:
    if arguments.words:
        raise BadRequest("a message is one argument, so put it in quotes; a command goes after --")
    return {
        "harness": arguments.harness,
        "model": arguments.model,
        "command": arguments.args or None,
        "connections": read_words_or_json("--connections", arguments.connections),
        "policy": read_words_or_json("--policy", arguments.policy),
        "limits": read_table("--limits", arguments.limits),
        "timeout": arguments.timeout,
        "title": arguments.title,
        "image": arguments.image,
        "setup": arguments.setup and {"command": "sh", "args": ["-ec", arguments.setup]},
        "env": arguments.env and dict(map(read_variable, arguments.env)),
        "idempotency_key": arguments.idempotency_key,
    }


async def _start(agents: AsyncAgents, arguments: Namespace) -> int:
    is_local = arguments.clone or is_for_this_machine(arguments.repository)
    with local_repository(arguments.repository if is_local else None) as folder:
        session = await agents.create(
            folder or arguments.repository,
            message := _message(arguments),
            **{name: getattr(arguments, name) for name in ("base", "commit", "branch", "author")},
            requires=read_words_or_json("--requires", arguments.requires),
            **_options(arguments),
        )
    if arguments.detach or not message:
        print(session.id, flush=True)
        if not arguments.detach and (failure := (await session.wait()).failure):
            raise BadRequest(f"the session failed: {failure}")
        return 0
    say(f"session {session.id}")
    return await follow_turn(session, 1, 0, as_json=arguments.json)


async def _send(agents: AsyncAgents, arguments: Namespace) -> int:
    session = await find(agents, arguments.session)
    turn = await session.send(_message(arguments) or "", idempotency_key=arguments.idempotency_key)
    if arguments.detach:
        print(turn.id)
        return 0
    return await follow_turn(session, turn.id, turn.cursor - 1, as_json=arguments.json)


async def _delegate(agents: AsyncAgents, arguments: Namespace) -> int:
    child = await (await find(agents, arguments.session)).delegate(
        arguments.kind, _message(arguments), change_set=arguments.change_set, **_options(arguments)
    )
    if arguments.detach:
        print(child.id)
        return 0
    say(f"session {child.id}")
    with left_running(child):
        print_json(result := (await child.wait()).result or {})
    return int(result.get("status") != "valid")


async def _list(agents: AsyncAgents, arguments: Namespace) -> None:
    listed = await agents.list()
    rows = (
        (s.id[:8], when(s.created_at), s.status, s.harness, s.repository, s.title or "")
        for s in listed
    )
    print_rows(arguments, listed, rows)


async def _show(agents: AsyncAgents, arguments: Namespace) -> None:
    print_json(await (await find(agents, arguments.session))._state())


async def _log(agents: AsyncAgents, arguments: Namespace) -> None:
    async for event in (await find(agents, arguments.session)).events(arguments.after):
        show(event, as_json=arguments.json)


async def _cancel(agents: AsyncAgents, arguments: Namespace) -> None:
    session = await find(agents, arguments.session)
    unfinished = [t.id for t in (await session.info()).turns if t.status in ("queued", "running")]
    for number in [arguments.turn] if arguments.turn else reversed(unfinished):
        say(f"turn {number} is {(await session.cancel(number)).status}")


async def _close(agents: AsyncAgents, arguments: Namespace) -> None:
    await (await find(agents, arguments.session)).close()


async def _delete(agents: AsyncAgents, arguments: Namespace) -> None:
    await agents.delete((await find(agents, arguments.session)).id)
