"""Accepts connections, and answers each one's requests in order."""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from typing import Any, NamedTuple, Protocol, cast

from sandbin.http.buffer_budget import BufferBudget
from sandbin.http.counts import ConnectionCounts
from sandbin.http.deadline import Deadline
from sandbin.http.handover import Arrival, ClientEnd, Handovers, PipeEnd
from sandbin.http.messages import Elsewhere, HttpError, Request, Response, as_chunk, serialize
from sandbin.http.parser import MAX_HEAD_BYTES, RequestParser
from sandbin.http.read_scheduler import ReadScheduler, ThrottledProtocol
from sandbin.http.takeover import Takeover, take_over
from sandbin.http.tls import Certificate, TlsLayer
from sandbin.http.websocket import Upgrade, WebSocket, accept

_log = logging.getLogger("sandbin")

_IDLE_S = 75  # longer than proxies keep an idle connection, so that they close first
_LINGER_S = 5
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_READ_AHEAD_BYTES = 4 * MAX_HEAD_BYTES
_REQUESTS_A_TURN = 32  # after this many, a pipelining client yields to the others

# What a handler may return. A coroutine runs to its end, unless the request is a GET or HEAD and
# the connection is lost, or the request has `cancel_on_hang_up`.
ImmediateResponse = Response | Upgrade | Takeover
HandlerResult = ImmediateResponse | Coroutine[None, None, ImmediateResponse]


class Application(Protocol):
    def handle(self, request: Request) -> HandlerResult: ...
    def describe(self, error: HttpError, request: Request | None) -> Response: ...
    def common_headers(self, request: Request) -> Sequence[tuple[str, str]]: ...
    def streams_body(self, head: Request) -> bool:
        """Says whether the handler is called at once, and reads the body from `pieces`."""

    def account_of(self, peer: str) -> str | None:
        """Returns the address that a peer's connections count against, or None for a proxy."""


class ServerLimits(NamedTuple):
    body_bytes: int
    request_timeout_s: float
    connections: int
    connections_per_address: int
    buffered_bytes: int


class Server:
    """Listens on a port. In one of several processes, it adopts connections instead."""

    handovers: Handovers  # for one of several

    def __init__(
        self, application: Application, bounds: ServerLimits, certificate: Certificate | None
    ) -> None:
        self.application = application
        self.bounds = bounds
        self.buffer_budget = BufferBudget(bounds.buffered_bytes)
        self.scheduler = ReadScheduler()
        self.connections: dict[_Connection, Callable[[], None]] = {}  # and how to uncount each
        self._certificate = certificate
        self._counts = ConnectionCounts(bounds.connections, bounds.connections_per_address)
        self._listener: asyncio.Server | None = None

    def admit(self, connection: "_Connection", peer: str, arrival: Arrival | None) -> None:
        if not arrival:
            self._counts.add(address := self.application.account_of(peer))
            self.connections[connection] = functools.partial(self._counts.remove, address)
        elif arrival.refusal:
            raise arrival.refusal
        else:
            self.connections[connection] = functools.partial(self.handovers.release, arrival.ticket)

    def release(self, connection: "_Connection") -> None:
        self.buffer_budget.forget(connection.transport)
        if uncount := self.connections.pop(connection, None):
            uncount()

    def _connect(self, arrival: Arrival | None = None) -> ThrottledProtocol:
        connection = _Connection(self, arrival)
        secured: asyncio.Protocol = connection
        if self._certificate and not (arrival and arrival.request):
            secured = TlsLayer(self._certificate.context, connection)
        connection.throttled = ThrottledProtocol(self.scheduler, secured)
        return connection.throttled

    async def listen(self, host: str, port: int) -> int:
        """Starts listening, and returns the port."""
        self._listener = await asyncio.get_running_loop().create_server(
            self._connect, host, port, backlog=socket.SOMAXCONN
        )
        return int(self._listener.sockets[0].getsockname()[1])

    async def adopt(self, connection: socket.socket, arrival: Arrival) -> None:
        connect = functools.partial(self._connect, arrival)
        await asyncio.get_running_loop().connect_accepted_socket(connect, connection)

    async def close(self, grace_s: float = 1) -> None:
        """Stops the server, giving responses in progress and WebSockets `grace_s` to finish."""
        if self._listener:
            self._listener.close()
        for connection in list(self.connections):
            connection.close_when_idle()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                while self.connections:
                    await asyncio.sleep(0.005)
        for connection in list(self.connections):
            connection.transport.abort()
        await asyncio.sleep(0)


