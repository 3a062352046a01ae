"""Files as they are given to a sandbox, and the folders there that can be written."""

from typing import NamedTuple

SCRATCH_FOLDERS = ("/work", "/tmp", "/var/tmp", "/dev/shm")


class GuestFile(NamedTuple):
    """A relative `name` is below the working folder."""

    name: str
    content: bytes
    mode: int = 0o644
