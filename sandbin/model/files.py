"""The files that are put into a sandbox, and the sandbox's writable folders."""

from typing import NamedTuple

SCRATCH_FOLDERS = ("/work", "/tmp", "/var/tmp", "/dev/shm")


class GuestFile(NamedTuple):
    """A file to put into a sandbox. A relative `name` starts at the working folder."""

    name: str
    content: bytes
    mode: int = 0o644
