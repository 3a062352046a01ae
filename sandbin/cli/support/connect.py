"""Connects a command to workspaces: through a server, or directly in the data folder."""

import argparse
import asyncio
import functools
import os

from sandbin._errors import BadRequest
from sandbin._settings import load_settings
from sandbin.cli.support.options import MAX_WAIT_S, flag_of
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces

_LOCAL = ("data_dir", "config", "tenant")


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where").add_argument
    server = os.environ.get("SANDBIN_SERVER")
    add("-s", "--server", metavar="URL", default=server, help="a server (SANDBIN_SERVER)")
    add("--data-dir", metavar="FOLDER", help="with no server (SANDBIN_DATA_DIR; default: data)")
    add("--config", metavar="FILE", help="with no server: a TOML file of settings")
    add("--tenant", metavar="TENANT", help="with no server: act as this tenant")


def run_action(arguments: argparse.Namespace) -> int:
    """Connects to the workspaces, calls `arguments.act`, and returns the exit status.

    It also sets `arguments.run_code`, which makes one-off runs on the same server or local engine.
    """
    return asyncio.run(_remote(arguments) if arguments.server else _local(arguments)) or 0


async def _remote(arguments: argparse.Namespace) -> int | None:
    from sandbin.client.asynchronous import AsyncClient

    for name in filter(vars(arguments).get, _LOCAL):
        raise BadRequest(
            f"{flag_of(name)} is for use with no server, and {arguments.server} is one"
        )
    async with AsyncClient(arguments.server, max_wait_s=MAX_WAIT_S) as client:
        arguments.remote = client._caller.remote
        arguments.run_code = functools.partial(client.run, save=False)
        status: int | None = await arguments.act(client.workspaces, arguments)
        return status


async def _local(arguments: argparse.Namespace) -> int | None:
    from sandbin.client.workspaces.embedded import EmbeddedChannel

    given = {"data_dir": arguments.data_dir, "pool_size": 0}
    config = arguments.config or os.environ.get("SANDBIN_CONFIG")
    settings = load_settings(given, label=flag_of, config=config)
    channel = EmbeddedChannel(settings, config, arguments.tenant, owns_process=True)
    arguments.run_code = channel.run
    async with AsyncWorkspaces._over(channel) as workspaces:
        status: int | None = await arguments.act(workspaces, arguments)
        return status
