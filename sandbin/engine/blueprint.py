"""Everything about a sandbox that is fixed before its run is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sandbin._native import Launch
from sandbin.engine.languages import Language
from sandbin.engine.limits import Limits
from sandbin.engine.placeholders import expand_command, expand_environment
from sandbin.engine.rootfs import Root


@dataclass(frozen=True, eq=False)
class Blueprint:
    root: Root
    launch: Launch
    argv: tuple[str, ...]
    environment: Mapping[str, str]
    limits: Limits  # what it is parked with: the likeliest, so that a claim writes nothing
    background: bool = False
    preload: tuple[str, ...] = ()  # what its template imports
    checkout: str = ""  # a workspace's files, by their path in the root
    host_uid: int = 0  # their owner, if the supervisor is root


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
    argv = expand_command(language, command, limits)
    environment = expand_environment(language, variables, limits)
    return Blueprint(root, launch, argv, environment, limits, background, language.entry.preload)
