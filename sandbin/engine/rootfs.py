"""Says what a sandbox's read-only root holds. `csrc/root.c` builds it."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandbin._native import GUEST_LIBRARIES
from sandbin.engine.languages import SUPPORT_FOLDER

Root = tuple[tuple[str, str, str], ...]  # operation, path, source

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What toolchains under /usr reach for. Nothing here says anything about the host's users.
_SYSTEM_CONFIGURATION = ("/etc/alternatives", "/etc/python3*", "/etc/java*")
_COPIED = ("/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/os-release")
# Under /usr, but where images and operators keep their own applications and secrets.
_NOT_TOOLCHAINS = ("/usr/src", "/usr/local/src", "/usr/local/etc")
_TEXTS = {
    "/etc/passwd": (
        "root:x:0:0::/:/bin/false\nsandbox:x:1000:1000::/work:/bin/sh\n"
        "nobody:x:65534:65534::/:/bin/false\n"
    ),
    "/etc/group": "root:x:0:\nsandbox:x:1000:\nnogroup:x:65534:\n",
    "/etc/hostname": "sandbox\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/etc/localtime": "/usr/share/zoneinfo/UTC",
    "/etc/mtab": "/proc/self/mounts",
}
_SCRATCH = ("/work", "/tmp", "/dev/shm")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
GUEST_FILES = [
    Path(__file__).with_name("guest") / name
    for name in ("sitecustomize.py", "park.js", "live.rb", "Live.pm", "Build.java")
]


def _is_inside(path: str, folders: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def binds_under_scratch(root: Root) -> list[str]:
    return [path for kind, path, _ in root if kind == "bind" and _is_inside(path, _SCRATCH)]


def plan_root(
    toolchain: Iterable[str], private: Iterable[Path], extra_binds: Mapping[str, Path]
) -> Root:
    """`private` paths are covered wherever a bind would bring them into sight."""
    entries = [("folder", path, "") for path in _SCRATCH]
    entries += [("device", path, path) for path in _DEVICES]
    entries += [("text", path, text) for path, text in _TEXTS.items()]
    entries += [("link", path, target) for path, target in _LINKS.items()]
    entries += [("copy", path, path) for path in _COPIED if os.path.isfile(path)]
    for file in (*GUEST_LIBRARIES, *GUEST_FILES):
        entries.append(("copy", f"{SUPPORT_FOLDER}/{file.name}", str(file)))

    entries += [("link", path, os.readlink(path)) for path in _SYSTEM if os.path.islink(path)]
    bound = [path for path in _SYSTEM if os.path.isdir(path) and not os.path.islink(path)]
    bound += [path for pattern in _SYSTEM_CONFIGURATION for path in sorted(glob.glob(pattern))]
    hidden = [path for path in _NOT_TOOLCHAINS if os.path.isdir(path) and os.listdir(path)]
    hidden = [path for path in hidden if not any(_is_inside(part, [path]) for part in toolchain)]
    for path in sorted(toolchain):
        if not _is_inside(path, [*bound, *_SYSTEM]):
            bound.append(path)
    entries += [("bind", path, path) for path in bound]
    entries += [("bind", path, str(source)) for path, source in extra_binds.items()]

    for secret in sorted(path.resolve() for path in private if path.exists()):
        for folder in bound:
            if secret.is_relative_to(source := os.path.realpath(folder)):
                seen_at = str(folder / secret.relative_to(source))
                if not _is_inside(seen_at, hidden):
                    hidden.append(seen_at)
    return (*entries, *(("cover", path, "") for path in hidden))
