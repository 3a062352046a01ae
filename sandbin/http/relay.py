"""Relays one HTTP exchange between two streams.

A connection carries one request, which is re-framed here so that no second one can be smuggled.
"""

import asyncio
import contextlib
import logging
import os
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol

from sandbin.http.framing import BodyDecoder, parse_response_head
from sandbin.http.messages import HttpError, Request, as_chunk
from sandbin.http.parser import MAX_HEAD_BYTES, parse_head
from sandbin.http.streams import PIECE_BYTES, read_body

_log = logging.getLogger("sandbin")

_HEAD_S = 30
_MAX_CONNECTIONS = 128  # for one listener; more wait in its backlog
_ASSURED_CONNECTIONS = 2  # for one listener, however many the others have
_HOP_BY_HOP = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "te")
_BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


class RelayConnection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()
        await asyncio.sleep(0)  # buffered input never yields, and may hold thousands of pieces

    def drop(self) -> None:
        self.writer.transport.abort()


class Redactor(Protocol):
    def feed(self, data: bytes, *, last: bool) -> bytes:
        """Returns redacted data. The total length is kept, but bytes may be held until `last`."""


async def _accept_link(connection: socket.socket, tls: ssl.SSLContext | None) -> RelayConnection:
    made: asyncio.Future[RelayConnection] = asyncio.get_running_loop().create_future()
    protocol = asyncio.StreamReaderProtocol(
        asyncio.StreamReader(),
        lambda reader, writer: made.set_result(RelayConnection(reader, writer)),
    )
    await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection, ssl=tls)
    return await made


