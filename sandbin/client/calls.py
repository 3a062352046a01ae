"""Calls a server's routes. Retries temporary refusals, and raises typed errors for the rest."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import TypeVar

from sandbin._errors import (
    BadRequest,
    Conflict,
    NotFound,
    Refused,
    SandbinError,
    ServerError,
    StoreError,
)
from sandbin.client.remote import Remote
from sandbin.client.transport import CONNECT_S, HttpResponse, Sink, Transport
from sandbin.model.wire import Json

T = TypeVar("T")
_PASSING = ("queue_full", "key_limit", "rate_limited", "unavailable")


def pauses() -> Iterator[float]:
    """Yield the seconds to wait between retries: exponential backoff with jitter."""
    longest = 0.02
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(longest * 2, 1)


def encode_body(body: Json) -> bytes:
    """Encode a request. A lone surrogate is sent as a JSON escape, so the server can report it."""
    try:
        return json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRequest(f"the request cannot be sent as JSON: {error}") from None


def _retry_after_ms(answer: HttpResponse, fields: Json) -> int | None:
    if isinstance(exact := fields.get("retryAfterMs"), int):
        return exact
    header = answer.headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0, int(header) * 1000)
    with contextlib.suppress(ValueError):
        return max(0, int((parsedate_to_datetime(header).timestamp() - time.time()) * 1000))
    return None


def _error(url: str, answer: HttpResponse, fields: Json) -> SandbinError:
    """Choose the exception for a failed answer. `fields` is empty if a proxy sent the answer."""
    status, message = answer.status, fields.get("message")
    detail = str(message or f"{url} answered {status}")
    retry_after_ms = _retry_after_ms(answer, fields)
    if status == 413 or (status in (400, 422) and message):
        return BadRequest(detail if message else f"{detail}: the request is too large for it")
    if status == 404 and message:
        return NotFound(detail)
    if status == 409 and "reason" in fields:
        return Conflict(detail, fields["reason"], fields.get("lease"))
    if status == 500 and fields.get("reason") == "store":
        return StoreError(detail)
    verdicts = {401: "unauthorized", 403: "forbidden", 429: "rate_limited", 503: "unavailable"}
    if status in verdicts:
        return Refused(detail, fields.get("verdict") or verdicts[status], retry_after_ms)
    return ServerError(f"{detail} ({status})" if message else f"{detail}, and not as sandbin does")


class RetryingCaller:
    def __init__(self, remote: Remote, max_wait_s: float) -> None:
        self.remote = remote
        self.max_wait_s = max_wait_s
        self.transport = Transport(remote)

    async def call(
        self,
        read: Callable[[Json], T],
        method: str,
        *segments: str,
        body: Json | None = None,
        wait: bool = False,
    ) -> T:
        """Send a JSON request. With `wait`, the server answers when the run ends: no timeout."""
        target = self.remote.target(*segments) + ("?wait=true" if wait else "")
        data = encode_body(body) if body else b""
        return await self.send(read, method, target, data, None if wait else CONNECT_S)

    async def send(
        self,
        read: Callable[[Json], T],
        method: str,
        target: str,
        data: bytes,
        timeout_s: float | None,
        sink: Sink | None = None,
        headers: bytes = b"",
    ) -> T:
        """Send a request, with retries. With `sink`, a successful body goes there unparsed."""
        deadline, backoff = time.monotonic() + self.max_wait_s, pauses()
        while True:
            answer = await self.transport.exchange(method, target, data, timeout_s, sink, headers)
            if sink and answer.status == 200:
                return read({})
            fields: Json = {}
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                fields = {**json.loads(answer.body)}
                if answer.status < 300:
                    return read(fields)
            error = _error(self.remote.url, answer, fields)
            if not isinstance(error, Refused) or error.verdict not in _PASSING:
                raise error
            pause_s = (error.retry_after_ms or 0) / 1000 + next(backoff)
            if time.monotonic() + pause_s > deadline:
                raise error
            await asyncio.sleep(pause_s)
