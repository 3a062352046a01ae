"""sandbin migrate"""

import argparse
import contextlib
import dataclasses

from sandbin._errors import SettingError
from sandbin.agents.credentials.encryption import KEY_FILE
from sandbin.cli.support.options import STORE_NAMES, add_settings, read_settings
from sandbin.store.backends import is_on_postgres, open_blobs, open_database, sqlite_file
from sandbin.store.cluster_import import copy_agents, copy_permalinks, copy_workspaces
from sandbin.store.keys import KeyFile
from sandbin.store.shared import KeyTable
from sandbin.workspace.threads import with_clear_errors
from sandbin.workspace.versions.holders import is_in_use


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Stop the server first. The folder stays as it is, and a second run does no harm."
    )
    add_settings(parser, (*STORE_NAMES, "permalink_lifetime_ms"))


def execute(arguments: argparse.Namespace) -> int:
    return with_clear_errors(lambda: _migrate(arguments))


def _migrate(arguments: argparse.Namespace) -> int:
    settings = read_settings(arguments)
    if not is_on_postgres(settings):
        raise SettingError("say where it all goes: --database postgresql://…")
    if not settings.data_dir.is_dir():
        raise SettingError(f"data_dir is {settings.data_dir}, which is no folder")
    if (has_workspaces := sqlite_file(settings).exists()) and not settings.blobs:
        raise SettingError("there are workspaces, so say where their large files go: --blobs")
    if is_in_use(settings.data_dir):
        raise SettingError(f"a sandbin is using {settings.data_dir}; stop it first")
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(contextlib.closing(open_database(settings)))
        keys = KeyFile(settings.data_dir / "keys.jsonl").load()
        KeyTable(target).add(keys)
        print(f"{len(keys)} keys")
        saved, unread = copy_permalinks(settings, target)
        print(f"{saved} permalinks" + f"; {unread} were expired or damaged" * bool(unread))
        if has_workspaces:
            own = dataclasses.replace(settings, database=None, blobs=None)
            source = stack.enter_context(contextlib.closing(open_database(own)))
            new, earlier = copy_workspaces(source, open_blobs(own), target, open_blobs(settings))
            print(
                f"{new} workspaces"
                + f"; {earlier} were moved before, and are left alone" * bool(earlier)
            )
            sessions, connections = copy_agents(source, target)
            if sessions or connections:
                print(f"{sessions} agent sessions\n{connections} connections")
            if connections and (key := settings.data_dir / KEY_FILE).exists():
                print(f"to open those, give every node SANDBIN_CONNECTION_KEY as it is in {key}")
    return 0
