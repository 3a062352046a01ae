"""Builds the native helper. Off Linux the package installs without it."""

import contextlib
import sys
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import LinkError

C_FLAGS = [
    "-std=gnu11",
    "-D_GNU_SOURCE=1",
    "-O2",
    "-g0",
    "-Wall",
    "-Wextra",
    "-fstack-protector-strong",
    "-fvisibility=hidden",
    "-Icsrc/include",
]
# Binding at load spares every fork the work of binding, and a write to a shared page.
LINK_FLAGS = ["-Wl,-z,now", "-Wl,-z,relro"]
STATIC_FLAGS = ["-static-pie", "-s", "-Wl,--gc-sections"]


def sources(*patterns: str) -> list[str]:
    """The C files that match these patterns below `csrc`."""
    return sorted(str(path) for pattern in patterns for path in Path("csrc").glob(pattern))


INIT = [path for path in sources("common/*.c", "init/*.c") if not path.endswith("/program.c")]
# A Python template spawns sandboxes too, so it shares these with the spawner program.
SPAWNING = INIT + sources("spawner/cgroup.c", "spawner/requests.c")

# These run outside this interpreter, so they carry no interpreter's tag in their names.
PROGRAMS = {
    "spawner": SPAWNING + sources("spawner/main.c", "spawner/root.c"),
    "init": INIT + sources("init/program.c"),
    "python_guest.so": SPAWNING + sources("guest/python_*.c"),
    "live_output.so": sources("guest/live_output.c"),
}
FILE_NAMES = {Path(name).stem: name for name in PROGRAMS}


class BuildPrograms(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        *package, name = fullname.split(".")
        if name in FILE_NAMES:
            return str(Path(*package, FILE_NAMES[name]))
        return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def build_extension(self, ext: Extension) -> None:
        name = FILE_NAMES.get(ext.name.rpartition(".")[2])
        if name is None:
            super().build_extension(ext)
            return
        objects = self.compiler.compile(
            ext.sources, output_dir=f"{self.build_temp}/{name}", extra_postargs=C_FLAGS
        )
        path = self.get_ext_fullpath(ext.name)
        # Init is executed for every Python run, and starts sooner if it loads no library.
        if name == "init":
            with contextlib.suppress(LinkError):  # not every host has a static libc
                self.compiler.link_executable(objects, path, extra_postargs=STATIC_FLAGS)
                return
        kind = "-shared" if name.endswith(".so") else "-pie"
        self.compiler.link_executable(objects, path, extra_postargs=[kind, *LINK_FLAGS])


native: dict[str, Any] = {
    "cffi_modules": ["sandbin/_native/build.py:builder"],
    "ext_modules": [
        Extension(f"sandbin._native.{Path(name).stem}", parts) for name, parts in PROGRAMS.items()
    ],
    "cmdclass": {"build_ext": BuildPrograms},
}
setup(**(native if sys.platform == "linux" else {}))
