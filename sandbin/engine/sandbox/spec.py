"""Everything about a sandbox that is fixed before its run is known."""

from collections.abc import Mapping
from dataclasses import dataclass

from sandbin._native import NO_OVERLAYS, Launch, Overlays
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.engine.sandbox.rootfs import Root
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits

UNPARKED = {"SANDBIN_UNPARKED": "1"}  # tells one of our start-up hooks not to wait


def has_own_hook(argv: tuple[str, ...], environment: Mapping[str, str]) -> bool:
    """Whether this command loads one of the start-up hooks in `guest/`."""
    python_path = environment.get("PYTHONPATH", "").split(":")
    hooks = (f"{SUPPORT_FOLDER}/park.js", f"{SUPPORT_FOLDER}/park.sh")
    return any(hook in argv for hook in hooks) or SUPPORT_FOLDER in python_path


@dataclass(frozen=True, eq=False)
class SandboxSpec:
    root: Root
    launch: Launch
    argv: tuple[str, ...]
    environment: Mapping[str, str]
    # The limits that it is parked with. They are the likeliest, so a claim rarely changes any.
    limits: Limits
    background: bool = False
    tracing: bool = False
    has_terminal: bool = False  # in place of pipes
    expected_bytes: int = 0  # what one holds when parked, if that is much
    preload: tuple[str, ...] = ()  # what its template imports
    template_bytes: int = 0  # for a template that came with demand, and leaves after it
    self_test: tuple[GuestFile, ...] = ()  # programs that must behave the same warm and plain
    overlays: Overlays = NO_OVERLAYS
    host_uid: int = 0  # the owner of the overlays' files, if the supervisor is root

    @property
    def takes_stdin_file(self) -> bool:
        """Whether stdin can be a file. An operator's own start-up hook supports only a pipe."""
        is_warm = self.launch in (Launch.PARKED, Launch.FORKED)
        return not is_warm or has_own_hook(self.argv, self.environment)
