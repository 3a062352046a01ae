"""Accepts the server's connections, counts them, and gives each to an engine process."""

import asyncio
import contextlib
import itertools
import socket
from collections import Counter
from collections.abc import Callable

from sandbin.http.counts import ConnectionCounts
from sandbin.http.handover import Arrival
from sandbin.http.messages import HttpError
from sandbin.processes import inbox

_A_TURN = 64
_PAUSE_S = 0.05


class Listener:
    def __init__(
        self,
        places: int,
        counts: ConnectionCounts,
        account_of: Callable[[str], str | None],
        candidates: Callable[[], list[int]],
    ) -> None:
        """`candidates` returns the places whose processes should get new connections."""
        self._loop = asyncio.get_running_loop()
        self.inboxes = [inbox.make_inbox() for _ in range(places)]
        self._outboxes = [inbox.Outbox(end) for end, _ in self.inboxes]
        self._counts = counts
        self._account_of = account_of
        self._candidates = candidates
        self._tickets = itertools.count()
        self._open: dict[int, tuple[str | None, int]] = {}  # each ticket's address and place
        self._held = Counter[int]()
        self._sockets: list[socket.socket] = []
        for place in range(1, places):
            self.set_empty(place, True)

    def listen(self, host: str, port: int) -> int:
        """Starts listening on each of the host's addresses, and returns the port."""
        found = socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
        for family, *_, address in dict.fromkeys(found):
            try:
                socket.socket(family).close()
            except OSError:
                continue  # this kernel has no IPv6
            listening = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
            listening.setblocking(False)
            self._sockets.append(listening)
            self._resume(listening)
        if not self._sockets:
            raise OSError("this kernel supports none of its addresses")
        return int(self._sockets[0].getsockname()[1])

    def _resume(self, listening: socket.socket) -> None:
        if listening in self._sockets:
            self._loop.add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_A_TURN):
            try:
                connection, (peer, *_) = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # out of descriptors or memory
                self._loop.remove_reader(listening)
                self._loop.call_later(_PAUSE_S, self._resume, listening)
                return
            self._assign(connection, peer)

    def _assign(self, connection: socket.socket, peer: str) -> None:
        ticket, places = next(self._tickets), self._candidates() or [0]
        turn = ticket % len(places)  # so that equals take turns
        place = min(places[turn:] + places[:turn], key=self._held.__getitem__)
        try:
            self._counts.add(address := self._account_of(peer))
        except HttpError as refusal:
            if not self._outboxes[place].is_empty:  # refusals must not pile up without a bound
                connection.close()
                return
            arrival = Arrival(peer, None, refusal)
        else:
            self._open[ticket] = address, place
            self._held[place] += 1
            arrival = Arrival(peer, ticket)
        self._outboxes[place].send(inbox.pack(connection, arrival))

    def move(self, ticket: int, place: int) -> None:
        if ticket in self._open:  # its new holder may already have closed it
            address, before = self._open[ticket]
            self._open[ticket] = address, place
            self._held[before] -= 1
            self._held[place] += 1

    def release(self, ticket: int) -> None:
        if ticket in self._open:
            address, place = self._open.pop(ticket)
            self._held[place] -= 1
            self._counts.remove(address)

    def release_all(self, place: int) -> None:
        for ticket in [ticket for ticket, held in self._open.items() if held[1] == place]:
            self.release(ticket)

    def set_empty(self, place: int, is_empty: bool) -> None:
        """While a place has no process, what is sent there goes on to the first."""
        end = self.inboxes[place][1]
        if is_empty:
            self._loop.add_reader(end, inbox.receive, end, self._outboxes[0].send)
        else:
            self._loop.remove_reader(end)

    def close(self) -> None:
        while self._sockets:
            self._loop.remove_reader(listening := self._sockets.pop())
            with contextlib.suppress(OSError):
                listening.close()
