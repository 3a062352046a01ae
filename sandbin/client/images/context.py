"""Prepares what a build needs on the caller's side: its Dockerfile, and its folder as tar."""

import json
import os
import posixpath
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from sandbin._errors import BadRequest
from sandbin._wildcards import Wildcard
from sandbin.model.images import read_image_name
from sandbin.model.values import read_words

_APT = """apt-get update && apt-get install -y --no-install-recommends "$@" &&
rm -rf /var/lib/apt/lists/*"""


def write_dockerfile(base: str, apt: Sequence[str], pip: Sequence[str], npm: Sequence[str]) -> str:
    """Returns a Dockerfile that installs packages. No name passes through a shell."""
    commands = {
        "apt": (apt, ["env", "DEBIAN_FRONTEND=noninteractive", "sh", "-c", _APT, "sh"]),
        "pip": (
            pip,
            [
                "env",
                "PIP_BREAK_SYSTEM_PACKAGES=1",
                "python3",
                "-m",
                "pip",
                "install",
                "--no-cache-dir",
            ],
        ),
        "npm": (npm, ["npm", "install", "--global", "--cache", "/dev/shm/npm"]),
    }
    lines = [f"FROM {read_image_name('base', base)}"]
    for label, (names, command) in commands.items():
        if words := read_words(label, names if isinstance(names, str) else [*names]):
            lines.append(f"RUN --user=0 {json.dumps([*command, *words])}")
    return "\n".join(lines)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise BadRequest(f"{path} is not UTF-8") from None


class _Ignored:
    """A .dockerignore file. The last rule that matches a path, or a folder above it, wins."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]
        patterns = (
            posixpath.normpath(line.removeprefix("!").strip()).lstrip("/") for line in lines
        )
        # As in Docker, `**.log` means `**/*.log`.
        patterns = (re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", pattern) for pattern in patterns)
        self._rules = [
            (Wildcard(it), line[0] != "!") for it, line in zip(patterns, lines, strict=True)
        ]
        self.has_exceptions = not all(ignores for _, ignores in self._rules)

    def __contains__(self, names: Sequence[str]) -> bool:
        matching = (ignores for rule, ignores in reversed(self._rules) if any(rule.lengths(names)))
        return next(matching, False)


def pack_context(folder: Path, dockerfile: Path, archive: IO[bytes]) -> None:
    """Writes a folder as tar, without what its .dockerignore names. It blocks."""
    files = (dockerfile.with_name(f"{dockerfile.name}.dockerignore"), folder / ".dockerignore")
    ignored = _Ignored(next((read_text(file) for file in files if file.exists()), ""))

    def add(tar: tarfile.TarFile, above: list[str]) -> None:
        for entry in sorted(os.scandir(folder.joinpath(*above)), key=lambda entry: entry.name):
            is_kept = (names := [*above, entry.name]) not in ignored
            if is_kept:
                tar.add(entry.path, "/".join(names), recursive=False)
            if entry.is_dir(follow_symlinks=False) and (is_kept or ignored.has_exceptions):
                add(tar, names)

    with tarfile.open(fileobj=archive, mode="w", encoding="utf-8") as tar:
        add(tar, [])
    archive.seek(0)
