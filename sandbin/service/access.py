"""Who is calling, and how much they may still run."""

import asyncio
import hashlib
import hmac
import logging
import secrets
import time
from typing import Literal, NamedTuple

from sandbin._settings import Settings
from sandbin.service.quota import Quota
from sandbin.service.refusal import Refusal
from sandbin.store.keys import KeyFile

_log = logging.getLogger("sandbin")

TENANT_TOKEN_PREFIX = "sbt_"
_MAX_KEYS = 1_000_000
_WITHOUT_KEY = ". No issued key came in X-Sandbin-Key; one from POST /keys has its own quota"


class Caller(NamedTuple):
    lane: str  # its place in the queue's turns, and what maxPerKey counts
    quota: Quota | None  # None for the operator, who has no limit of either kind
    account: str = ""
    label: str = "operator"  # for the log


class KeyStanding(NamedTuple):
    per_hour: int
    used: int
    resets_in_ms: int


class Secret:
    """Compared by digest, so the time taken tells neither its text nor its length."""

    def __init__(self, text: str) -> None:
        self._digest = _digest(text)

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(_digest(given), self._digest)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _now_ms() -> int:
    return time.monotonic_ns() // 1_000_000


def _check(quota: Quota, account: str, what: str, hint: str = "", count: int = 1) -> None:
    if (wait_ms := quota.retry_after_ms(account, _now_ms(), count)) is not None:
        minutes = -(-wait_ms // 60_000)
        state = "is used up" if count == 1 else f"has no room for {count} more"
        message = (
            f"the quota of {quota.per_hour} {what} an hour {state}; it renews in {minutes} min"
        )
        raise Refusal("rate_limited", message + hint, wait_ms)


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._token = Secret(settings.token) if settings.token else None
        self._file = KeyFile(settings.data_dir / "keys.jsonl")
        self._hashes = self._file.load()
        self._anonymous = Quota(settings.anonymous_per_hour)
        self._keyed = Quota(settings.key_per_hour)
        self._new_keys = Quota(settings.new_keys_per_hour)

    def holds_token(self, text: str) -> bool:
        return self._token is not None and self._token.matches(text)

    def is_operator(self, token: str | None) -> bool:
        if token is None or self._token is None:
            return False
        if not self._token.matches(token):
            if token.startswith(TENANT_TOKEN_PREFIX):  # which counts only under /workspaces
                return False
            raise Refusal("unauthorized", "the bearer token is not this server's")
        return True

    def identify(self, address: str, key: str | None, token: str | None) -> Caller:
        if self.is_operator(token):
            return Caller("operator", None)
        digest = _digest(key) if key else None
        if digest and digest in self._hashes:
            return Caller(digest, self._keyed, digest, f"key-{digest[:8]}")
        if self._settings.require_key:
            raise Refusal("unauthorized", "this server needs an issued key in X-Sandbin-Key")
        return Caller(digest or address, self._anonymous, address, address)

    def check_quota(self, caller: Caller, count: int) -> None:
        if caller.quota:
            hint = _WITHOUT_KEY if caller.quota is self._anonymous else ""
            _check(caller.quota, caller.account, "runs", hint, count)

    def spend(self, caller: Caller) -> None:
        if caller.quota:
            caller.quota.spend(caller.account, _now_ms())

    async def issue_key(self, address: str, *, for_operator: bool) -> str:
        if len(self._hashes) >= _MAX_KEYS:
            raise Refusal("unavailable", "this server has issued all the keys that it can hold")
        if not for_operator:
            _check(self._new_keys, address, "new keys")
            self._new_keys.spend(address, _now_ms())
        key = f"sb_{secrets.token_hex(24)}"
        try:
            await asyncio.to_thread(self._file.add, _digest(key))
        except OSError as error:
            _log.error("a new key could not be stored: %s", error)
            raise Refusal("unavailable", f"the key could not be stored: {error.strerror}") from None
        self._hashes.add(_digest(key))
        return key

    def standing(self, key: str) -> KeyStanding | None:
        if (digest := _digest(key)) not in self._hashes:
            return None
        return KeyStanding(self._keyed.per_hour, *self._keyed.standing(digest, _now_ms()))

    def own_standing(
        self, address: str, key: str | None, token: str | None
    ) -> tuple[Literal["operator", "key", "address"], KeyStanding]:
        if self.is_operator(token):
            return "operator", KeyStanding(0, 0, 0)
        if key and (standing := self.standing(key)):
            return "key", standing
        quota = self._anonymous
        return "address", KeyStanding(quota.per_hour, *quota.standing(address, _now_ms()))
