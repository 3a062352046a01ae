"""sandbin workspace ACTION …"""

import argparse

from sandbin._errors import BadRequest
from sandbin.cli.commands.workspace import commands, files, registry, sessions
from sandbin.cli.support.actions import Actions
from sandbin.cli.support.connect import add_connection_flags, run_action


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a server, SANDBIN_TOKEN holds the operator's token or a tenant's."
    actions = Actions(parser, add_connection_flags)
    for group in (registry, files, commands, sessions):
        group.add_actions(actions)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.args and not hasattr(arguments, "words"):
        raise BadRequest("this action takes no command; a path that starts with - goes as ./-x")
    return run_action(arguments)
