"""sandbin agent ACTION …"""

import argparse
import asyncio
import os

from sandbin._errors import BadRequest
from sandbin.cli.commands.agent import changes, connections, sessions, terminal
from sandbin.cli.support.actions import Actions
from sandbin.cli.support.options import MAX_WAIT_S
from sandbin.client.asynchronous import AsyncClient


def _add_server(parser: argparse.ArgumentParser) -> None:
    meaning = "the server (SANDBIN_SERVER; default: http://127.0.0.1:8080)"
    server = os.environ.get("SANDBIN_SERVER")
    parser.add_argument("-s", "--server", metavar="URL", default=server, help=meaning)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "SANDBIN_TOKEN holds the operator's token or a tenant's. A SESSION is its id, or the start "
        "of it. A MESSAGE of - is read from stdin. Ctrl+C stops following a turn, and not the turn."
    )
    actions = Actions(parser, _add_server)
    for group in (sessions, terminal, changes, connections):
        group.add_actions(actions)


async def _run_action(arguments: argparse.Namespace) -> int | None:
    async with AsyncClient(arguments.server, max_wait_s=MAX_WAIT_S) as client:
        status: int | None = await arguments.act(client.agents, arguments)
        return status


def execute(arguments: argparse.Namespace) -> int:
    if arguments.args and not hasattr(arguments, "words"):
        raise BadRequest("this action takes no command; send a message that starts with - on stdin")
    return asyncio.run(_run_action(arguments)) or 0
