"""Asks the host's package manager which files in /etc it installed, and with what content."""

import contextlib
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

_DPKG = Path("/var/lib/dpkg")
_UCF_DIGESTS = Path("/var/lib/ucf/hashfile")
_CONFFILES = re.compile(r"\nConffiles:((?:\n .*)+)")
_CONFFILE = re.compile(r"\n (/etc/.+) ([0-9a-f]{32})(?=\n|$)")
# Matches the paths of programs, libraries and their data. A package with none of these holds only a
# site's own settings, which may be secret.
_SOFTWARE = re.compile(r"(?m)^/(?:usr/)?(?:s?bin|lib\w*|share/(?!doc|lintian|licenses)[^/\n]+)/")
_RPM_FORMAT = "[%{=NAME}\\t%{FILEDIGESTS}\\t%{FILENAMES}\\n]"


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _from_dpkg(status: str) -> dict[str, str]:
    digests: dict[str, str] = {}
    for found in _CONFFILES.finditer(status):
        about = status[status.rfind("\n\n", 0, found.start()) + 1 : found.start()]
        fields = dict(re.findall(r"(?m)^(Package|Architecture): (.*)", about))
        name, architecture = fields.get("Package"), fields.get("Architecture")
        lists = (_DPKG / f"info/{name}{end}.list" for end in ("", f":{architecture}"))
        if any(_SOFTWARE.search(_read(path)) for path in lists):
            digests |= dict(_CONFFILE.findall(found[1]))
    return digests


def _from_rpm() -> dict[str, str]:
    listing = b""
    if program := shutil.which("rpm", path="/usr/bin:/bin"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [program, "--query", "--all", "--queryformat", _RPM_FORMAT]
            listing = subprocess.run(command, capture_output=True, timeout=60).stdout
    settings: defaultdict[str, dict[str, str]] = defaultdict(dict)
    software = set()
    for name, digest, path in re.findall(r"(?m)^(.*?)\t(\w*)\t(.*)", os.fsdecode(listing)):
        if path.startswith("/etc/") and digest:
            settings[name][path] = digest
        elif name not in software and _SOFTWARE.match(path):
            software.add(name)
    return {path: digest for name in software for path, digest in settings[name].items()}


def packaged_digests() -> dict[str, str]:
    """Returns the hex digest of each file in /etc that came with a software package."""
    status = _read(_DPKG / "status")
    return _from_dpkg(status) if status else _from_rpm()


def generated_digests() -> dict[str, str]:
    """Returns the digests of files that Debian packages generate at install, such as php.ini."""
    rows = re.findall(r"(?m)^([0-9a-f]{32}) +(/etc/.+)", _read(_UCF_DIGESTS))
    return {path: digest for digest, path in rows}
