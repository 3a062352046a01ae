"""Finds a language's program on the host, and the folders that a guest needs to run it."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sandbin._errors import SettingError

# Searched before PATH, where a version manager's build may take twice as long to start.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin"
_MAX_LINKS = 40
_PACKAGE_RECORDS = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_LOCATION = re.compile(r"(?m)^(?: *java\.home = )?(/.*)$")


@dataclass(frozen=True)
class Toolchain:
    program: str
    folders: tuple[str, ...]

    def fingerprint(self) -> str:
        """Returns a string that changes when the program is upgraded."""
        try:
            status = os.stat(self.program)
        except OSError:
            return ""  # as in the middle of an upgrade
        return f"{os.path.realpath(self.program)} {status.st_size} {status.st_mtime_ns}"

    def last_changes(self) -> list[int]:
        """Returns the ctimes of the program and of the package databases.

        Unlike `fingerprint`, these also change when libraries or headers are upgraded, or when the
        program is replaced by a copy with the same mtime.
        """
        times = []
        for path in (self.program, *_PACKAGE_RECORDS, *(f"{f}/conda-meta" for f in self.folders)):
            with contextlib.suppress(OSError):
                times.append(os.stat(path).st_ctime_ns)
        return times

    @functools.cached_property
    def bin_folder(self) -> str:
        return os.path.dirname(os.path.realpath(self.program))

    def version(self, arguments: Sequence[str]) -> str | None:
        return _find_version(_ask(self.program, arguments))

    def has_library(self, name: str) -> bool:
        """Whether this C or C++ compiler can link with `-lNAME`. It blocks."""
        return os.path.isabs(_ask(self.program, [f"-print-file-name=lib{name}.so"]))


@dataclass(frozen=True)
class ImageToolchain(Toolchain):
    """A program inside an image. The host never looks at it, and never runs it."""

    image_id: str = ""
    real_path: str = ""
    printed: list[str] = field(default_factory=list, compare=False)  # its version, once it has run

    def fingerprint(self) -> str:
        return f"{self.image_id} {self.program}"

    def last_changes(self) -> list[int]:
        return []

    @functools.cached_property
    def bin_folder(self) -> str:
        return os.path.dirname(self.real_path)

    def version(self, arguments: Sequence[str]) -> str | None:
        return _find_version("".join(self.printed))

    def has_library(self, name: str) -> bool:
        return False


def _find_version(text: str) -> str | None:
    match = re.search(r"\d+\.\d+(\.\d+)?", text)
    return match[0] if match else None


def _ask(program: str, arguments: Sequence[str]) -> str:
    try:
        answer = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(answer.stdout or answer.stderr).strip() if answer.returncode == 0 else ""


def _is_systems_own(program: str) -> bool:
    """Returns whether this is the system's own program, and not a link to snap or rustup.

    For example, /usr/bin/python3 counts when it links to python3.11.
    """
    name, real_name = Path(program).name, Path(os.path.realpath(program)).name
    return os.path.dirname(program) in ("/usr/bin", "/bin") and real_name.startswith(name)


def _resolve_shim(program: str, locate: Sequence[str]) -> str | None:
    """Returns the real program behind a version manager's shim, or None for a broken shim.

    A shim is a script or binary on PATH with the program's name. A binary shim cannot be recognized
    by looking at it, so the program is asked for its real path or installation folder.
    """
    with open(program, "rb") as file:
        is_script = file.read(2) == b"#!"
    if not locate or (_is_systems_own(program) and not is_script):
        return program
    found = _LOCATION.search(_ask(program, locate))
    answer = found[1] if found else ""
    if os.path.isdir(answer):
        answer = os.path.join(answer, "bin", os.path.basename(program))
    if os.path.isfile(answer):
        return answer
    return None if is_script or Path(program).with_name("rustup").exists() else program


def _install_prefix(program: Path) -> Path:
    """Returns the program's installation prefix, which is the folder above `bin`.

    If that holds much else, as a home folder does, returns just the program.
    """
    if program.is_relative_to("/snap"):
        return Path("/snap")  # a snap loads its libraries from others, and all are public
    prefix = program.parent.parent
    shared = (
        program.parent.name != "bin"
        or prefix.name == ".local"
        or Path.home().is_relative_to(prefix)
        or prefix.parent in (Path("/"), Path("/home"))
    )
    return prefix if not shared or (prefix / "pyvenv.cfg").is_file() else program


def _folders(program: Path) -> set[Path]:
    """Returns the prefix of each link on the way to the real file, such as a venv and its base."""
    folders = set()
    for _ in range(_MAX_LINKS):
        folders.add(folder := _install_prefix(program))
        if (venv := folder / "pyvenv.cfg").is_file():
            homes = re.findall(r"(?m)^home\s*=\s*(.*?)\s*$", os.fsdecode(venv.read_bytes()))
            folders.update(_install_prefix(Path(home, "python3")) for home in homes)
        if not program.is_symlink():
            break
        program = Path(os.path.normpath(program.parent / program.readlink()))
    return {folder for folder in folders if folder.exists()}


def find_toolchain(
    candidates: Sequence[str], locate: Sequence[str], binds: Sequence[str]
) -> Toolchain | None:
    search_path = f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}"
    for candidate in candidates:
        found = shutil.which(os.path.expanduser(candidate), path=search_path)
        if not found or not (program := _resolve_shim(os.path.abspath(found), locate)):
            continue
        on_system_path = os.path.dirname(program) in SYSTEM_PATH.split(":")
        if not on_system_path and _install_prefix(Path(program)) == Path(program):
            program = os.path.realpath(
                program
            )  # resolve a lone link, so that the files beside its target are found
        folders = {str(folder) for folder in _folders(Path(program))}
        for bind in binds:
            if not os.path.isabs(bind) or not os.path.exists(bind):
                raise SettingError(f"binds has {bind}; it must be an absolute path that exists")
            folders.add(os.path.normpath(bind))
        return Toolchain(program, tuple(sorted(folders)))
    return None
