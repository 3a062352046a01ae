"""Everything about a sandbox that is fixed before its run is known."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sandbin._native import Launch
from sandbin.engine.languages import Language
from sandbin.engine.limits import Limits
from sandbin.engine.rootfs import Root
from sandbin.engine.toolchains import SYSTEM_PATH

_ENVIRONMENT = {
    "HOME": "/work",
    "USER": "sandbox",
    "LOGNAME": "sandbox",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
}


@dataclass(frozen=True, eq=False)
class Blueprint:
    root: Root
    launch: Launch
    argv: tuple[str, ...]
    environment: Mapping[str, str]
    limits: Limits  # what it is parked with: the likeliest, so that a claim writes nothing
    background: bool
    preload: tuple[str, ...]  # what its template imports


def draw_blueprint(
    language: Language,
    root: Root,
    command: Sequence[str],
    variables: Mapping[str, str],
    limits: Limits,
    launch: Launch = Launch.ON_START,
    *,
    background: bool = False,
) -> Blueprint:
    folders = [os.path.dirname(language.toolchain.program), *SYSTEM_PATH.split(":")]
    environment = {"PATH": ":".join(dict.fromkeys(folders)), **_ENVIRONMENT}
    environment |= {name: language.fill(value) for name, value in variables.items()}
    argv = tuple(map(language.fill, command))
    return Blueprint(root, launch, argv, environment, limits, background, language.entry.preload)
