"""Carries connections to engine processes.

Each place in the group has an inbox, a socket that any process can send to. It outlasts the process
in that place, so connections wait there for a replacement.
"""

import asyncio
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sandbin._native import make_memory_file
from sandbin.http.handover import Arrival

_INLINE_BYTES = 32768
_RETRY_S = 0.005
_A_TURN = 32


class Parcel(NamedTuple):
    data: bytes  # a pickled label
    fds: list[int]  # the connection, and a file with its arrival if that is large; none if lost


class Label(NamedTuple):
    ticket: int | None
    file_bytes: int
    arrival: bytes  # pickled, unless it is in the file


def make_inbox() -> tuple[socket.socket, socket.socket]:
    """Returns the end to send to, and the end to receive from."""
    return socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def pack(connection: socket.socket, arrival: Arrival) -> Parcel:
    """Takes the connection, and closes it if it raises OSError."""
    data = pickle.dumps(arrival)
    if len(data) <= _INLINE_BYTES // 2:
        return Parcel(pickle.dumps((arrival.ticket, 0, data)), [connection.detach()])
    with connection, open(make_memory_file(b"request"), "wb") as file:
        file.write(data)
        file.flush()
        content = os.dup(file.fileno())
        return Parcel(
            pickle.dumps((arrival.ticket, len(data), b"")), [connection.detach(), content]
        )


def label_of(parcel: Parcel) -> Label:
    return Label._make(pickle.loads(parcel.data))


def unpack(parcel: Parcel) -> tuple[socket.socket, Arrival]:
    (fd, *content), data = parcel.fds, label_of(parcel).arrival
    if content:
        with open(content[0], "rb") as file:
            file.seek(0)
            data = file.read()
    return socket.socket(fileno=fd), pickle.loads(data)


def receive(inbox: socket.socket, on_parcel: Callable[[Parcel], None]) -> None:
    for _ in range(_A_TURN):
        try:
            data, fds, flags, _ = socket.recv_fds(inbox, _INLINE_BYTES, 2)
        except BlockingIOError:
            return
        for fd in fds:
            os.set_inheritable(fd, False)
        if flags & socket.MSG_CTRUNC:  # out of descriptors, so the client's connection closes
            _close(fds)
            fds = []
        on_parcel(Parcel(data, fds))


def _close(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


class Outbox:
    """Sends to one inbox. What does not fit waits, within the limit on connections."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._waiting: deque[Parcel] = deque()

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def send(self, parcel: Parcel) -> None:
        self._waiting.append(parcel)
        if len(self._waiting) == 1:
            self._flush()

    def _flush(self) -> None:
        while self._waiting:
            data, fds = self._waiting[0]
            try:
                socket.send_fds(self._socket, [data], fds)
            except OSError:  # it is full, or too many descriptors are on their way
                asyncio.get_running_loop().call_later(_RETRY_S, self._flush)
                return
            _close(self._waiting.popleft().fds)
