"""sandbin languages"""

import argparse

from sandbin.cli.support.options import add_server, add_settings, open_client, read_settings
from sandbin.engine.languages.catalog import Catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server(parser)
    add_settings(parser, ["python", "languages"])


def execute(arguments: argparse.Namespace) -> int:
    if arguments.server:
        with open_client(arguments) as client:
            rows = [
                (item.name, item.version, " ".join(item.aliases)) for item in client.languages()
            ]
    else:
        catalog = Catalog(read_settings(arguments))
        rows = [
            (name, found.version, found.toolchain.program)
            for name, found in catalog.available.items()
        ]
        rows += [(name, "missing", why) for name, why in catalog.missing.items()]
    for name, version, detail in rows:
        print(f"{name:<10} {version or '?':<10} {detail}")
    return 0
