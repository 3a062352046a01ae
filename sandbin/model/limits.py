"""The limits of one run, and the ranges that they may take."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypedDict

from sandbin._errors import BadRequest, SettingError
from sandbin._settings import parse_named, suggest
from sandbin._units import (
    MIB,
    parse_bytes,
    parse_count,
    parse_milliseconds,
    parse_percent,
    quote,
)


class LimitOptions(TypedDict, total=False):
    """The limits of a run or a command. A limit that is left out keeps its default.

    Sizes are bytes, or text such as "256M". Times are milliseconds, or text such as "2s".
    """

    memory_bytes: int | str | None
    """Memory, including temporary files."""
    cpu_percent: int | str | None
    """The share of CPU. 100 is one core."""
    wall_clock_ms: int | str | None
    """Elapsed time, without queueing and compiling."""
    pids: int | str | None
    """Processes and threads."""
    output_bytes: int | str | None
    """Output on stdout and stderr together."""
    max_chunks: int | str | None
    """The number of chunks that streamed output may come in."""
    file_size_bytes: int | str | None
    """The size of any one file that the program writes."""
    tmpfs_bytes: int | str | None
    """The space in /work, /tmp, /var/tmp and /dev/shm together."""
    open_files: int | str | None
    """Open file descriptors."""
    cpu_ms: int | str | None
    """The CPU time of all processes together."""
    stack_bytes: int | str | None
    """The stack size. The part that is used counts as memory."""
    collect_bytes: int | str | None
    """The total size of the files that `collect` returns."""


LimitValues = LimitOptions | Mapping[str, int | str | None]


class Limits(NamedTuple):
    memory_bytes: int = 128 * MIB
    cpu_percent: int = 100
    wall_clock_ms: int = 5000
    pids: int = 64
    output_bytes: int = MIB
    max_chunks: int = 4000
    file_size_bytes: int = 16 * MIB
    tmpfs_bytes: int = 32 * MIB
    open_files: int = 256
    cpu_ms: int | None = None
    stack_bytes: int = 64 * MIB
    collect_bytes: int = 8 * MIB

    def overridden(self, values: Mapping[str, int]) -> "Limits":
        return self._replace(**values) if values else self


class _Range(NamedTuple):
    json_name: str
    parse: Callable[[object], int]
    least: int
    most: int  # the most that the kernel and timers accept, whatever the operator allows


_RANGES = {
    # A sandbox needs most of this much for its own namespaces and init.
    "memory_bytes": _Range("memoryBytes", parse_bytes, 4 * MIB, 1 << 50),
    "cpu_percent": _Range("cpuPercent", parse_percent, 1, 1_000_000),
    "wall_clock_ms": _Range("wallClockMs", parse_milliseconds, 1, 1 << 40),
    "pids": _Range("pids", parse_count, 1, 4_000_000),
    "output_bytes": _Range("outputBytes", parse_bytes, 0, 1 << 40),
    "max_chunks": _Range("maxChunks", parse_count, 1, 1 << 40),
    "file_size_bytes": _Range("fileSizeBytes", parse_bytes, 1, 1 << 50),
    "tmpfs_bytes": _Range("tmpfsBytes", parse_bytes, 1, 1 << 50),
    # The three standard streams, and one for the loader to open libraries with.
    "open_files": _Range("openFiles", parse_count, 4, 1 << 30),
    "cpu_ms": _Range("cpuMs", parse_milliseconds, 1, 1 << 40),
    # The kernel keeps a quarter of it for arguments.
    "stack_bytes": _Range("stackBytes", parse_bytes, MIB, 1 << 40),
    "collect_bytes": _Range("collectBytes", parse_bytes, 0, 1 << 40),
}
BOUNDS = {name: (allowed.least, allowed.most) for name, allowed in _RANGES.items()}
JSON_NAMES = {name: allowed.json_name for name, allowed in _RANGES.items()}
_BY_JSON_NAME = {json_name: name for name, json_name in JSON_NAMES.items()}

SERVER_CEILINGS = {
    "memory_bytes": 512 * MIB,
    "cpu_percent": 200,
    "wall_clock_ms": 60_000,
    "pids": 256,
    "output_bytes": 16 * MIB,
    "max_chunks": 65_536,
    "file_size_bytes": 256 * MIB,
    "tmpfs_bytes": 256 * MIB,
    "open_files": 1024,
    "stack_bytes": 512 * MIB,
    "collect_bytes": 16 * MIB,
}


def read_limit(name: str, value: object, label: str) -> int:
    _, parse, least, most = _RANGES[name]
    number = parse_named(label, value, parse)
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        hint = " bytes (sizes take units: 256M)" if parse is parse_bytes else ""
        raise SettingError(f"{label} is {number}; it must be {bound}{hint}")
    return number


def read_limits(table: object, label: str) -> dict[str, int]:
    """Reads limits as an operator or a library caller writes them: either spelling, any units."""
    if not isinstance(table, Mapping):
        raise SettingError(f"{label} is {quote(table)}; it must be a table of limits")
    values = {}
    for key, value in table.items():
        name = _BY_JSON_NAME.get(key) or str(key).lower().replace("-", "_")
        if name not in _RANGES:
            hint = suggest(name, _RANGES) or f"; the limits are {', '.join(_RANGES)}"
            raise SettingError(f"{label}.{key} is not a limit{hint}")
        if value is not None:
            values[name] = read_limit(name, value, f"{label}.{key}")
    return values


def read_overrides(table: object, label: str = "limits") -> dict[str, int]:
    """Reads the `limits` argument of the library or the client."""
    try:
        return {} if table is None else read_limits(table, label)
    except SettingError as error:
        raise BadRequest(str(error)) from None


def read_json_limits(
    table: object, ceilings: Mapping[str, int], label: str = "limits"
) -> dict[str, int]:
    """Reads a request's `limits`, which hold plain numbers under their JSON names."""
    if not isinstance(table, dict):
        raise BadRequest(f"{label} is {quote(table)}; it must be an object")
    values = {}
    for key, value in table.items():
        if (name := _BY_JSON_NAME.get(key)) is None:
            known = ", ".join(_BY_JSON_NAME)
            raise BadRequest(f"{label} has {quote(key)}, which is not a limit; they are {known}")
        if value is None:
            continue
        least, most = _RANGES[name].least, ceilings.get(name, _RANGES[name].most)
        detail = f"{label}.{key} is {quote(value)}"
        if type(value) is not int and not (type(value) is float and value.is_integer()):
            raise BadRequest(f"{detail}; it must be a whole number from {least} to {most}")
        if value > most:
            raise BadRequest(f"{detail}; this server allows up to {most}")
        if value < least:
            raise BadRequest(f"{detail}; it must be from {least} to {most}")
        values[name] = int(value)
    return values
