"""sandbin backup"""

import argparse
from pathlib import Path

from sandbin._errors import StoreError
from sandbin._settings import WorkspaceSettings
from sandbin.cli.support.options import STORE_NAMES, add_settings, read_settings
from sandbin.cli.support.progress import progress
from sandbin.store.backup import back_up, summarize
from sandbin.workspace.threads import with_clear_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or an empty one")
    parser.add_argument(
        "--without-key", action="store_true", help="leave out the key that opens connections"
    )
    add_settings(parser, STORE_NAMES)


def execute(arguments: argparse.Namespace) -> int:
    settings, folder = read_settings(arguments), arguments.folder.expanduser()
    with progress("backing up") as show:
        lacking = with_clear_errors(
            lambda: back_up(settings, folder, show, with_key=not arguments.without_key)
        )
    if lacking:
        raise StoreError(
            f"{folder} has all but {len(lacking)} files' contents, which are missing or damaged "
            "in the store; `sandbin check` names them"
        )
    print(f"backed up to {folder} ({summarize(WorkspaceSettings(data_dir=folder))})")
    return 0
