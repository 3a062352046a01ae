"""Finds the command that fixes a host on which a sandbox could not be set up."""

import os
import re
import sys
from pathlib import Path

from sandbin._errors import HostError
from sandbin._native import SPAWNER_PROGRAM
from sandbin.model.verdict import Failure

_OLDEST_KERNEL = (5, 15)
_NAMESPACES = ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup")


def _sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    except OSError:
        return None


def _apparmor_profile() -> str:
    return f"""sudo tee /etc/apparmor.d/sandbin <<'END'
abi <abi/4.0>,
profile sandbin {os.path.realpath(sys.executable)} flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/sandbin"""


def explain(failure: Failure) -> HostError:
    problem = f"a sandbox cannot be set up here ({failure})"
    if str(failure).startswith("leave the host's root"):
        return HostError(
            f"{problem}: this user namespace would make guests the host's root",
            "sudo sandbin ...  # with no user namespace around it; or as an ordinary user",
        )
    rootless = os.geteuid() != 0
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if release < _OLDEST_KERNEL:
        fix = "sudo apt-get install linux-image-generic && sudo reboot  # or your system's like"
        return HostError(f"{problem}: sandbin needs Linux 5.15 or later", fix)
    for name in (f"user.max_{kind}_namespaces" for kind in _NAMESPACES):
        if _sysctl(name) == "0":
            return HostError(f"{problem}: {name} is 0", f"sudo sysctl -w {name}=32768")
    if rootless and _sysctl("kernel.unprivileged_userns_clone") == "0":
        fix = "sudo sysctl -w kernel.unprivileged_userns_clone=1"
        return HostError(f"{problem}: user namespaces are for root alone", fix)
    if rootless and _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return HostError(f"{problem}: AppArmor restricts user namespaces", _apparmor_profile())
    if not os.access(SPAWNER_PROGRAM, os.X_OK):
        return HostError(
            f"{problem}: the spawner cannot be executed", f"chmod +x {SPAWNER_PROGRAM}"
        )
    if failure.judgement.verdict == "spawn_failed":
        return HostError(problem, "ulimit -n 65536 -u 65536  # if descriptors or processes ran out")
    return HostError(
        f"{problem}: a container or a security module probably forbids it",
        "docker run --privileged --cgroupns=private ...  # or start sandbin outside the container",
    )
