"""Why a well-formed request was turned away."""

from typing import Literal

RefusalKind = Literal["queue_full", "key_limit", "rate_limited", "unauthorized", "unavailable"]


class Refusal(Exception):
    def __init__(self, verdict: RefusalKind, message: str, retry_after_ms: int | None = None):
        super().__init__(message)
        self.verdict = verdict
        self.retry_after_ms = retry_after_ms

    def __reduce__(self) -> tuple[object, ...]:
        return Refusal, (self.verdict, str(self), self.retry_after_ms)
