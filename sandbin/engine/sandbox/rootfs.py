"""Says what a sandbox's read-only root holds. `csrc/spawner/root.c` builds it."""

import copy
import functools
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbin._native import GUEST_LIBRARIES
from sandbin._paths import identify
from sandbin.engine.host.etc import link, read_etc
from sandbin.engine.host.processors import read_sys
from sandbin.engine.languages.catalog import PLOTS_FOLDER, SUPPORT_FOLDER
from sandbin.model.files import SCRATCH_FOLDERS, GuestFile

Mount = tuple[str, str, str]  # operation, path, source
# These two are in `csrc/include/common.h` too.
LAYERS_FOLDER = "/layers"
IMAGE_FOLDER = "/image"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Configuration that toolchains under /usr need. It reveals nothing about the host's users.
_SYSTEM_CONFIGURATION = ("/etc/alternatives", "/etc/python3*", "/etc/java*")
# Software and its indexes that distributions keep outside /usr.
_SYSTEM_DATA = (
    "/var/cache/fontconfig",
    "/var/lib/aspell",
    "/var/lib/ca-certificates",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/ghostscript",
    "/var/lib/texmf",
)
# Under /usr, but where images and operators keep their own applications and secrets.
_NOT_TOOLCHAINS = ("/usr/src", "/usr/local/src", "/usr/local/etc")
TEXTS = {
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
    "/dev/ptmx": "pts/ptmx",
    "/etc/localtime": "/usr/share/zoneinfo/UTC",
    "/etc/mtab": "/proc/self/mounts",
}
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
GUEST_FILES = [
    Path(__file__).parents[1] / "languages" / "guest" / name
    for name in ("sitecustomize.py", "probe.py", "park.js", "live.rb", "Live.pm", "Build.java")
]
_PLOTS_BACKEND = GUEST_FILES[0].with_name("sandbin_plots.py")


def _is_inside(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


@dataclass(frozen=True, eq=False)
class Root:
    """The contents of a root file system. Each root has its own spawner.

    `Roots` returns the same object for the same contents.
    """

    mounts: tuple[Mount, ...]
    files: tuple[GuestFile, ...]  # by absolute paths; of two with one path, the later counts

    def all_files(self) -> list[GuestFile]:
        """Returns the files, except those whose path is taken by a mount or a folder."""
        files = {file.name: file for file in self.files}
        taken = [path for kind, path, _ in self.mounts if kind != "folder"]
        folders = {path.rpartition("/")[0] or "/" for path in (*taken, *files)}
        folders |= {str(above) for folder in folders for above in Path(folder).parents}
        covered = tuple(f"{path}/" for path in taken)
        return [
            file
            for path, file in files.items()
            if path not in folders and not f"{path}/".startswith(covered)
        ]

    def identify_binds(self) -> list[object]:
        """Returns a value that changes if a bound folder of ours is deleted or recreated."""
        return [identify(source) for source in self._own_folders]

    @functools.cached_property
    def _own_folders(self) -> list[str]:
        binds = (mount for mount in self.mounts if mount[0] in ("bind", "writable"))
        return [source for _, path, source in binds if source != path]

    @functools.cached_property
    def binds_under_scratch(self) -> list[str]:
        """The binds that a sandbox's writable folders would cover."""
        binds = (path for kind, path, _ in self.mounts if kind == "bind")
        return [path for path in binds if _is_inside(path, SCRATCH_FOLDERS)]


class Roots:
    """Plans an engine's roots. The host's /etc is read once, when this is made, which blocks."""

    def __init__(self, private: Iterable[Path]) -> None:
        """The `private` paths are hidden wherever a bind mount would expose them."""
        self._private = list(private)
        system = [path for path in _SYSTEM if os.path.exists(path)]
        links = {path: os.readlink(path) for path in system if os.path.islink(path)}
        self._bound = [path for path in system if path not in links]
        self._bound += [path for kind in _SYSTEM_CONFIGURATION for path in sorted(glob.glob(kind))]
        self._bound += [
            path for path in _SYSTEM_DATA if os.path.isdir(path) and os.access(path, os.X_OK)
        ]
        self._files = (
            *read_etc([*self._bound, *links], [str(path.resolve()) for path in self._private]),
            *(GuestFile(path, text.encode(), 0o444) for path, text in TEXTS.items()),
            *(link(path, target) for path, target in (_LINKS | links).items()),
        )
        self._sys = functools.cache(read_sys)
        self._planned: dict[object, Root] = {}
        self._hidden: Sequence[str] = _NOT_TOOLCHAINS
        self._last: Sequence[Mount] = ()

    @property
    def planned(self) -> list[Root]:
        return list(self._planned.values())

    def adding(self, *mounts: Mount) -> "Roots":
        """Returns a planner of roots that end with these mounts."""
        roots = copy.copy(self)
        roots._planned, roots._last = {}, mounts
        return roots

    def for_images(self, layers: Path, *mounts: Mount) -> "Roots":
        """Returns a planner of roots with the folder of layers, and none of the host's software.

        When an image replaces such a root, only /dev, /proc, /sys and /.sandbin are taken along.
        """
        roots = self.adding(("bind", LAYERS_FOLDER, str(layers)), *mounts)
        roots._bound, roots._hidden = [], ()
        roots._files = tuple(link(*pair) for pair in _LINKS.items())
        return roots

    def plan(
        self,
        toolchain: Sequence[str],
        processors: int,
        *,
        files: Sequence[GuestFile] = (),
        binds: Mapping[str, Path] = {},
    ) -> Root:
        """A root with the system's software, the `toolchain` folders, and more files and binds."""
        mounts = self._mounts(toolchain, binds)
        if (key := (mounts, processors, *files)) not in self._planned:
            self._planned[key] = Root(mounts, (*self._files, *self._sys(processors), *files))
        return self._planned[key]

    def _mounts(self, toolchain: Sequence[str], binds: Mapping[str, Path]) -> tuple[Mount, ...]:
        entries = [("folder", path, "") for path in (*SCRATCH_FOLDERS, "/dev/pts")]
        entries += [("device", path, path) for path in _DEVICES]
        for file in (*GUEST_LIBRARIES, *GUEST_FILES):
            entries.append(("copy", f"{SUPPORT_FOLDER}/{file.name}", str(file)))
        entries.append(("copy", f"{PLOTS_FOLDER}/{_PLOTS_BACKEND.name}", str(_PLOTS_BACKEND)))

        bound = list(self._bound)
        hidden = [path for path in self._hidden if os.path.isdir(path) and os.listdir(path)]
        hidden = [path for path in hidden if not any(_is_inside(p, [path]) for p in toolchain)]
        for path in sorted(toolchain):
            if not _is_inside(path, [*bound, *_SYSTEM]):
                bound.append(path)
        entries += [("bind", path, path) for path in bound]
        entries += [("bind", path, str(source)) for path, source in binds.items()]

        for secret in sorted(path.resolve() for path in self._private if path.exists()):
            for folder, outside in [
                (path, source) for kind, path, source in entries if kind == "bind"
            ]:
                if secret.is_relative_to(source := os.path.realpath(outside)):
                    seen_at = str(folder / secret.relative_to(source))
                    if not _is_inside(seen_at, hidden):
                        hidden.append(seen_at)
        return (*entries, *(("cover", path, "") for path in hidden), *self._last)
