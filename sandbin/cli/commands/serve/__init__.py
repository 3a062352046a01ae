"""sandbin serve"""

import argparse
from pathlib import Path

from sandbin._settings import FIELDS, Settings
from sandbin.cli.support.daemon import run_daemon
from sandbin.cli.support.options import add_settings
from sandbin.service.log import ServerLog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, FIELDS)


def execute(arguments: argparse.Namespace) -> int:
    return run_daemon(arguments, _serve)


async def _serve(settings: Settings, private: list[Path], log: ServerLog) -> None:
    # Imported here, so that a coordinator does not load the routes.
    if settings.processes > 1 and not settings.redis:
        from sandbin.cli.commands.serve.several import coordinate

        await coordinate(settings, private)
    else:
        from sandbin.cli.commands.serve.single import serve

        await serve(settings, private, log)
