"""Gives each sandbox of a root supervisor a host uid that no other live sandbox has."""

import contextlib
import errno
import os
import random
import socket
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from sandbin._errors import HostError
from sandbin._forks import close_on_fork, no_fork

# Above the ranges that distributions, subuid files and systemd's containers hand out.
_UNUSED_UIDS = range(0x7000_0000, 0x7FFE_0000)
_BLOCK = 256
IMAGE_IDS = 65536  # the users and groups that an image may have


def _mapped(file: str) -> list[range]:
    rows = (line.split() for line in Path("/proc/self", file).read_text().splitlines())
    return [range(int(first), int(first) + int(count)) for first, _, count in rows]


def is_root() -> bool:
    """Returns whether this process is root. Root of a one-uid user namespace does not count."""
    return os.geteuid() == 0 and sum(map(len, _mapped("uid_map"))) > 1


def _preferred_then_any(preferred: list[int], blocks: range) -> Iterator[int]:
    yield from preferred
    yield from random.SystemRandom().sample(blocks, min(len(blocks), 256))


def _bind_one(kind: str, numbers: Iterator[int]) -> tuple[int, socket.socket]:
    """Reserves one of the numbers by binding an abstract socket, and returns both.

    Only one process can hold the socket's name, and the kernel frees it when that process dies.
    """
    with no_fork:
        close_on_fork((claim := socket.socket(socket.AF_UNIX)).fileno())
    for number in numbers:
        with contextlib.suppress(OSError):
            claim.bind(f"\0sandbin-{kind}-{number}")
            return number, claim
    claim.close()
    raise OSError(errno.EUSERS, "every id in guest_uids is in use")


class UidAllocator:
    def __init__(self, uids: range | None) -> None:
        self._uids = uids or _UNUSED_UIDS
        self._free: deque[int] = deque()
        self._ranges = range(0)  # the first id of each that a sandbox on an image may take
        self.layer_uid = 0  # the first of the ids that own images' files on disk
        self._claims: list[socket.socket] = []
        for file in ("uid_map", "gid_map"):
            if not any(self._uids[0] in ids and self._uids[-1] in ids for ids in _mapped(file)):
                last = max(ids[-1] for ids in _mapped(file))
                raise HostError(
                    f"the guests' user ids {self._uids[0]}-{self._uids[-1]} do not exist in this "
                    "user namespace",
                    f"export SANDBIN_GUEST_UIDS={max(1, last - 10_000)}-{last - 2}  # if unused",
                )
        first, count = self._uids[0], len(self._uids)
        if count >= 4 * IMAGE_IDS:
            split = -(-(first + count // 4) // IMAGE_IDS) * IMAGE_IDS
            ranges = range(split, first + count - IMAGE_IDS + 1, IMAGE_IDS)
            self._uids, self._ranges, self.layer_uid = range(first, split), ranges[:-1], ranges[-1]

    def check_images(self) -> None:
        """Raises HostError if there are too few ids for images."""
        if not self._ranges:
            raise HostError(
                f"images need at least {5 * IMAGE_IDS} ids in guest_uids",
                "export SANDBIN_GUEST_UIDS=1000000-100000000  # if this user namespace has them",
            )

    def claim_range(self) -> tuple[int, socket.socket]:
        """Reserves ids for an image's users, until the socket is closed. Returns the first."""
        return _bind_one("ranges", _preferred_then_any([], self._ranges))

    def take(self) -> int:
        if not self._free:
            self._claim_block()
        return self._free.popleft()

    def give_back(self, uid: int) -> None:
        self._free.append(uid)

    def claim(self, preferred: int) -> tuple[int, socket.socket]:
        """Reserves a uid for files that outlast a sandbox, using `preferred` if possible.

        Returns the uid and a socket. The uid is reserved until the socket is closed.
        """
        uids, claim = self._bind([preferred // _BLOCK] if preferred in self._uids else [])
        return preferred if preferred in uids else uids[0], claim

    def _claim_block(self) -> None:
        uids, claim = self._bind([])
        self._claims.append(claim)
        self._free.extend(uids)

    def _bind(self, preferred: list[int]) -> tuple[range, socket.socket]:
        """Reserves a block of uids, until the socket is closed."""
        first, end = self._uids[0], self._uids[-1] + 1
        blocks = range(first // _BLOCK, (end - 1) // _BLOCK + 1)
        block, claim = _bind_one("uids", _preferred_then_any(preferred, blocks))
        return range(max(first, block * _BLOCK), min(end, (block + 1) * _BLOCK)), claim

    def close(self) -> None:
        for claim in self._claims:
            claim.close()
