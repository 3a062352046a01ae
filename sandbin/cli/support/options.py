"""Flags that several commands share."""

import argparse
import os
from collections.abc import Iterable

import sandbin
from sandbin._errors import BadRequest
from sandbin._settings import FIELDS, Settings, load_settings

STORE_NAMES = ("data_dir", "database", "schema", "blobs")
MAX_WAIT_S = 10  # for a busy server or a lost connection, with a person waiting


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    group = parser.add_argument_group(
        "settings", "each is also SANDBIN_<NAME>, and a key in the file"
    )
    group.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    defaults = Settings()
    for name in names:
        metadata, default = FIELDS[name].metadata, getattr(defaults, name)
        if metadata["secret"]:
            continue  # a command line is visible to every user of the host
        if isinstance(default, bool):
            action = argparse.BooleanOptionalAction
            group.add_argument(flag_of(name), action=action, help=metadata["meaning"])
        else:
            shown = f" (default: {default})".replace("%", "%%") if default else ""
            group.add_argument(flag_of(name), metavar="VALUE", help=metadata["meaning"] + shown)


def read_settings(arguments: argparse.Namespace, *, serving: bool = False) -> Settings:
    given = {name: value for name, value in vars(arguments).items() if name in FIELDS}
    return load_settings(given, label=flag_of, config=arguments.config, serving=serving)


def refuse_local_flags(arguments: argparse.Namespace, names: Iterable[str]) -> None:
    for name in names:
        if name != "limits" and getattr(arguments, name) is not None:
            raise BadRequest(f"{flag_of(name)} is for local runs; {arguments.server} has its own")


def add_server(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "-s",
        "--server",
        metavar="URL",
        default=os.environ.get("SANDBIN_SERVER") or default,
        help="a sandbin server (SANDBIN_SERVER)",
    )
    parser.add_argument(
        "-k", "--key", default=os.environ.get("SANDBIN_KEY"), help="your key there (SANDBIN_KEY)"
    )


def open_client(arguments: argparse.Namespace) -> "sandbin.Client":
    return sandbin.Client(arguments.server, key=arguments.key, max_wait_s=MAX_WAIT_S)
