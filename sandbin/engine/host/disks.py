"""Makes scratch disks: sparse ext4 files on loop devices, whose size bounds what a guest writes."""

import asyncio
import functools
import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from sandbin._native import mount_disk
from sandbin._units import GIB, MIB

_log = logging.getLogger("sandbin")

_MOST_BYTES = 1024 * GIB
_SPARE_S = 60
_MAX_CLOSING = 2
_BLOCK_BYTES = 4096
# A disk never outlives its sandbox, so it needs no journal and no copies of its superblock.
_FORMAT = (
    *("-q", "-F", "-m", "0", "-b", "4096", "-i", "4096", "-I", "256"),
    *("-O", "^has_journal,^resize_inode,sparse_super2"),
    *("-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0"),
)


def _find_mkfs() -> str | None:
    return shutil.which("mkfs.ext4", path="/usr/sbin:/sbin:/usr/bin:/bin")


def why_no_disks(*, is_root: bool) -> str | None:
    """Says what this host lacks for scratch disks, and how to get it; or returns None."""
    if not is_root:
        return "only root may mount a disk; run sandbin as root"
    if not os.access("/dev/loop-control", os.W_OK):
        return "there are no loop devices; run `modprobe loop`, or give the container /dev"
    return None if _find_mkfs() else "mkfs.ext4 is missing; install e2fsprogs"


@functools.lru_cache(maxsize=8)
def _empty_file_system(folder: Path, size: int) -> dict[int, bytes]:
    """Returns the blocks of a new file system that are not all zeros, by their offsets."""
    blocks = {}
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        fd, offset = file.fileno(), 0
        command = [_find_mkfs() or "mkfs.ext4", *_FORMAT, f"/proc/self/fd/{fd}"]
        made = subprocess.run(command, pass_fds=[fd], stdin=subprocess.DEVNULL, capture_output=True)
        if made.returncode:
            raise OSError(os.fsdecode(made.stderr).strip())
        os.pwrite(fd, b".", size)  # so that the search for data always finds some
        while (offset := os.lseek(fd, offset, os.SEEK_DATA)) < size:
            if (block := os.pread(fd, _BLOCK_BYTES, offset)).strip(b"\0"):
                blocks[offset] = block
            offset += _BLOCK_BYTES
    return blocks


def _size_for(room_bytes: int) -> int:
    return (min(room_bytes, _MOST_BYTES) * 16 // 15 // MIB + 16) * MIB  # inodes take a 16th


def _make(folder: Path, size: int) -> int:
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        for offset, block in _empty_file_system(folder, size).items():
            os.pwrite(file.fileno(), block, offset)
        return mount_disk(file.fileno())


def _close_when_made(making: asyncio.Future[int]) -> None:
    if not making.cancelled() and not making.exception():
        os.close(making.result())


class Disks:
    """Hands out new disks, and keeps the next one ready while they are in demand."""

    def __init__(self, folder: Path, *, is_root: bool) -> None:
        self._folder = folder
        self._works = not why_no_disks(is_root=is_root)
        self._has_warned = False
        self._closing: set[asyncio.Future[None]] = set()
        self._spare: tuple[int, asyncio.Future[int], asyncio.TimerHandle] | None = None

    def _start(self, size: int) -> asyncio.Future[int]:
        return asyncio.get_running_loop().run_in_executor(None, _make, self._folder, size)

    async def take(self, room_bytes: int) -> int | None:
        """Returns a mount with this much room, for `give_back`; or None."""
        if not self._works:
            return None
        size = _size_for(room_bytes)
        if self._spare and self._spare[0] == size:
            (_, making, timer), self._spare = self._spare, None
            timer.cancel()
        else:
            making = self._start(size)
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            making.add_done_callback(_close_when_made)
            raise
        except OSError as error:
            if not self._has_warned:
                _log.warning("commands write to memory, since no disk could be made: %s", error)
            self._has_warned = True
            return None

    def prepare(self, room_bytes: int) -> None:
        """Starts to make the next disk."""
        size = _size_for(room_bytes)
        if self._works and not (self._spare and self._spare[0] == size):
            self._drop_spare()
            timer = asyncio.get_running_loop().call_later(_SPARE_S, self._drop_spare)
            self._spare = size, self._start(size), timer

    async def give_back(self, disk: int) -> None:
        """Unmounts a disk in the background. It waits only if many others are still going."""
        try:
            closing = asyncio.get_running_loop().run_in_executor(None, os.close, disk)
        except RuntimeError:  # the host allows no more threads
            os.close(disk)
            return
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        if len(self._closing) > _MAX_CLOSING or not self._works:
            await asyncio.wait([closing])

    def _drop_spare(self) -> None:
        if self._spare:
            (_, making, timer), self._spare = self._spare, None
            timer.cancel()
            making.add_done_callback(_close_when_made)

    async def close(self) -> None:
        self._works = False
        if self._spare:
            making = self._spare[1]
            self._drop_spare()
            await asyncio.wait([making])
        if self._closing:
            await asyncio.wait(self._closing)
