"""A guest's PATH, and scripts that give a toolchain its usual names there, such as `python`."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sandbin.engine.languages.toolchains import SYSTEM_PATH
from sandbin.model.files import GuestFile

_SCRIPTS_FOLDER = "/.sandbin/bin"


class SearchPath(NamedTuple):
    """The value of PATH, and the files that the root needs for it."""

    value: str
    scripts: tuple[GuestFile, ...]


def _finds(path: str, name: str, program: str) -> bool:
    """Returns whether looking up `name` on `path` finds `program`, in the program's own folder.

    A link from another folder is not always enough: Python uses that folder to find its venv.
    """
    found = shutil.which(name, path=path)
    beside = found and os.path.dirname(found) == os.path.dirname(program)
    return bool(found and beside and os.path.samefile(found, program))


def plan_search_path(folders: Iterable[str], commands: Mapping[str, str]) -> SearchPath:
    """Returns a PATH of `folders` and then the system's, with scripts for `commands` as needed."""
    path = ":".join(dict.fromkeys([*folders, *SYSTEM_PATH.split(":")]))
    scripts = tuple(
        GuestFile(
            f"{_SCRIPTS_FOLDER}/{name}",
            os.fsencode(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n'),
            0o555,
        )
        for name, program in commands.items()
        if not _finds(path, name, program)
    )
    return SearchPath(f"{_SCRIPTS_FOLDER}:{path}" if scripts else path, scripts)