class Listener:
    """Owns a listening socket, and every connection that came through it."""

    _everyones: ClassVar[set[asyncio.Task[None]]] = set()

    def __init__(
        self,
        listening: socket.socket,
        handle: Callable[[RelayConnection], Awaitable[None]],
        tls: Callable[[], ssl.SSLContext] | None = None,
        most: int = _MAX_CONNECTIONS,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = listening
        self._handle = handle
        self._tls = tls
        self._most = most
        self._connections: set[asyncio.Task[None]] = set()
        self.port: int = listening.getsockname()[1]
        listening.setblocking(False)
        listening.listen(1024)
        self._resume()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors
            self._loop.remove_reader(self._socket)
            self._loop.call_later(0.1, self._resume)
            return
        self._connections.add(task := self._loop.create_task(self._serve(connection)))
        task.add_done_callback(lambda _: self._on_done(task, connection))
        self._everyones.add(task)
        crowded = len(self._everyones) > os.sysconf("SC_OPEN_MAX") // 8  # two descriptors each
        if len(self._connections) >= (_ASSURED_CONNECTIONS if crowded else self._most):
            self._loop.remove_reader(self._socket)

    def _on_done(self, task: asyncio.Task[None], connection: socket.socket) -> None:
        self._connections.remove(task)
        self._loop.call_soon(connection.close)  # after its transport, if it ever had one
        self._everyones.remove(task)
        self._resume()
        if not task.cancelled() and task.exception():
            _log.error("a relayed connection failed", exc_info=task.exception())

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(*_BROKEN):
            link = await _accept_link(connection, self._tls() if self._tls else None)
            await serve_link(link, self._handle)

    def drop_connections(self) -> None:
        for task in self._connections:
            task.cancel()

    async def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()
        self.drop_connections()
        if self._connections:
            await asyncio.wait(self._connections)


async def serve_link(
    link: RelayConnection, handle: Callable[[RelayConnection], Awaitable[None]]
) -> None:
    """Has `handle` serve a connection, sends any refusal that it raises, and closes it."""
    with contextlib.suppress(*_BROKEN):
        try:
            try:
                await handle(link)
            except HttpError as error:
                await link.send(_refusal(error))
            await _finish(link)
        finally:
            link.drop()


async def _finish(link: RelayConnection) -> None:
    """Sends EOF, discards the remaining input, and closes the connection.

    Closing with unread input would reset the connection, and the peer could lose the response.
    """
    async with asyncio.timeout(_HEAD_S):
        if link.writer.can_write_eof():
            link.writer.write_eof()
            while await link.reader.read(PIECE_BYTES):
                await asyncio.sleep(0)
        if not link.writer.is_closing():  # in early Python 3.11, TLS closed twice cannot be aborted
            link.writer.close()
        await link.writer.wait_closed()


def _refusal(error: HttpError) -> bytes:
    """Returns an error response for the client.

    The reason is in the status line too, since most tools do not show a proxy's response body.
    """
    text = f"sandbin: {error.message}".encode("ascii", "backslashreplace")
    text = re.sub(rb"[^ -~]", b"?", text)
    extra = "".join(f"{name}: {value}\r\n" for name, value in error.headers).encode()
    head = b"HTTP/1.1 %d %b\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n"
    return head % (error.status, text, len(text) + 1) + b"%bConnection: close\r\n\r\n%b\n" % (
        extra,
        text,
    )


async def read_request(link: RelayConnection) -> tuple[Request, str]:
    """Reads a request's head. Returns it without its body, and the target as it was sent."""
    async with asyncio.timeout(_HEAD_S):
        head = (await link.reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1")
    if len(head) > MAX_HEAD_BYTES:
        raise HttpError(431, f"the request's headers pass {MAX_HEAD_BYTES} bytes")
    request = Request(*parse_head(head))
    BodyDecoder.of_request(request)  # so that bad framing is refused before anything is sent on
    return request, head.split(" ", 2)[1]


async def _copy(
    source: RelayConnection,
    sink: RelayConnection,
    headers: Mapping[str, str],
    redactor: Redactor | None = None,
) -> None:
    frame = as_chunk if "transfer-encoding" in headers else bytes
    async for piece in read_body(source.reader, BodyDecoder(headers)):
        if piece := redactor.feed(piece, last=False) if redactor else piece:
            await sink.send(frame(piece))
    held = redactor.feed(b"", last=True) if redactor else b""
    await sink.send((held and frame(held)) + frame(b""))


async def tunnel(
    near: RelayConnection, far: RelayConnection, redactor: Redactor | None = None
) -> None:
    """Copies bytes both ways until the far end is done. The near end may stop sending earlier."""

    async def upward() -> None:
        try:
            await _copy(near, far, {})
            if far.writer.can_write_eof():
                far.writer.write_eof()
                return
        except _BROKEN:
            pass
        far.drop()

    sending = asyncio.create_task(upward())
    try:
        while piece := await far.reader.read(PIECE_BYTES):  # hold nothing back: the peer may wait
            await near.send(redactor.feed(piece, last=True) if redactor else piece)
    finally:
        sending.cancel()
        await asyncio.wait([sending])


async def _send_body(request: Request, near: RelayConnection, far: RelayConnection) -> None:
    with contextlib.suppress(*_BROKEN):
        if {"content-length", "transfer-encoding"} & request.headers.keys():
            try:
                await _copy(near, far, request.headers)
            except ConnectionError:
                if not near.writer.is_closing():
                    return  # perhaps the far end has answered already
                raise
        while await near.reader.read(PIECE_BYTES):
            await asyncio.sleep(0)
    far.drop()  # its caller has hung up


async def _read_head(
    far: RelayConnection, redactor: Redactor | None
) -> tuple[bytes, int, dict[str, str]]:
    try:
        head = await far.reader.readuntil(b"\r\n\r\n")
        head = redactor.feed(head, last=True) if redactor else head
        return head, *parse_response_head(head)
    except _BROKEN:
        raise HttpError(502, "the other end did not answer in HTTP") from None


async def exchange(
    request: Request,
    near: RelayConnection,
    far: RelayConnection,
    redactor: Redactor | None = None,
    extra: str = "",
) -> None:
    """Sends a request to `far`, and relays the response with the header line `extra` added."""
    upgrading = request.lists("connection", "upgrade") and request.lists("upgrade", "websocket")
    headers = {name: text for name, text in request.headers.items() if name not in _HOP_BY_HOP}
    if redactor:  # the redactor cannot read compressed frames
        headers.pop("sec-websocket-extensions", None)
    headers["connection"] = "Upgrade" if upgrading else "close"
    target = request.path + (request.query and f"?{request.query}")
    lines = [f"{request.method} {target} HTTP/{request.version}"]
    lines += (f"{name.title()}: {value}" for name, value in headers.items())
    await far.send("\r\n".join([*lines, "", ""]).encode("latin-1"))
    sending = None if upgrading else asyncio.create_task(_send_body(request, near, far))
    try:
        async with asyncio.timeout(_HEAD_S if upgrading else None):  # no hang-up would be noticed
            head, status, headers = await _read_head(far, redactor)
            while status < 200 and not (status == 101 and upgrading):
                await near.send(head)
                head, status, headers = await _read_head(far, redactor)
        lines = head.decode("latin-1").split("\r\n")[:-2]
        kept = [line for line in lines if line.partition(":")[0].lower() not in _HOP_BY_HOP]
        kept += filter(None, [extra, f"Connection: {'Upgrade' if status == 101 else 'close'}"])
        await near.send("\r\n".join([*kept, "", ""]).encode("latin-1"))
        if status == 101:
            await tunnel(near, far, redactor)
        elif request.method != "HEAD" and status not in (204, 304):
            await _copy(far, near, headers, redactor)
    finally:
        if sending:
            sending.cancel()
            await asyncio.wait([sending])
