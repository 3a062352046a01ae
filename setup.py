"""Builds the native helper. Off Linux the package installs without it."""

import contextlib
import platform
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
# For the init program, without the C library. These undo what would call more of that library.
BARE_C_FLAGS = [
    "-DONLY_FORKED=1",
    "-U_FORTIFY_SOURCE",
    "-U_FILE_OFFSET_BITS",
    "-ffreestanding",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-exceptions",
    "-fno-lto",
    "-mstack-protector-guard=global",
]
BARE_LINK_FLAGS = ["-nostdlib", "-static", "-s", "-Wl,--gc-sections"]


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
        path, folder = self.get_ext_fullpath(ext.name), f"{self.build_temp}/{name}"
        if name == "init" and platform.machine() == "x86_64":
            with contextlib.suppress(LinkError):  # the host's flags may call for the real library
                parts, flags = [*ext.sources, *sources("bare/*.c")], C_FLAGS + BARE_C_FLAGS
                objects = self.compiler.compile(parts, f"{folder}-bare", extra_postargs=flags)
                self.compiler.link_executable(objects, path, extra_postargs=BARE_LINK_FLAGS)
                return
        flags, linking = C_FLAGS, ["-shared" if name.endswith(".so") else "-pie", *LINK_FLAGS]
        if name == "live_output.so":
            flags, linking = [*flags, "-fno-stack-protector"], [*linking, "-nostdlib"]
        objects = self.compiler.compile(ext.sources, folder, extra_postargs=flags)
        self.compiler.link_executable(objects, path, extra_postargs=linking)


native: dict[str, Any] = {
    "cffi_modules": ["sandbin/_native/build.py:builder"],
    "ext_modules": [
        Extension(f"sandbin._native.{Path(name).stem}", parts) for name, parts in PROGRAMS.items()
    ],
    "cmdclass": {"build_ext": BuildPrograms},
}
setup(**(native if sys.platform == "linux" else {}))
