"""What a faster way to compile looks like to the compiler that tries it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from sandbin._native import CommandLine
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits


class CompileJob(NamedTuple):
    """One compile, as it is done the plain way."""

    spec: SandboxSpec
    line: CommandLine
    limits: Limits
    sources: Sequence[str]
    options: Sequence[str]
    files: Sequence[GuestFile]  # the main source is first


class Shortcut(NamedTuple):
    """A faster way to do a job. Unless `is_usual` accepts its outcome, the plain way follows."""

    spec: SandboxSpec
    line: CommandLine
    is_usual: Callable[[Outcome], bool]


class Shortcuts(Protocol):
    """Finds the shortcuts of one toolchain."""

    async def find(self, job: CompileJob) -> Shortcut | None:
        """Returns a shortcut that is ready now and is known to be safe for `job`, or None."""
