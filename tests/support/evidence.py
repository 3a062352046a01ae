"""What the host itself shows of sandboxes. Nothing here takes a guest's word."""

import contextlib
import os
import time
from pathlib import Path

from sandbin.engine.host.cgroup_mounts import find_hierarchies


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the state was never reached"
        time.sleep(0.005)
    return value


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def statuses():
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found[int(pid)] = status(pid)
    return {pid: fields for pid, fields in found.items() if not fields["State"].startswith("Z")}


def descendants(ancestor):
    parents = {pid: int(fields["PPid"]) for pid, fields in statuses().items()}
    found = {ancestor}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {ancestor}


def templates_of(pid):
    """Python processes in the spawner's PID namespace and no deeper one."""
    own_depth, family = len(statuses()[pid]["NSpid"].split()), descendants(pid)
    return {
        other
        for other, fields in statuses().items()
        if other in family
        and "python" in fields["Name"]
        and len(fields["NSpid"].split()) == own_depth + 1
    }


def descriptors(pid):
    """What a process has open, by the kernel's names."""
    targets = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(path))
    return targets


def unique_name():
    return f"t{os.urandom(6).hex()}"


def named(name):
    return [pid for pid, fields in statuses().items() if fields["Name"] == name]


def take_name(name):
    """A line of Python or bash that lets the host find the guest's process by `named`."""
    return {
        "python": f"open('/proc/self/comm', 'w').write('{name}')\n",
        "bash": f"echo -n {name} > /proc/self/comm\n",
    }


def engine_cgroups():
    """The parent cgroups of every sandbin that was started from this one."""
    folders = [tree.folder for tree in find_hierarchies(os.environ.get("SANDBIN_CGROUP"))]
    folders = [f.parent if f.name == "sandbin-supervisor" else f for f in folders]
    return {path for folder in folders for path in folder.glob("sandbin-" + "[0-9a-f]" * 12)}
