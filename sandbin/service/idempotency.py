"""Idempotency keys: a request that is sent again changes nothing. No I/O."""

import hashlib
import hmac
import json
from collections import OrderedDict
from typing import NamedTuple

from sandbin._errors import BadRequest, KeyReused
from sandbin.service.access import Caller

LIFETIME_MS = 3_600_000
_MAX_KEY_CHARACTERS = 255
_MAX_KEYS = 200_000


class IdempotencyKey(NamedTuple):
    key: str  # a hash of the key and its caller
    fingerprint: str  # a hash of the body


def read_key(key: str) -> str:
    if not 0 < len(key := key.removeprefix('"').removesuffix('"')) <= _MAX_KEY_CHARACTERS:
        raise BadRequest(f"Idempotency-Key must have from 1 to {_MAX_KEY_CHARACTERS} characters")
    return key


def fingerprint_of(request: object, secret: str | None = None) -> str:
    """Hashes a request's body or fields, to tell a repeat from another request with the same key.

    Fields that may hold secrets need a `secret` that is never stored, such as the idempotency key.
    Otherwise they could be guessed from a stored fingerprint.
    """
    if not isinstance(request, bytes):
        request = json.dumps(request, sort_keys=True, default=dict).encode()
    if secret is None:
        return hashlib.sha256(request).hexdigest()
    return hmac.digest(secret.encode(errors="replace"), request, "sha256").hex()


def read_idempotency_key(key: str | None, caller: Caller, body: bytes) -> IdempotencyKey | None:
    if key is None:
        return None
    scoped = f"{caller.account}\n{caller.lane}\n{read_key(key)}".encode()
    return IdempotencyKey(*(fingerprint_of(data)[:32] for data in (scoped, body)))


class IdempotencyCache:
    def __init__(self) -> None:
        self._known: OrderedDict[str, tuple[float, str, str]] = OrderedDict()  # the oldest first

    def first_run(self, idempotency_key: IdempotencyKey, now_ms: float) -> str | None:
        expires_ms, fingerprint, run_id = self._known.get(idempotency_key.key, (0, "", ""))
        if expires_ms <= now_ms:
            return None
        if fingerprint != idempotency_key.fingerprint:
            raise KeyReused
        return run_id

    def add(self, idempotency_key: IdempotencyKey, run_id: str, now_ms: float) -> None:
        known = self._known
        while known and (len(known) >= _MAX_KEYS or next(iter(known.values()))[0] <= now_ms):
            known.popitem(last=False)
        known[idempotency_key.key] = now_ms + LIFETIME_MS, idempotency_key.fingerprint, run_id
