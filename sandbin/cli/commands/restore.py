"""sandbin restore"""

import argparse
from pathlib import Path

from sandbin._errors import StoreError
from sandbin.cli.support.options import STORE_NAMES, add_settings, read_settings
from sandbin.cli.support.progress import progress
from sandbin.store.backup import restore, summarize
from sandbin.workspace.threads import with_clear_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It replaces nothing: the data folder and the database must be new or empty."
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="what `sandbin backup` made")
    add_settings(parser, STORE_NAMES)


def execute(arguments: argparse.Namespace) -> int:
    settings, folder = read_settings(arguments), arguments.folder.expanduser()
    with progress("restoring") as show:
        lacking = with_clear_errors(lambda: restore(folder, settings, show))
    if lacking:
        raise StoreError(
            f"all is restored but {len(lacking)} files' contents, which are missing or damaged "
            "in the backup; `sandbin check` names them"
        )
    print(f"restored from {folder} ({summarize(settings)})")
    return 0
