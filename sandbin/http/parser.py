"""Parses HTTP/1.1 requests from bytes, with no I/O."""

import functools
import re
from collections.abc import Callable, Mapping

from sandbin.http.framing import HEADER, TOKEN, BodyDecoder
from sandbin.http.messages import HttpError, Request

MAX_HEAD_BYTES = 16384  # what common proxies pass on
_MAX_FRAMING_BYTES = 1 << 20  # chunk lines and trailers, which cost time and are not body

_HEAD_END = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rf"({TOKEN}) ([!-~]+) HTTP/([0-9]\.[0-9])\r?")
_ABSOLUTE_TARGET = re.compile(r"https?://([^/?]*)/?", re.IGNORECASE)


def parse_head(head: str) -> tuple[str, str, str, str, Mapping[str, str]]:
    first, *lines = head.split("\n")
    if not (match := _REQUEST_LINE.fullmatch(first)):
        raise HttpError(400, "the request line is malformed")
    method, target, version = match.groups()
    if not version.startswith("1."):
        raise HttpError(505, "this server speaks HTTP/1.1")
    headers: dict[str, str] = {}
    for line in lines:
        if not (match := HEADER.fullmatch(line)):
            raise HttpError(400, "a header is malformed")
        name, value = match[1].lower(), match[2].strip(" \t")
        if name == "host" and name in headers:
            raise HttpError(400, "there is more than one Host header")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if version != "1.0" and "host" not in headers:
        raise HttpError(400, "the Host header is missing")
    if target[0] != "/" and (absolute := _ABSOLUTE_TARGET.match(target)):
        headers["host"], target = absolute[1], "/" + target[absolute.end() :]
    path, _, query = target.partition("?")
    return method, path, query, version, headers


# Cached, because clients repeat the same head and parsing is much of the cost of a refusal.
_parse_known_head = functools.lru_cache(maxsize=128)(parse_head)


class RequestParser:
    def __init__(
        self, max_body_bytes: int, streams_body: Callable[[Request], bool] = lambda _: False
    ) -> None:
        """A request for which `streams_body` holds is returned without a body, of any size."""
        self.is_streaming = False  # whether `take_piece` has more of such a body to give
        self._streams_body = streams_body
        self.buffer = bytearray()
        self.head: Request | None = None  # while its body is still arriving
        self._max_body_bytes = max_body_bytes
        self._searched = 0
        self._decoder: BodyDecoder
        self._body = bytearray()
        self._owes_continue = False

    @property
    def mid_request(self) -> bool:
        return bool(self.buffer) or self.head is not None

    @property
    def held_bytes(self) -> int:
        return len(self.buffer) + len(self._body)

    def discard(self) -> None:
        self.buffer.clear()
        self._body.clear()

    def feed(self, data: bytes) -> None:
        self.buffer += data

    def take_continue(self) -> bool:
        """Returns True, once, if the client is waiting for `100 Continue` to send its body."""
        owed, self._owes_continue = self._owes_continue, False
        return owed

    def next_request(self) -> Request | None:
        """Returns the next request, or None until one is complete.

        After an HttpError, the connection must be closed.
        """
        if self.head is None and not self._read_head():
            return None
        assert self.head
        if self.is_streaming:
            request, self.head = self.head, None
            return request
        piece = self._decoder.take(self.buffer)
        self._check_size()
        if self._body or not self._decoder.is_done:
            self._body += piece
            if not self._decoder.is_done:
                return None
            piece, self._body = bytes(self._body), bytearray()
        request, self.head = self.head, None
        request.body = piece
        self._owes_continue = False
        return request

    def _read_head(self) -> bool:
        if self.buffer.startswith((b"\r", b"\n")):  # some clients end a body with a spare line
            self.buffer = self.buffer.lstrip(b"\r\n")
        if self.buffer and not 0x20 < self.buffer[0] < 0x7F:
            raise HttpError(400, "this is not HTTP; the port does not speak TLS")
        end = _HEAD_END.search(self.buffer, max(0, self._searched - 2), MAX_HEAD_BYTES)
        if not end:
            self._searched = len(self.buffer)
            if self._searched >= MAX_HEAD_BYTES:
                raise HttpError(431, f"the request's headers pass {MAX_HEAD_BYTES} bytes")
            return False
        head = self.buffer[: end.start()].decode("latin-1")
        del self.buffer[: end.end()]
        self._searched = 0
        self.head = Request(*(_parse_known_head if len(head) < 1024 else parse_head)(head))
        self.plan_body(self.head)
        return True

    def take_piece(self) -> bytes:
        piece = self._decoder.take(self.buffer)
        self.is_streaming = not self._decoder.is_done
        return piece

    def plan_body(self, head: Request) -> None:
        self._decoder = BodyDecoder.of_request(head)
        self.is_streaming = self._streams_body(head)
        if not self.is_streaming:
            self._check_size()
        if "expect" in head.headers and head.version != "1.0":
            if head.headers["expect"].lower() != "100-continue":
                raise HttpError(417, "the only Expect here is 100-continue")
            self._owes_continue = True

    def _check_size(self) -> None:
        if self._decoder.announced_bytes > (most := self._max_body_bytes):
            raise HttpError(413, f"the body is too large; this server allows up to {most} bytes")
        if self._decoder.framing_bytes > _MAX_FRAMING_BYTES:
            raise HttpError(413, "the body comes in too many chunks")
