"""Requests and responses."""

import functools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple

_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus
}


@dataclass(slots=True)
class Request:
    method: str
    path: str  # as sent, without decoding
    query: str
    version: str
    headers: Mapping[str, str]  # names in lower case; repeated ones joined with commas
    body: bytes = b""
    peer: str = ""
    cancel_on_hang_up: bool = False  # whether its handler is cancelled if the client stops sending
    has_moved: bool = False  # from another process of this server
    pieces: AsyncIterator[bytes] | None = None  # in place of `body`, if the application streams it

    def lists(self, header: str, word: str) -> bool:
        value = self.headers.get(header)
        return bool(value and word in (part.strip() for part in value.lower().split(",")))

    @property
    def keep_alive(self) -> bool:
        if self.version == "1.0":
            return self.lists("connection", "keep-alive")
        return not self.lists("connection", "close")


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[tuple[str, str]] = ()
    content_type: str = "application/json; charset=utf-8"
    caching: str = "no-store"
    rest: AsyncGenerator[bytes, None] | None = None  # the rest of a body of unknown length
    held_bytes: int = 0  # what `rest` keeps in memory until it ends
    ends_on_hang_up: bool = False  # whether `rest` is closed once the client stops sending
    stall_s: float | None = None  # how long the client may leave `rest` unread, if not the usual


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = headers

    def __reduce__(self) -> tuple[object, ...]:
        return HttpError, (self.status, self.message, self.headers)


class Elsewhere(Exception):
    """Another process of this server must answer, so the request and its connection move there."""

    def __init__(self, process: int) -> None:
        super().__init__(process)
        self.process = process


@functools.lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def serialize(response: Response, *, with_body: bool, keep_alive: bool) -> bytes:
    extra = ""
    for name, value in response.headers:
        if not value.isprintable():
            raise ValueError(f"the {name} header would hold a control character")
        extra += f"{name}: {value}\r\n"
    has_length = response.rest is None and response.status != 204
    framing = f"Content-Length: {len(response.body)}\r\n" if has_length else ""
    head = (
        f"{_STATUS_LINES[response.status]}Date: {_date(int(time.time()))}\r\n"
        f"Content-Type: {response.content_type}\r\n{framing}"
        f"Cache-Control: {response.caching}\r\nX-Content-Type-Options: nosniff\r\n"
        f"Connection: {'keep-alive' if keep_alive else 'close'}\r\n{extra}\r\n"
    )
    return head.encode("latin-1") + (response.body if with_body and response.status != 304 else b"")


def as_chunk(data: bytes) -> bytes:
    """Encodes data as an HTTP chunk. Empty data gives the final chunk."""
    return b"%x\r\n%b\r\n" % (len(data), data)
