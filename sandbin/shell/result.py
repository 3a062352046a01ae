"""The result of a shell call."""

from typing import NamedTuple


class ShellResult(NamedTuple):
    """The output and exit code of one call to the shell."""

    ok: bool
    """Whether the exit code is 0."""
    exit_code: int
    """The exit code, as GNU's tools would give it. 124 means that time ran out."""
    stdout: str
    """The output. Past 64 KiB it is cut, and a last line says how to get the rest."""
    stderr: str
    """Errors and notes. A refusal says what to type instead."""
