"""One WebSocket connection: the `websockets` library's sans-I/O protocol over a transport."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from websockets.datastructures import Headers
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request as Handshake
from websockets.protocol import State
from websockets.server import ServerProtocol

from sandbin.http.buffer_budget import BufferBudget
from sandbin.http.deadline import Deadline
from sandbin.http.messages import HttpError, Request
from sandbin.model.lazy_json import Encoded, memory_bytes

_PING_S = 20  # keeps proxies from dropping a quiet socket, and finds a dead peer
_STALL_S = 60
_CLOSE_S = 5
_TURN_BYTES = 256 << 10

Rewrite = Callable[[Encoded], Iterable[Encoded]]  # returns the messages to send in place of one


class WebSocketHandler(Protocol):
    def on_message(self, data: bytes) -> None: ...
    def on_writable(self) -> None: ...
    def on_close(self) -> None: ...


class Upgrade(NamedTuple):
    """A handler's result that turns the connection into a WebSocket."""

    open_session: Callable[["WebSocket"], WebSocketHandler]
    rewrite: Rewrite | None = None


def accept(request: Request) -> bytes:
    if request.method != "GET" or not request.lists("upgrade", "websocket"):
        raise HttpError(426, "this route is a WebSocket", [("Upgrade", "websocket")])
    response = ServerProtocol().accept(Handshake(request.path, Headers(request.headers)))
    if response.status_code != 101:
        why = bytes(response.body).decode().partition("\n")[0]
        raise HttpError(response.status_code, why, [("Sec-WebSocket-Version", "13")])
    return response.serialize()


class WebSocket(asyncio.Protocol):
    def __init__(
        self,
        transport: asyncio.Transport,
        upgrade: Upgrade,
        max_message_bytes: int,
        buffer_budget: BufferBudget,
        on_lost: Callable[[], None],
    ) -> None:
        self._transport = transport
        self._protocol = ServerProtocol(state=State.OPEN, max_size=max_message_bytes)
        self._rewrite = upgrade.rewrite
        self._buffer_budget = buffer_budget
        self._partial_bytes = 0  # received since the last whole frame
        self._on_lost = on_lost
        self._message = bytearray()
        self._outbox: deque[tuple[Iterator[int], int]] = deque()  # with the bytes that each holds
        self._next_turn: asyncio.Handle | None = None
        self._stalled = False
        self._held = False
        self._deadline = Deadline(self._on_deadline)
        self._deadline.set(_PING_S)
        transport.set_protocol(self)
        self._session = upgrade.open_session(self)

    @property
    def _is_open(self) -> bool:
        return self._protocol.state is State.OPEN and not self._transport.is_closing()

    @property
    def writable(self) -> bool:
        """Whether a session may send. If not, it must wait for `on_writable`."""
        return self._is_open and not self._stalled and not self._outbox

    def send(self, *texts: Encoded, then_close: bool = False) -> None:
        if self._protocol.state is State.OPEN:
            self._outbox.append((self._frames(texts, then_close), sum(map(memory_bytes, texts))))
            self._send_some()

    def _frames(self, texts: Iterable[Encoded], then_close: bool) -> Iterator[int]:
        """Passes frames to the protocol one at a time, and yields the size of each."""
        for text in texts:
            for message in self._rewrite(text) if self._rewrite else (text,):
                if isinstance(message, bytes):
                    self._protocol.send_text(message)
                    yield len(message)
                    continue
                self._protocol.send_text(b"", fin=False)
                for piece in message.pieces():
                    self._protocol.send_continuation(piece, fin=False)
                    yield len(piece)
                self._protocol.send_continuation(b"", fin=True)
        if then_close:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)

    def _send_some(self) -> None:
        sent_bytes = 0
        while self._outbox and self._is_open and not self._stalled and sent_bytes < _TURN_BYTES:
            if (size := next(self._outbox[0][0], None)) is None:
                self._outbox.popleft()
            sent_bytes += size or 0
        if not self._is_open:
            self._outbox.clear()
        self._flush()
        if sent_bytes:
            self._buffer_budget.note_progress(self._transport)
        if self._outbox and not self._stalled and not self._next_turn:
            self._next_turn = asyncio.get_running_loop().call_soon(self._go_on)

    def _go_on(self) -> None:
        self._next_turn = None
        self._send_some()
        if self.writable:
            self._session.on_writable()

    def close(self, code: int, reason: str) -> None:
        def after_the_rest() -> Iterator[int]:
            self._protocol.send_close(code, reason)
            yield from ()

        self._outbox.append((after_the_rest(), 0))
        self._send_some()

    def hold_input(self, held: bool) -> None:
        self._held = held
        self._throttle()

    def data_received(self, data: bytes) -> None:
        self._protocol.receive_data(data)
        frames = self._protocol.events_received()
        self._partial_bytes = len(data) + (0 if frames else self._partial_bytes)
        for frame in frames:
            if isinstance(frame, Frame) and frame.opcode in (
                Opcode.TEXT,
                Opcode.BINARY,
                Opcode.CONT,
            ):
                self._message += frame.data
                if frame.fin:
                    message, self._message = bytes(self._message), bytearray()
                    self._session.on_message(message)
        self._flush()

    def pause_writing(self) -> None:
        self._stalled = True
        self._deadline.set(_STALL_S)
        self._throttle()

    def resume_writing(self) -> None:
        self._stalled = False
        self._deadline.set(_PING_S)
        self._throttle()
        self._go_on()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.close()
        # Free the buffers now, without waiting for the garbage collector.
        self._message.clear()
        self._outbox.clear()
        self._protocol.reader.discard()
        self._session.on_close()
        del self._session  # which refers back to this, and may hold a large result
        self._on_lost()

    def _throttle(self) -> None:
        # Stop reading from a peer that is not reading, or pongs for its pings would pile up.
        if self._stalled or self._held:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _flush(self) -> None:
        parts = self._protocol.data_to_send()
        if self._transport.is_closing():
            return
        if parts:
            self._transport.write(b"".join(parts))
            if not parts[-1] and self._protocol.parser_exc is None:
                self._transport.close()
            elif not parts[-1]:  # closing on unread input could lose the frame that says why
                with contextlib.suppress(OSError):
                    self._transport.write_eof()
            if self._protocol.state is not State.OPEN and not self._stalled:
                self._deadline.set(_CLOSE_S)
        held_bytes = self._partial_bytes + len(self._message) + sum(n for _, n in self._outbox)
        self._buffer_budget.update(self._transport, held_bytes)

    def _on_deadline(self) -> None:
        if self._stalled or not self._is_open:
            self._transport.abort()
            return
        self._deadline.set(_PING_S)
        self._protocol.send_ping(b"")
        self._flush()
