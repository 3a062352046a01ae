"""Finds where an HTTP/1.1 body ends, with no I/O. The server, the proxy and the client use it."""

import re
from collections.abc import Mapping

from sandbin.http.messages import HttpError, Request

TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
HEADER = re.compile(rf"({TOKEN}):([\t -~\x80-\xff]*)\r?")
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[\t -~\x80-\xff]*)?")
_STATUS = re.compile(r"HTTP/1\.[01] ([1-5][0-9][0-9])")
_MAX_LINE_BYTES = 1024


def parse_response_head(head: bytes) -> tuple[int, dict[str, str]]:
    """Returns a response's status and its headers, by lower-case name. Raises ValueError."""
    first, *lines = head.decode("latin-1").split("\r\n")
    if not (status := _STATUS.match(first)):
        raise ValueError("the status line is malformed")
    pairs = (line.partition(":") for line in lines if line)
    return int(status[1]), {name.lower(): value.strip() for name, _, value in pairs}


class BodyDecoder:
    """Takes one message's body out of a buffer, as it arrives. Raises HttpError if it is bad."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        """With neither chunks nor a length, a body lasts until the connection ends."""
        self._is_chunked = "transfer-encoding" in headers
        self._in_trailers = self._in_chunk = False
        # The bytes that are yet to come in the body, or in the current chunk.
        self._needed = 0 if self._is_chunked else int(headers.get("content-length", -1))
        self.ends_at_eof = self._needed < 0
        self.is_done = not (self._is_chunked or self._needed)
        self.announced_bytes = self._needed  # of content, as far as the framing has said
        self.framing_bytes = 0

    @classmethod
    def of_request(cls, request: Request) -> "BodyDecoder":
        """Rejects any ambiguous framing, by which a second request could be smuggled in."""
        encoding, length = map(request.headers.get, ("transfer-encoding", "content-length"))
        if encoding is None:
            if length is not None and not re.fullmatch("[0-9]{1,20}", length):
                raise HttpError(400, "Content-Length must be one whole number")
            return cls({"content-length": length or "0"})
        if length is not None or request.version == "1.0":
            raise HttpError(400, "Transfer-Encoding cannot go with Content-Length or HTTP/1.0")
        if encoding.lower() != "chunked":
            raise HttpError(501, "the only Transfer-Encoding here is chunked")
        return cls(request.headers)

    def take(self, buffer: bytearray) -> bytes:
        """Removes from `buffer` as much of the body as it holds, and returns the content."""
        pieces = []
        while buffer and not self.is_done:
            if self._needed:
                size = len(buffer) if self.ends_at_eof else min(self._needed, len(buffer))
                pieces.append(buffer[:size])
                del buffer[:size]
                self._needed -= 0 if self.ends_at_eof else size
                self.is_done = not (self._is_chunked or self._needed)
            elif (line := self._take_line(buffer)) is None:
                break
            else:
                self._on_line(line)
        return b"".join(pieces)

    def _take_line(self, buffer: bytearray) -> bytes | None:
        if self._in_chunk and not b"\r\n".startswith(buffer[:2]):
            raise HttpError(400, "a chunk is longer than its size line says")
        end = buffer.find(b"\n", 0, _MAX_LINE_BYTES)
        if end < 0 and len(buffer) < _MAX_LINE_BYTES:
            return None
        line = bytes(buffer[: end + 1])
        del buffer[: end + 1]
        if not line.endswith(b"\r\n") or line.count(b"\r") > 1:
            raise HttpError(400, "a chunk's size line or a trailer is malformed")
        self.framing_bytes += 0 if self._in_chunk else len(line)
        return line[:-2]

    def _on_line(self, line: bytes) -> None:
        if self._in_chunk:
            self._in_chunk = False
        elif not self._in_trailers:
            if not (match := _CHUNK_LINE.fullmatch(line)):
                raise HttpError(400, "a chunk's size line is malformed")
            self._needed = int(match[1], 16)
            self.announced_bytes += self._needed
            self._in_chunk, self._in_trailers = bool(self._needed), not self._needed
        elif not line:
            self.is_done = True
        elif not (trailer := HEADER.fullmatch(line.decode("latin-1"))):
            raise HttpError(400, "a trailer is malformed")
        elif trailer[1].lower() in ("content-length", "transfer-encoding"):
            raise HttpError(400, f"{trailer[1]} cannot be a trailer")
