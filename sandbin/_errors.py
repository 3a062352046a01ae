"""The errors that callers see. Each message gives the cause and how to fix it."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any


class SandbinError(Exception):
    """The base of every error that sandbin raises."""


class BadRequest(SandbinError, ValueError):
    """The request is invalid: for example, an unknown language or a limit out of range."""


class KeyReused(BadRequest):
    def __init__(self, *_: object) -> None:
        super().__init__("this Idempotency-Key came with another body before; use a new key")


class SettingError(SandbinError, ValueError):
    """A setting is unknown, or its value is wrong."""


class HostError(SandbinError):
    """This host cannot provide a protection that sandbin needs."""

    def __init__(self, problem: str, fix: str = "sandbin doctor") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        """What the host lacks."""
        self.fix = fix
        """The shell commands that fix or diagnose the problem."""

    def __str__(self) -> str:
        return f"{self.problem}\nTo fix it, run:\n  " + self.fix.replace("\n", "\n  ")


class Refused(SandbinError):
    """The server refused a valid request, and waiting up to `max_wait_s` would not help."""

    def __init__(self, message: str, verdict: str, retry_after_ms: int | None = None) -> None:
        super().__init__(message, verdict, retry_after_ms)
        self.verdict = verdict
        """Why it was refused, such as `queue_full`, `rate_limited` or `unauthorized`."""
        self.retry_after_ms = retry_after_ms
        """How long to wait before trying again, if the server said."""

    def __str__(self) -> str:
        return f"{self.args[0]} ({self.verdict})"


class NotFound(SandbinError, LookupError):
    """There is no such run, key, workspace or file."""


class ServerError(SandbinError):
    """The server could not be reached, went away, or sent an answer that is not sandbin's."""


class Conflict(SandbinError):
    """The current state of a workspace or an agent session does not allow the operation."""

    def __init__(self, message: str, reason: str, lease: Mapping[str, Any] | None = None) -> None:
        super().__init__(message, reason, lease)
        self.reason = reason
        """One of `exists`, `busy`, `quota`, `lease_lost`, `gate` and `failed`."""
        self.lease = lease
        """For a `busy` workspace, the command or session that holds it."""

    def __str__(self) -> str:
        return str(self.args[0])


class StoreError(SandbinError):
    """The database, the blob store or the data folder failed, or holds damaged data."""


class StoreUnreachable(StoreError):
    """The store cannot be reached for now. The same request may work later."""


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as missing:
        fix = f"pip install '.[{extra}]'  # in sandbin's source folder"
        raise HostError(f"{purpose} needs the {extra} extra ({missing})", fix) from None
