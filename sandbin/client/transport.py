"""Sends HTTP/1.1 requests to one server, and reuses the connections."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sandbin._errors import SandbinError, ServerError
from sandbin.client.remote import Remote
from sandbin.http.framing import BodyDecoder, parse_response_head
from sandbin.http.streams import read_body

Sink = Callable[[bytes], object]

CONNECT_S = 30
_KEEP_S = 4  # shorter than servers' idle timeouts, so a reused connection is not about to close
_MAX_IDLE = 64
# A run may send nothing for a long time, so only TCP keepalive can detect a dead server.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Unreachable(ServerError):
    """No connection was made, so nothing was sent."""


class HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class _Link(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    idle_since: float = 0

    def drop(self) -> None:
        self.writer.transport.abort()  # without waiting for the peer


def keep_alive(connection: Any) -> None:
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _read_answer(reader: asyncio.StreamReader, sink: Sink | None) -> HttpResponse:
    """Reads a response. With `sink`, a successful one's body goes there."""
    status = 100
    while status < 200:
        status, headers = parse_response_head(await reader.readuntil(b"\r\n\r\n"))
    pieces: list[bytes] = []
    async for piece in read_body(reader, BodyDecoder(headers)):
        (sink if sink and status == 200 else pieces.append)(piece)
    return HttpResponse(status, headers, b"".join(pieces))


class Transport:
    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._idle: list[_Link] = []
        self._busy: set[_Link] = set()
        self._closed = False
        self._loop: asyncio.AbstractEventLoop | None = None

    async def exchange(
        self,
        method: str,
        target: str,
        body: bytes,
        timeout_s: float | None,
        sink: Sink | None = None,
        headers: bytes = b"",
    ) -> HttpResponse:
        """Send a request and read its answer. It never resends: that could start a second run."""
        if self._closed:
            raise SandbinError("this client is closed")
        link = self._take_idle() or await self._connect()
        self._busy.add(link)
        try:
            async with asyncio.timeout(timeout_s):
                link.writer.write(self.remote.encode(method, target, body, headers))
                answer = await _read_answer(link.reader, sink)
        except BaseException as error:
            link.drop()
            if isinstance(error, SandbinError):  # raised by the sink
                raise
            if self._closed and isinstance(error, Exception):
                raise SandbinError("the client was closed during this call") from None
            if isinstance(error, ValueError | asyncio.LimitOverrunError):
                raise ServerError(f"{self.remote.url} did not answer in HTTP") from None
            if isinstance(error, OSError | EOFError):
                why = (
                    "in time" if isinstance(error, TimeoutError) else "before the connection ended"
                )
                raise ServerError(f"{self.remote.url} did not answer {why}") from None
            raise
        finally:
            self._busy.discard(link)
        if (
            self._closed
            or "close" in answer.headers.get("connection", "").lower()
            or len(self._idle) >= _MAX_IDLE
        ):
            link.drop()
        else:
            self._idle.append(link._replace(idle_since=time.monotonic()))
        return answer

    def _take_idle(self) -> _Link | None:
        if self._loop is not asyncio.get_running_loop():
            self._drop_idle()
            self._loop = asyncio.get_running_loop()
        while self._idle:
            link = self._idle.pop()
            ended = link.reader.at_eof() or link.writer.is_closing()
            if not ended and time.monotonic() - link.idle_since < _KEEP_S:
                return link
            link.drop()
        return None

    async def _connect(self) -> _Link:
        try:
            async with asyncio.timeout(CONNECT_S):
                link = _Link(
                    *await asyncio.open_connection(*self.remote.address, ssl=self.remote.tls)
                )
        except (OSError, UnicodeError) as error:
            raise Unreachable(
                f"cannot reach {self.remote.url}: {str(error) or 'timed out'}"
            ) from None
        keep_alive(link.writer.get_extra_info("socket"))
        return link

    def close(self) -> None:
        self._closed = True
        self._idle += self._busy
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self._idle.pop().drop()
