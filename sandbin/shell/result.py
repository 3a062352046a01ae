"""What the shell answers."""

from typing import NamedTuple


class ShellResult(NamedTuple):
    ok: bool
    exit_code: int
    stdout: str
    stderr: str
