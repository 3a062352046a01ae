"""Decides how many processors a guest sees, and builds the copy of /sys that shows them.

Programs start a worker for each processor. On a large host those workers would exceed the process
and memory limits, and gain nothing under the CPU limit, so the extra processors are shown as
offline.
"""

import contextlib
import functools
import os
from pathlib import Path

from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits

_FOLDER = Path("/sys/devices/system/cpu")
_FEWEST = 4
_PIDS_FOR_A_WORKER = 4
_OF_THE_HOST = ("kernel_max", "possible", "present")
_OF_A_PROCESSOR = (
    "topology/core_id",
    "topology/core_siblings",
    "topology/core_siblings_list",
    "topology/physical_package_id",
    "topology/thread_siblings",
    "topology/thread_siblings_list",
)
_OF_A_CACHE = ("coherency_line_size", "level", "shared_cpu_list", "shared_cpu_map", "size", "type")


@functools.cache
def host_processors() -> list[int]:
    """Returns the numbers of the processors that sandbin, and so its guests, may run on."""
    return sorted(os.sched_getaffinity(0))


def count_processors(limits: Limits) -> int:
    """Returns how many processors a guest with these limits sees."""
    wanted = min(-(-limits.cpu_percent // 100), limits.pids // _PIDS_FOR_A_WORKER)
    return min(max(wanted, _FEWEST), len(host_processors()))


def processor_variables(limits: Limits) -> dict[str, str]:
    """Returns the variables that tell a guest's Python how many processors it has.

    From 3.13, Python sizes its pools by the scheduler's affinity mask and not by /sys.
    """
    count = count_processors(limits)
    return {"PYTHON_CPU_COUNT": str(count)} if count < len(host_processors()) else {}


def read_sys(count: int) -> list[GuestFile]:
    """Returns /sys files that show only the host's first `count` processors as online."""
    numbers = host_processors()[:count]
    paths = [_FOLDER / name for name in _OF_THE_HOST]
    for processor in (_FOLDER / f"cpu{number}" for number in numbers):
        paths += [processor / name for name in _OF_A_PROCESSOR]
        paths += [cache / name for cache in processor.glob("cache/index*") for name in _OF_A_CACHE]
    is_range = numbers[-1] - numbers[0] == len(numbers) - 1 > 0
    online = f"{numbers[0]}-{numbers[-1]}" if is_range else ",".join(map(str, numbers))
    files = [GuestFile(str(_FOLDER / "online"), f"{online}\n".encode(), 0o444)]
    for path in paths:
        with contextlib.suppress(OSError):
            files.append(GuestFile(str(path), path.read_bytes(), 0o444))
    return files
