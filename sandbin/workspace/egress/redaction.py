"""Masks secrets that a service echoes in its response, as some do in errors. No I/O."""

from collections.abc import Iterable

_SHORTEST = 8  # a shorter value is not a secret, and would match all over the response


class SecretRedactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        # For a value such as `Bearer TOKEN`, the last word may be echoed on its own.
        words = {word for secret in secrets for word in (secret, secret.rpartition(" ")[2])}
        self._secrets = sorted((w.encode() for w in words if len(w) >= _SHORTEST), key=len)[::-1]
        self._held = b""

    def feed(self, data: bytes, *, last: bool) -> bytes:
        data = self._held + data
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        cut = (
            len(data) if last else min((_start(data, s) for s in self._secrets), default=len(data))
        )
        self._held = data[cut:]
        return data[:cut]


def _start(data: bytes, secret: bytes) -> int:
    """Return where a suffix of `data` matches the start of `secret`, or len(data) if none does."""
    place = max(0, len(data) - len(secret) + 1)
    while (place := data.find(secret[:1], place)) >= 0:
        if secret.startswith(data[place:]):
            return place
        place += 1
    return len(data)
