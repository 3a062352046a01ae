"""sandbin workspace ACTION …"""

import argparse
import asyncio
import os

from sandbin._errors import BadRequest
from sandbin._settings import load_settings
from sandbin.cli.options import MAX_WAIT_S, flag_of
from sandbin.cli.workspace import commands, files, registry, sessions
from sandbin.cli.workspace.actions import Actions
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces

_LOCAL = ("data_dir", "config", "tenant")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a server, SANDBIN_TOKEN holds the operator's token or a tenant's."
    actions = Actions(parser)
    for group in (registry, files, commands, sessions):
        group.add_actions(actions)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.args and not hasattr(arguments, "words"):
        raise BadRequest("this action takes no command; a path that starts with - goes as ./-x")
    return asyncio.run(_remote(arguments) if arguments.server else _local(arguments)) or 0


async def _remote(arguments: argparse.Namespace) -> int | None:
    from sandbin.client.asynchronous import AsyncClient

    for name in filter(vars(arguments).get, _LOCAL):
        raise BadRequest(
            f"{flag_of(name)} is for use with no server, and {arguments.server} is one"
        )
    async with AsyncClient(arguments.server, max_wait_s=MAX_WAIT_S) as client:
        arguments.remote = client._caller.remote
        status: int | None = await arguments.act(client.workspaces, arguments)
        return status


async def _local(arguments: argparse.Namespace) -> int | None:
    from sandbin.client.workspaces.embedded import EmbeddedChannel

    given = {"data_dir": arguments.data_dir, "pool_size": 0}
    config = arguments.config or os.environ.get("SANDBIN_CONFIG")
    settings = load_settings(given, label=flag_of, config=config)
    channel = EmbeddedChannel(settings, config, arguments.tenant, owns_process=True)
    async with AsyncWorkspaces._over(channel) as workspaces:
        status: int | None = await arguments.act(workspaces, arguments)
        return status
