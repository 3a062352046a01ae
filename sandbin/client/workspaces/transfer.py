"""Packs local folders into tar archives, and unpacks them."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterator
from typing import IO

from sandbin._errors import BadRequest, ServerError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


@contextlib.contextmanager
def local_errors(doing: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = error.filename if doing == "read" and error.filename else path
        raise BadRequest(f"cannot {doing} {where}: {error.strerror}") from None


def pack(folder: str, archive: IO[bytes]) -> None:
    """Write a folder as tar. Links stay links. Sockets, FIFOs and devices are left out."""
    with tarfile.open(fileobj=archive, mode="w", encoding="utf-8") as tar:
        for name in sorted(os.listdir(folder)):
            tar.add(os.path.join(folder, name), name, filter=lambda m: None if m.isdev() else m)
    archive.seek(0)


@contextlib.contextmanager
def _entered(top: int, names: list[str]) -> Iterator[int]:
    """Open a subfolder, creating it if needed.

    Links are replaced, never followed: an earlier download may have left one that a guest chose.
    """
    here = os.dup(top)
    try:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISLNK(os.lstat(name, dir_fd=here).st_mode):
                    os.unlink(name, dir_fd=here)
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=here)
            here, outer = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=here), here
            os.close(outer)
        yield here
    finally:
        os.close(here)


def _place(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: int, name: str) -> None:
    """Write one file or link by renaming, so that an existing one is replaced and not followed."""
    draft = f".sandbin-{secrets.token_hex(8)}"
    try:
        if member.issym():
            os.symlink(member.linkname, draft, dir_fd=folder)
        elif content := member.isreg() and tar.extractfile(member):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                shutil.copyfileobj(content, file)
                os.fchmod(file.fileno(), member.mode & 0o777)
        os.utime(draft, (member.mtime, member.mtime), dir_fd=folder, follow_symlinks=False)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def unpack(archive: IO[bytes], folder: str, only_name: str | None = None) -> None:
    """Extract an archive over a folder's contents. `only_name` renames an archive's one file."""
    archive.seek(0)
    os.makedirs(folder, exist_ok=True)
    modes: list[tuple[list[str], int]] = []
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, top := os.open(folder, _FOLDER))
        try:
            tar = stack.enter_context(tarfile.open(fileobj=archive, mode="r:", encoding="utf-8"))
            for member in tar:
                if {"", ".", ".."} & set(names := (only_name or member.name).split("/")):
                    raise tarfile.TarError(os.strerror(errno.EINVAL))
                with local_errors("write", os.path.join(folder, *names)):
                    if member.isdir():
                        modes.append((names, member.mode & 0o1777))
                    with _entered(top, names if member.isdir() else names[:-1]) as inner:
                        if member.isdir():
                            os.fchmod(inner, 0o700)  # writable for now; its mode is set last
                        else:
                            _place(tar, member, inner, names[-1])
        except tarfile.TarError as error:
            raise ServerError(f"the download is not an archive of a folder: {error}") from None
        for names, mode in sorted(modes, reverse=True):
            with _entered(top, names) as inner:
                os.fchmod(inner, mode)
