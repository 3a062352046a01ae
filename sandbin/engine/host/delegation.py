"""Gets a cgroup that sandbin may make children in, without moving any process but its own."""

import contextlib
import errno
import os
import shlex
import subprocess
import time
from pathlib import Path

from sandbin._errors import HostError
from sandbin.engine.host.cgroup_mounts import Hierarchy, find_hierarchies

# On v2 a cgroup with processes cannot give controllers to children, so sandbin moves here.
_LEAF = "sandbin-supervisor"
_SCOPE_TIMEOUT_S = 20

_DELEGATE_TO_USERS = """sudo mkdir -p /etc/systemd/system/user@.service.d
printf '[Service]\\nDelegate=cpu memory pids\\n' | \
sudo tee /etc/systemd/system/user@.service.d/delegate.conf
sudo systemctl daemon-reload"""


def _words(file: Path) -> list[str]:
    return file.read_text().split()


def _has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def _fix(hierarchies: list[Hierarchy]) -> str:
    v2 = hierarchies[0]
    if any(os.statvfs(tree.mount_point).f_flag & os.ST_RDONLY for tree in hierarchies):
        return "docker run --privileged --cgroupns=private ...  # cgroups are read-only here"
    if len(hierarchies) == 1 and _has_systemd():
        user = " --user" if os.geteuid() else ""
        return f"systemd-run{user} --scope -p Delegate=yes sandbin serve"
    folders = shlex.join(str(tree.mount_point / "sandbin") for tree in hierarchies)
    lines = [f"sudo mkdir -p {folders}"]
    if v2.controllers:
        enable = " ".join(f"+{controller}" for controller in v2.controllers)
        lines += [f"echo {enable} | sudo tee {v2.mount_point}/cgroup.subtree_control"]
        lines += [f"sudo mkdir -p {v2.mount_point}/sandbin/shell"]
    home = "sandbin/shell" if v2.controllers else "sandbin"
    lines += [
        f"sudo chown -R {os.geteuid()} {folders}",
        f"echo $$ | sudo tee {v2.mount_point}/{home}/cgroup.procs",
        "export SANDBIN_CGROUP=/sandbin",
    ]
    return "\n".join(lines)


def _enable_controllers(v2: Hierarchy, hierarchies: list[Hierarchy]) -> None:
    control = v2.folder / "cgroup.subtree_control"
    if not (wanted := [name for name in v2.controllers if name not in _words(control)]):
        return
    if absent := [name for name in wanted if name not in _words(v2.folder / "cgroup.controllers")]:
        raise HostError(
            f"the cgroup {v2.folder} is not given the controllers {', '.join(absent)}",
            _DELEGATE_TO_USERS if "user@" in str(v2.folder) else _fix(hierarchies),
        )
    is_root = not (v2.folder / "cgroup.type").exists()
    if not is_root and (members := _words(v2.folder / "cgroup.procs")):
        if members != [str(os.getpid())]:
            raise OSError(errno.EBUSY, "other processes are in it")
        (v2.folder / _LEAF).mkdir(exist_ok=True)
        (v2.folder / _LEAF / "cgroup.procs").write_text("0")
    control.write_text(" ".join(f"+{name}" for name in wanted))


def _take(named: str | None) -> list[Hierarchy]:
    hierarchies = find_hierarchies(named)
    if hierarchies[0].folder.name == _LEAF:
        hierarchies[0] = hierarchies[0]._replace(folder=hierarchies[0].folder.parent)
    folder = hierarchies[0].folder
    try:
        for _, folder, _ in hierarchies:
            folder.stat()
            if not os.access(folder, os.W_OK, effective_ids=True):
                raise OSError(errno.EACCES, "this user may not write to it")
        folder = hierarchies[0].folder
        _enable_controllers(hierarchies[0], hierarchies)
    except OSError as error:
        problem = f"sandbin cannot make cgroups in {folder}: {error.strerror}"
        raise HostError(problem, _fix(hierarchies)) from None
    return hierarchies


def _enter_scope() -> bool:
    """Moves this running process into a new scope, like `systemd-run --scope -p Delegate=yes`."""
    unit = f"sandbin-{os.urandom(6).hex()}.scope"
    command = [
        "busctl",
        "--user" if os.geteuid() else "--system",
        "call",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        unit,
        "fail",
        "3",
        "PIDs",
        "au",
        "1",
        str(os.getpid()),
        "Delegate",
        "b",
        "true",
        "CollectMode",
        "s",
        "inactive-or-failed",
        "0",
    ]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=_SCOPE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return False
    deadline = time.monotonic() + _SCOPE_TIMEOUT_S
    while unit not in Path("/proc/self/cgroup").read_text():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def take_cgroups(named: str | None, *, owns_process: bool) -> list[Hierarchy]:
    """Returns hierarchies in which sandbin can create cgroups, using a systemd scope if needed.

    `owns_process` is false when sandbin is a library in another program. That program must not be
    moved out of its systemd service.
    """
    try:
        return _take(named)
    except HostError:
        v2, *v1 = find_hierarchies()
        may_move = owns_process or v2.folder.suffix != ".service"
        if named or v1 or not (may_move and _has_systemd() and _enter_scope()):
            raise
    return _take(None)


def give_back(v2: Hierarchy) -> None:
    """Moves this process out of the leaf cgroup and removes it, unless another sandbin needs it."""
    leaf = v2.folder / _LEAF
    with contextlib.suppress(OSError):
        children = [child for child in v2.folder.iterdir() if child.is_dir()]
        if children == [leaf] and _words(leaf / "cgroup.procs") == [str(os.getpid())]:
            disable = " ".join(f"-{name}" for name in v2.controllers)
            (v2.folder / "cgroup.subtree_control").write_text(disable)
            (v2.folder / "cgroup.procs").write_text("0")
            leaf.rmdir()
