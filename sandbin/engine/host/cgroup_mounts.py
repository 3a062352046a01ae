"""Finds this process's cgroups in the file system, on cgroup v2 and hybrid hosts."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sandbin._errors import HostError

CONTROLLERS = ("memory", "pids", "cpu")


class Hierarchy(NamedTuple):
    mount_point: Path
    folder: Path  # the cgroup under which sandbin creates its own
    controllers: tuple[str, ...]  # the controllers that sandbin uses in this hierarchy


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _locate(controller: str, path: str, mountinfo: str) -> tuple[Path, Path] | None:
    """Returns a cgroup's mount point and folder. An empty `controller` means the v2 tree."""
    for line in reversed(mountinfo.splitlines()):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split()
        if kind != ("cgroup" if controller else "cgroup2"):
            continue
        root, mount_point = (_unescape(field) for field in mount.split()[3:5])
        cgroup = PurePosixPath("/", path)
        if (not controller or controller in options.split(",")) and cgroup.is_relative_to(root):
            return Path(mount_point), Path(mount_point, cgroup.relative_to(root))
    return None


def parse_hierarchies(mountinfo: str, memberships: str, named: str | None) -> list[Hierarchy]:
    """Returns the v2 hierarchy, then the v1 hierarchy of each controller that is on v1."""
    paths: dict[str, str] = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), named or path)

    found: dict[tuple[Path, Path], list[str]] = {}
    for controller in ("", *CONTROLLERS):
        key = controller if controller in paths else ""
        place = _locate(key, paths[key], mountinfo) if key in paths else None
        if place is None:
            raise HostError(
                f"the {key + ' cgroup' if key else 'cgroup v2'} file system is not mounted",
                f"sudo mount -t cgroup -o {key} none /sys/fs/cgroup/{key}"
                if key
                else "sudo mkdir -p /run/cgroup2 && sudo mount -t cgroup2 none /run/cgroup2",
            )
        found.setdefault(place, []).extend([controller] if controller else [])
    return [Hierarchy(*place, tuple(controllers)) for place, controllers in found.items()]


def find_hierarchies(named: str | None = None) -> list[Hierarchy]:
    try:
        memberships = Path("/proc/self/cgroup").read_text()
    except FileNotFoundError:
        memberships = ""
    mountinfo = Path("/proc/self/mountinfo").read_text(errors="surrogateescape")
    return parse_hierarchies(mountinfo, memberships, named)
