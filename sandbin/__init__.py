"""Runs untrusted code on Linux, starts it in about a millisecond, and streams it live.

>>> import sandbin
>>> sandbin.run("python", "print(1 + 1)").stdout
'2\\n'
"""

from sandbin._errors import BadRequest, HostError, SandbinError, SettingError
from sandbin._library import Runner, RunStream, run, stream
from sandbin._version import VERSION as __version__
from sandbin.engine.events import (
    Chunk,
    Compilation,
    Event,
    Finished,
    Queued,
    Result,
    Started,
    Stats,
)

__all__ = [
    "BadRequest",
    "Chunk",
    "Compilation",
    "Event",
    "Finished",
    "HostError",
    "Queued",
    "Result",
    "RunStream",
    "Runner",
    "SandbinError",
    "SettingError",
    "Started",
    "Stats",
    "__version__",
    "run",
    "stream",
]
