"""sandbin mcp [NAME]: a Model Context Protocol server, on standard input and output."""

import argparse

from sandbin._errors import needs_extra
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.cli.support.own_workspace import add_workspace_flags, open_workspace
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", nargs="?", default="mcp", help="a workspace, made if need be (mcp)"
    )
    add_workspace_flags(parser)
    add_connection_flags(parser)
    parser.set_defaults(act=_serve)


def execute(arguments: argparse.Namespace) -> int:
    return run_action(arguments)


async def _serve(workspaces: AsyncWorkspaces, arguments: argparse.Namespace) -> None:
    with needs_extra("mcp", "sandbin mcp"):
        from sandbin.cli.commands.mcp.tools import Tools

    tools = Tools(await open_workspace(workspaces, arguments.name, arguments), arguments.run_code)
    try:
        await tools.server().run_stdio_async()
    finally:
        await tools.close()
