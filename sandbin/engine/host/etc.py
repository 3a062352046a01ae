"""Chooses what guests see of the host's /etc: what installed software needs, and no secret.

A file is shown if every user may read it, and it is still exactly as its package shipped it, or is
one of a few kinds of public data that hosts generate. A link is shown if it leads to what is shown.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence

from sandbin.engine.host.packages import generated_digests, packaged_digests
from sandbin.model.files import GuestFile

_PUBLIC_FOLDERS = (
    "/etc/fonts/",
    "/etc/texmf/",
    "/etc/crypto-policies/",
    "/etc/ca-certificates/extracted/",
    "/etc/pki/ca-trust/extracted/",
)
_PUBLIC_FILES = (
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/mime.types",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/java/cacerts",
)
# Hosts often edit these, and their programs fail without them.
_SHOWN_WITHOUT_SECRETS = ("/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf")
_MAY_BE_SECRET = re.compile(
    rb"""
    ^[ \t]*[#;].* | [ \t]\#.*  # a comment
    | ^.*://[^/\s]*@.*  # an address with a user in it
    | ^[ \t]*[\w.-]*(?:pass|pw|pin|secret|token|key(?!identifier|usage))[\w-]*[ \t=:](?:.*\\\n)*.*
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----")
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_MAX_FILE_BYTES = 4 << 20
_MAX_PATH_BYTES = 255


def link(path: str, target: str) -> GuestFile:
    """Returns a symbolic link to put in a guest's root."""
    return GuestFile(path, os.fsencode(target), stat.S_IFLNK)


def _walk(folder: str, left_out: Sequence[str]) -> Iterator[os.DirEntry[str]]:
    """Yields the files and links in the folders that every user may enter."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.path in left_out or len(os.fsencode(entry.path)) > _MAX_PATH_BYTES:
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield entry
        elif entry.stat().st_mode & stat.S_IXOTH:
            yield from _walk(entry.path, left_out)


def _read_public(path: str) -> GuestFile | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            status = os.fstat(file.fileno())
            if not status.st_mode & stat.S_IROTH or status.st_size > _MAX_FILE_BYTES:
                return None
            content = file.read()
    except OSError:
        return None
    mode = status.st_mode & 0o111 | 0o444
    return None if _PRIVATE_KEY.search(content) else GuestFile(path, content, mode)


def _has_digest(file: GuestFile, digest: str) -> bool:
    if not (name := _ALGORITHMS.get(len(digest))):
        return False
    return hashlib.new(name, file.content, usedforsecurity=False).hexdigest() == digest


def _files(paths: Sequence[str]) -> Iterator[GuestFile]:
    packaged, generated = packaged_digests(), generated_digests()
    for path in paths:
        is_data = path in _PUBLIC_FILES or path.startswith(_PUBLIC_FOLDERS)
        is_edited = path in _SHOWN_WITHOUT_SECRETS
        if not (is_data or is_edited or path in packaged or path in generated):
            continue
        if not (file := _read_public(path)):
            continue
        if is_data or _has_digest(file, packaged.get(path, "")):
            yield file
        elif is_edited or _has_digest(file, generated.get(path, "")):
            yield file._replace(content=_MAY_BE_SECRET.sub(b"", file.content))


def _resolve(path: str) -> str:
    """Returns where a link leads, or "". The kernel finds that five times faster than Python."""
    try:
        fd = os.open(path, os.O_PATH)
    except OSError:
        return ""
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def read_etc(bound: Sequence[str], private: Sequence[str]) -> list[GuestFile]:
    """Copies the files and links that guests may see. It blocks.

    Args:
        bound: Host folders that guests see anyway. Links may lead there.
        private: Paths to leave out, whatever they hold.
    """
    entries = list(_walk("/etc", [*bound, *private]))
    files = list(_files([entry.path for entry in entries if entry.is_file(follow_symlinks=False)]))
    shown = set()
    for file in files:
        path = file.name
        while path and path not in shown:
            shown.add(path)
            path = path.rpartition("/")[0]
    inside = tuple(f"{folder}/" for folder in bound)
    for path in (entry.path for entry in entries if entry.is_symlink()):
        target = os.readlink(path)
        if (
            target.startswith(inside)
            or (end := _resolve(path)) in shown
            or f"{end}/".startswith(inside)
        ):
            files.append(link(path, target))
    return files
