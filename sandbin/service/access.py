"""Identifies callers, issues keys and tracks quotas."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import secrets
import time
from typing import Literal, NamedTuple, Protocol

from sandbin._settings import Settings
from sandbin.service.quota import Quota
from sandbin.service.refusal import Refusal
from sandbin.store.keys import KeyFile

_log = logging.getLogger("sandbin")

TENANT_TOKEN_PREFIX = "sbt_"
_KEY_PREFIX = "sb_"
_MAX_KEYS = 1_000_000
_WITHOUT_KEY = ". No issued key came in X-Sandbin-Key; one from POST /keys has its own quota"


class Caller(NamedTuple):
    lane: str  # the caller's lane in the fair queue; maxPerKey applies to each lane
    quota: Quota | None  # None for the operator, who has no limit of either kind
    account: str = ""
    label: str = "operator"  # for the log


class QuotaUsage(NamedTuple):
    per_hour: int
    used: int
    resets_in_ms: int


class HashedSecret:
    """A secret that is compared by digest, so timing reveals neither its text nor its length."""

    def __init__(self, text: str) -> None:
        self._digest = _digest(text)

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(_digest(given), self._digest)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _now_ms() -> int:
    return time.monotonic_ns() // 1_000_000


def used_up(quota: Quota, wait_ms: int, count: int = 1) -> Refusal:
    what = "new keys" if quota.name == "new keys" else "runs"
    state = "is used up" if count == 1 else f"has no room for {count} more"
    message = f"the quota of {quota.per_hour} {what} an hour {state}"
    hint = _WITHOUT_KEY * (quota.name == "anonymous")
    return Refusal(
        "rate_limited", f"{message}; it renews in {-(-wait_ms // 60_000)} min{hint}", wait_ms
    )


def check_quota(quota: Quota, account: str, count: int = 1) -> None:
    if (wait_ms := quota.retry_after_ms(account, _now_ms(), count)) is not None:
        raise used_up(quota, wait_ms, count)


def spend_quota(quota: Quota, account: str) -> None:
    check_quota(quota, account)
    quota.spend(account, _now_ms())


def quota_usage(quota: Quota, account: str) -> tuple[int, int]:
    return quota.usage(account, _now_ms())


def quotas_of(settings: Settings) -> tuple[Quota, Quota, Quota]:
    return (
        Quota(settings.anonymous_per_hour, "anonymous"),
        Quota(settings.key_per_hour, "keyed"),
        Quota(settings.new_keys_per_hour, "new keys"),
    )


class KeyStore(Protocol):
    """Where keys are kept, by their hashes, and where quotas are counted."""

    async def has_key(self, digest: str) -> bool: ...
    async def add_key(self, digest: str) -> None: ...
    async def usage(self, quota: Quota, account: str) -> tuple[int, int]: ...
    async def spend(self, quota: Quota, account: str) -> None: ...


class LocalKeyStore:
    def __init__(self, settings: Settings) -> None:
        self._file = KeyFile(settings.data_dir / "keys.jsonl")
        self._hashes = self._file.load()

    async def has_key(self, digest: str) -> bool:
        if digest not in self._hashes and self._file.has_changed():
            with contextlib.suppress(OSError):  # another server on this folder may have issued it
                self._hashes |= self._file.load()
        return digest in self._hashes

    async def add_key(self, digest: str) -> None:
        if len(self._hashes) >= _MAX_KEYS:
            raise Refusal("unavailable", "this server has issued all the keys that it can hold")
        try:
            await asyncio.to_thread(self._file.add, digest)
        except OSError as error:
            _log.error("a new key could not be stored: %s", error)
            raise Refusal("unavailable", f"the key could not be stored: {error.strerror}") from None
        self._hashes.add(digest)

    async def usage(self, quota: Quota, account: str) -> tuple[int, int]:
        return quota_usage(quota, account)

    async def spend(self, quota: Quota, account: str) -> None:
        spend_quota(quota, account)


class Access:
    def __init__(self, settings: Settings, key_store: KeyStore) -> None:
        self._settings = settings
        self._token = HashedSecret(settings.token) if settings.token else None
        self._key_store = key_store
        self._anonymous, self._keyed, self._new_keys = quotas_of(settings)

    def holds_token(self, text: str) -> bool:
        return self._token is not None and self._token.matches(text)

    def is_operator(self, token: str | None) -> bool:
        if token is None or self._token is None:
            return False
        if not self._token.matches(token):
            if token.startswith(TENANT_TOKEN_PREFIX):  # valid only on the tenants' routes
                return False
            raise Refusal("unauthorized", "the bearer token is not this server's")
        return True

    async def _is_issued(self, key: str) -> bool:
        return key.startswith(_KEY_PREFIX) and await self._key_store.has_key(_digest(key))

    async def identify(self, address: str, key: str | None, token: str | None) -> Caller:
        if self.is_operator(token):
            return Caller("operator", None)
        digest = _digest(key) if key else None
        if key and digest and await self._is_issued(key):
            return Caller(digest, self._keyed, digest, f"key-{digest[:8]}")
        if self._settings.require_key:
            raise Refusal("unauthorized", "this server needs an issued key in X-Sandbin-Key")
        return Caller(digest or address, self._anonymous, address, address)

    async def issue_key(self, address: str, *, for_operator: bool) -> str:
        if not for_operator:
            await self._key_store.spend(self._new_keys, address)
        await self._key_store.add_key(_digest(key := _KEY_PREFIX + secrets.token_hex(24)))
        return key

    async def _usage(self, quota: Quota, account: str) -> QuotaUsage:
        return QuotaUsage(quota.per_hour, *await self._key_store.usage(quota, account))

    async def usage(self, key: str) -> QuotaUsage | None:
        return await self._usage(self._keyed, _digest(key)) if await self._is_issued(key) else None

    async def own_quota_usage(
        self, address: str, key: str | None, token: str | None
    ) -> tuple[Literal["operator", "key", "address"], QuotaUsage]:
        if self.is_operator(token):
            return "operator", QuotaUsage(0, 0, 0)
        if key and (usage := await self.usage(key)):
            return "key", usage
        return "address", await self._usage(self._anonymous, address)
