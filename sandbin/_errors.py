"""The errors that callers see. Each message names the cause and the way out."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any


class SandbinError(Exception):
    """The base of every error that sandbin raises."""


class BadRequest(SandbinError, ValueError):
    """A run was asked for that cannot be made: an unknown language, a limit out of range."""


class KeyReused(BadRequest):
    def __init__(self, *_: object) -> None:
        super().__init__("this Idempotency-Key came with another body before; use a new key")


class SettingError(SandbinError, ValueError):
    """A setting is unknown, or its value is wrong."""


class HostError(SandbinError):
    """This host cannot give a protection that sandbin needs."""

    def __init__(self, problem: str, fix: str = "sandbin doctor") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.problem}\nTo fix it, run:\n  " + self.fix.replace("\n", "\n  ")


class Refused(SandbinError):
    """A server turned a well-formed request away, for longer than the client would wait."""

    def __init__(self, message: str, verdict: str, retry_after_ms: int | None = None) -> None:
        super().__init__(message, verdict, retry_after_ms)
        self.verdict = verdict
        self.retry_after_ms = retry_after_ms

    def __str__(self) -> str:
        return f"{self.args[0]} ({self.verdict})"


class NotFound(SandbinError, LookupError):
    """There is no such run, key, workspace or file."""


class ServerError(SandbinError):
    """A server could not be reached, went away, or did not answer as sandbin does."""


class Conflict(SandbinError):
    """The state of a workspace or of an agent session stands in the way.

    `reason` is `exists`, `busy`, `quota`, `lease_lost`, `gate` or `failed`. When a workspace is
    `busy`, `lease` says who has it.
    """

    def __init__(self, message: str, reason: str, lease: Mapping[str, Any] | None = None) -> None:
        super().__init__(message, reason, lease)
        self.reason = reason
        self.lease = lease

    def __str__(self) -> str:
        return str(self.args[0])


class StoreError(SandbinError):
    """The database, the blob store or the data folder failed, or holds damaged data."""


class StoreUnreachable(StoreError):
    """For now: the same request may work later."""


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as missing:
        fix = f"pip install '.[{extra}]'  # in sandbin's source folder"
        raise HostError(f"{purpose} needs the {extra} extra ({missing})", fix) from None
