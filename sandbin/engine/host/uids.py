"""Gives each sandbox of a root supervisor a host uid that no other live sandbox has."""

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


def _mapped(file: str) -> list[range]:
    rows = (line.split() for line in Path("/proc/self", file).read_text().splitlines())
    return [range(int(first), int(first) + int(count)) for first, _, count in rows]


def is_root() -> bool:
    """Returns whether this process is root. Root of a one-uid user namespace does not count."""
    return os.geteuid() == 0 and sum(map(len, _mapped("uid_map"))) > 1


def _preferred_then_any(preferred: list[int], blocks: range) -> Iterator[int]:
    yield from preferred
    yield from random.SystemRandom().sample(blocks, min(len(blocks), 256))


class UidAllocator:
    def __init__(self, uids: range | None) -> None:
        self._uids = uids or _UNUSED_UIDS
        self._free: deque[int] = deque()
        self._claims: list[socket.socket] = []
        for file in ("uid_map", "gid_map"):
            if not any(self._uids[0] in ids and self._uids[-1] in ids for ids in _mapped(file)):
                last = max(ids[-1] for ids in _mapped(file))
                raise HostError(
                    f"the guests' user ids {self._uids[0]}-{self._uids[-1]} do not exist in this "
                    "user namespace",
                    f"export SANDBIN_GUEST_UIDS={max(1, last - 10_000)}-{last - 2}  # if unused",
                )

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
        """Reserves a block of uids by binding an abstract socket, and returns both.

        Only one process can hold the socket's name, and the kernel frees it when that process dies.
        """
        first, end = self._uids[0], self._uids[-1] + 1
        blocks = range(first // _BLOCK, (end - 1) // _BLOCK + 1)
        with no_fork:
            close_on_fork((claim := socket.socket(socket.AF_UNIX)).fileno())
        for block in _preferred_then_any(preferred, blocks):
            try:
                claim.bind(f"\0sandbin-uids-{block}")
            except OSError:
                continue
            return range(max(first, block * _BLOCK), min(end, (block + 1) * _BLOCK)), claim
        claim.close()
        raise OSError(errno.EUSERS, "every id in guest_uids is in use")

    def close(self) -> None:
        for claim in self._claims:
            claim.close()
