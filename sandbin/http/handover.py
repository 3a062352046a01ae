"""What a connection takes along when it moves from one process of a server to another.

Usually its socket moves. One with state in this process, as TLS has, stays here instead, and its
plain bytes are passed through a new socket, which moves.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import NamedTuple, Protocol

from sandbin.http.deadline import Deadline
from sandbin.http.messages import HttpError, Request

_STALLED_S = 75


class Arrival(NamedTuple):
    peer: str
    ticket: int | None  # under which the connection is counted, if it is
    refusal: HttpError | None = None
    request: Request | None = None  # already read, if the connection is not new
    unread: bytes = b""  # what came after that request


class Handovers(Protocol):
    def has_room(self, request: Request) -> bool:
        """Returns whether few enough bytes are on their way between processes."""

    def send(self, process: int, connection: socket.socket, arrival: Arrival) -> None:
        """Moves a connection to another process, and closes the socket here."""

    def release(self, ticket: int | None) -> None:
        """Says that a connection has closed."""


class PipeEnd(asyncio.Protocol):
    """Writes what it receives to the other end, and reads no faster than that can write."""

    other: asyncio.Transport
    on_close: Callable[[], None]

    def data_received(self, data: bytes) -> None:
        if not self.other.is_closing():
            self.other.write(data)

    def pause_writing(self) -> None:
        self.other.pause_reading()

    def resume_writing(self) -> None:
        self.other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.other.close()
        self.on_close()


class ClientEnd(PipeEnd):
    """The end that faces the client, who may stop sending and still read, or never read."""

    def __init__(self, own: asyncio.Transport) -> None:
        self._deadline = Deadline(own.abort)
        self._is_lost = False

    def eof_received(self) -> bool:
        if not self.other.is_closing():
            self.other.write_eof()
        return True

    def pause_writing(self) -> None:
        super().pause_writing()
        self.expect_reading()

    def expect_reading(self) -> None:
        """Gives the client a limited time to read what is waiting for it."""
        if not self._is_lost:
            self._deadline.set(_STALLED_S)

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.other.is_closing():
            self._deadline.clear()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._is_lost = True
        self._deadline.close()
