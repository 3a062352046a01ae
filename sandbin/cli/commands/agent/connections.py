"""The actions on connections. Secrets are never arguments, which other users could read."""

import getpass
import signal
import sys
from argparse import Namespace

from sandbin.cli.support.actions import Actions, print_rows, say, when
from sandbin.cli.support.source import decode
from sandbin.client.agents.asynchronous import AsyncAgents
from sandbin.model.agents import Connection


def add_actions(actions: Actions) -> None:
    purpose = "store a secret from stdin, for github, codex, anthropic, gemini or another service"
    actions.add("connect SERVICE", purpose, _connect)("--name", help="by default, the service's")
    actions.add("connections", "list connections", _list, lists=True)
    actions.add("rotate NAME", "replace a connection's secret with one from stdin", _rotate)
    actions.add("validate NAME", "ask its service about it again", _validate)
    actions.add("revoke NAME", "erase its secret, and stop the turns that use it", _revoke)


def _secret() -> str:
    if sys.stdin.isatty():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would wait for Enter
        try:
            return getpass.getpass("Secret: ")
        except EOFError:
            return ""
    return decode(sys.stdin.buffer.read(), "the secret")


def _report(connection: Connection) -> int:
    why = f" ({connection.message})" if connection.message else ""
    say(f"{connection.name}, version {connection.version}, is {connection.status}{why}")
    return int(connection.status == "invalid")


async def _connect(agents: AsyncAgents, arguments: Namespace) -> int:
    return _report(await agents.connect(arguments.service, _secret(), name=arguments.name))


async def _list(agents: AsyncAgents, arguments: Namespace) -> None:
    listed = await agents.connections()
    rows = ((c.name, c.service, f"v{c.version}", c.status, when(c.checked_at)) for c in listed)
    print_rows(arguments, listed, rows)


async def _rotate(agents: AsyncAgents, arguments: Namespace) -> int:
    return _report(await agents.rotate(arguments.name, _secret()))


async def _validate(agents: AsyncAgents, arguments: Namespace) -> int:
    return _report(await agents.validate(arguments.name))


async def _revoke(agents: AsyncAgents, arguments: Namespace) -> int:
    return _report(await agents.revoke(arguments.name))