class _Connection(asyncio.Protocol):
    throttled: ThrottledProtocol

    def __init__(self, server: Server, arrival: Arrival | None) -> None:
        self._server = server
        self._arrival = arrival
        self._ticket = arrival.ticket if arrival else None
        self._parser = RequestParser(server.bounds.body_bytes, server.application.streams_body)
        self._deadline = Deadline(self._on_deadline)
        self._pending: asyncio.Future[Any] | None = None
        self._drained: asyncio.Event | None = None
        self._received = asyncio.Event()
        self._only_reads = self._cancel_on_hang_up = False
        self._unsent_bytes = 0
        self._timing_request = False
        self._stalled = False
        self._peer_done = False
        self._last = False
        self._over = False  # no more HTTP here: closing, or upgraded

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        arrival, self._arrival = self._arrival, None
        self._peer = arrival.peer if arrival else (transport.get_extra_info("peername") or [""])[0]
        try:
            self._server.admit(self, self._peer, arrival)
        except HttpError as error:
            self._peer_done = True  # close at once: lingering would hold a descriptor
            self._refuse(error)
            return
        self._deadline.set(self._server.bounds.request_timeout_s)
        if arrival and arrival.request:
            if self._server.application.streams_body(arrival.request):
                self._parser.plan_body(arrival.request)
            self._dispatch(arrival.request)
            self.data_received(arrival.unread)

    def connection_lost(self, exc: Exception | None) -> None:
        self._over = True
        self._deadline.close()
        self._parser.discard()  # free it now, without waiting for the garbage collector
        self._server.release(self)
        self._received.set()
        self._cancel_if_abandoned()
        if self._pending and self._only_reads:
            self._pending.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._over:
            self._parser.feed(data)
            self._received.set()
            self._advance()
            self._count_buffers()

    def eof_received(self) -> bool:
        self._peer_done = True
        self._received.set()
        self._cancel_if_abandoned()
        self._advance()
        return not self._over

    def pause_writing(self) -> None:
        self._stalled = True

    def resume_writing(self) -> None:
        self._stalled = False
        if self._drained:
            self._drained.set()
        self._advance()
        self._count_buffers()

    def close_when_idle(self) -> None:
        self._last = True
        if not self._pending and not self._over:
            self.transport.close()

    def _count_buffers(self) -> None:
        if self in self._server.connections:
            self._server.buffer_budget.update(
                self.transport, self._parser.held_bytes + self._unsent_bytes
            )

    def _cancel_if_abandoned(self) -> None:
        if self._pending and self._cancel_on_hang_up:
            self._pending.cancel()

    def _advance(self) -> None:
        for _ in range(_REQUESTS_A_TURN):
            if self._over or self.transport.is_closing():
                return
            if self._pending or self._stalled:
                # Keep reading, to notice a disconnect, but limit the read-ahead.
                if len(self._parser.buffer) > _READ_AHEAD_BYTES:
                    self.transport.pause_reading()
                return
            try:
                request = self._parser.next_request() if self._parser.mid_request else None
            except HttpError as error:
                self._refuse(error)
                return
            if request is None:
                self._await_more()
                return
            self._timing_request = False
            request.peer = self._peer
            self._dispatch(request)
        self.transport.pause_reading()
        self._server.scheduler.defer(self._advance)

    def _await_more(self) -> None:
        if self._peer_done:
            self.transport.close()
            return
        self.transport.resume_reading()
        if self._parser.take_continue():
            self.transport.write(_CONTINUE)
        # Set once for each request, so that a slow sender cannot keep extending the deadline.
        if self._parser.mid_request and not self._timing_request:
            self._timing_request = True
            self._deadline.set(self._server.bounds.request_timeout_s)

    async def _body_pieces(self) -> AsyncGenerator[bytes, None]:
        if self._parser.take_continue():
            self.transport.write(_CONTINUE)
        while self._parser.is_streaming:
            self._received.clear()
            if piece := self._parser.take_piece():
                self._server.buffer_budget.note_progress(self.transport)
                yield piece
            elif self._parser.is_streaming:
                if self._over or self._peer_done:
                    raise HttpError(400, "the body was cut short")
                self.transport.resume_reading()
                try:
                    await asyncio.wait_for(self._received.wait(), _IDLE_S)
                except TimeoutError:
                    raise HttpError(408, f"the body stalled for {_IDLE_S} s") from None

    def _dispatch(self, request: Request) -> None:
        if self._parser.is_streaming:
            request.pieces = self._body_pieces()
        try:
            answer = self._server.application.handle(request)
        except Elsewhere as elsewhere:
            self._move(request, elsewhere.process)
            return
        except Exception as error:
            answer = self._describe(error, request)
        if isinstance(answer, ImmediateResponse):
            self._deliver(request, answer)
        else:
            self._await(request, answer)

    def _deliver(self, request: Request, answer: ImmediateResponse) -> None:
        self._last |= self._parser.is_streaming  # the rest of the body would pass for a request
        if isinstance(answer, Takeover):
            self._over = True
            self._deadline.close()
            unread, release = bytes(self._parser.buffer), lambda: self._server.release(self)
            self._parser.discard()
            take_over(self.transport, answer, unread, release, is_done=self._peer_done)
        elif isinstance(answer, Upgrade):
            try:
                self._upgrade(request, answer)
            except Exception as error:
                self._respond(request, self._describe(error, request))
        elif answer.rest is None:
            self._respond(request, answer)
        else:
            # A client that only stopped sending may still read.
            request.cancel_on_hang_up = answer.ends_on_hang_up
            self._await(request, self._stream(request, answer, answer.rest))
            self._only_reads = True  # only sending is left, so a disconnect may cancel it

    async def _stream(
        self, request: Request, response: Response, rest: AsyncGenerator[bytes, None]
    ) -> None:
        """Sends a streamed response. If the body fails, aborts without the final chunk."""
        keep_alive = request.version != "1.0" and request.keep_alive and not self._last
        self._unsent_bytes = response.held_bytes
        frame = bytes if request.version == "1.0" else as_chunk
        headers = [*response.headers, *self._server.application.common_headers(request)]
        headers += [("Transfer-Encoding", "chunked")] if frame is as_chunk else []
        head = serialize(response._replace(headers=headers), with_body=False, keep_alive=keep_alive)
        self._drained = asyncio.Event()
        self.transport.write(head)
        try:
            async with contextlib.aclosing(rest):
                piece: bytes | None = response.body
                while piece is not None and request.method != "HEAD":
                    self.transport.write(piece and frame(piece))
                    self._count_buffers()
                    self._server.buffer_budget.note_progress(self.transport)
                    self._deadline.set(response.stall_s or _IDLE_S)
                    if self._stalled:
                        self._drained.clear()
                        await self._drained.wait()
                    if (piece := await anext(rest, None)) is None:
                        self.transport.write(frame(b""))
        except Exception as error:
            self._describe(error, request)
            self.transport.abort()
        self._unsent_bytes = 0
        self._count_buffers()
        self._deadline.set(_IDLE_S)
        if not keep_alive or self._last:
            self._hang_up()

    def _await(
        self, request: Request, answer: Coroutine[None, None, ImmediateResponse | None]
    ) -> None:
        self._deadline.clear()
        self._only_reads = request.method in ("GET", "HEAD")
        self._cancel_on_hang_up = request.cancel_on_hang_up
        self._pending = asyncio.create_task(answer)
        self._pending.add_done_callback(lambda done: self._on_answer(request, done))
        if self._peer_done:
            self._cancel_if_abandoned()

    def _on_answer(self, request: Request, done: asyncio.Future[Any]) -> None:
        self._pending = None
        if done.cancelled():
            self._deadline.set(_LINGER_S)
            self.transport.close()
            return
        if isinstance(error := done.exception(), Elsewhere):
            self._move(request, error.process)
            return
        response = self._describe(error, request) if error else done.result()
        if not self._over:
            if response is not None:  # None means a stream that has already been sent
                self._deliver(request, response)
            self._advance()

    def _move(self, request: Request, process: int) -> None:
        if self._over or self.transport.is_closing():
            return
        if not self._server.handovers.has_room(request):
            self._refuse_to_move(request)
            return
        request.has_moved, request.pieces = True, None
        if self.transport is not self.throttled or self.transport.get_write_buffer_size():
            request.cancel_on_hang_up = False
            self._await(request, self._pipe(request, process))
            return
        unread = bytes(self._parser.buffer) + self.throttled.unread
        try:
            connection = self.transport.get_extra_info("socket").dup()
        except OSError:
            self._refuse_to_move(request)
            return
        self._server.connections.pop(self, None)  # its ticket goes with it
        self._over = True
        self.transport.abort()
        arrival = Arrival(self._peer, self._ticket, None, request, unread)
        self._server.handovers.send(process, connection, arrival)

    def _refuse_to_move(self, request: Request) -> None:
        self._last = True
        busy = HttpError(503, "this server is too busy for the request", [("Retry-After", "1")])
        self._respond(request, self._describe(busy, request))

    async def _pipe(self, request: Request, process: int) -> None:
        near, far = socket.socketpair()
        try:
            loop = asyncio.get_running_loop()
            pipe, pipe_end = await loop.connect_accepted_socket(PipeEnd, near)
        except BaseException:
            far.close()
            raise
        client_end = ClientEnd(self.transport)
        client_end.on_close = functools.partial(self._server.release, self)
        pipe_end.on_close = client_end.expect_reading
        pipe_end.other, client_end.other = self.transport, pipe
        if self._over:
            far.close()
            return
        self._over = True
        self._deadline.close()
        arrival = Arrival(self._peer, None, None, request, bytes(self._parser.buffer))
        self._parser.discard()
        self._server.handovers.send(process, far, arrival)
        self.transport.set_protocol(client_end)
        self.transport.resume_reading()
        if self._stalled:
            client_end.pause_writing()
        if self._peer_done:
            client_end.eof_received()

    def _describe(self, error: BaseException, request: Request) -> Response:
        if not isinstance(error, HttpError):
            _log.error("a %s request failed", request.method, exc_info=error)  # paths hold secrets
            error = HttpError(500, "the server failed; its log has the cause")
        return self._server.application.describe(error, request)

    def _respond(self, request: Request | None, response: Response) -> None:
        keep_alive = request is not None and request.keep_alive and not self._last
        with_body = request is None or request.method != "HEAD"
        if request and (common := self._server.application.common_headers(request)):
            response = response._replace(headers=[*response.headers, *common])
        self.transport.write(serialize(response, with_body=with_body, keep_alive=keep_alive))
        self.throttled.was_refused = response.status == 429
        self._count_buffers()
        self._deadline.set(_IDLE_S)
        if not keep_alive:
            self._hang_up()

    def _refuse(self, error: HttpError) -> None:
        self._last = True
        head = self._parser.head
        self._respond(head, self._server.application.describe(error, head))

    def _hang_up(self) -> None:
        self._over = True
        if self._peer_done:
            self.transport.close()
            return
        # Closing on unread input resets the connection, and the peer may lose the answer.
        self._parser.discard()
        self.transport.resume_reading()
        with contextlib.suppress(OSError):
            self.transport.write_eof()
        if not self._stalled:
            self._deadline.set(_LINGER_S)

    def _upgrade(self, request: Request, upgrade: Upgrade) -> None:
        self.transport.write(accept(request))
        self._over = True
        self._deadline.close()
        self.transport.resume_reading()
        websocket = WebSocket(
            self.transport,
            upgrade,
            self._server.bounds.body_bytes,
            self._server.buffer_budget,
            lambda: self._server.release(self),
        )
        if self._stalled:
            websocket.pause_writing()
        if self._parser.buffer:
            websocket.data_received(bytes(self._parser.buffer))
            self._parser.discard()
        if self._peer_done:
            self.transport.close()

    def _on_deadline(self) -> None:
        if self._timing_request and not self._over and not self._stalled:
            seconds = self._server.bounds.request_timeout_s
            self._refuse(HttpError(408, f"the request did not arrive whole within {seconds:g} s"))
        else:
            self.transport.abort()
