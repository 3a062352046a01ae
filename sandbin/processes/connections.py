"""An engine process's connections: those that it is sent, and those that it passes on."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence

from sandbin._shared import SharedNumbers
from sandbin.http.handover import Arrival
from sandbin.http.messages import Elsewhere, HttpError, Request, Response
from sandbin.http.server import Application, HandlerResult, Server, ServerLimits
from sandbin.http.tls import Certificate
from sandbin.processes import inbox
from sandbin.processes.coordinator import ServerDetails
from sandbin.processes.member import Member

_SMALL_BYTES = 65536


class Connections:
    """Stands between the HTTP server and its application."""

    def __init__(
        self,
        member: Member,
        application: Application,
        bounds: ServerLimits,
        certificate: Certificate | None,
    ) -> None:
        details: ServerDetails = member.details
        self._loop = asyncio.get_running_loop()
        self._channel = member.channel
        self._application = application
        self._inbox = socket.socket(fileno=details.inbox_fd)
        self._outboxes = [inbox.Outbox(socket.socket(fileno=fd)) for fd in details.outbox_fds]
        self._adopting: set[asyncio.Task[None]] = set()
        self._moving_bytes = SharedNumbers(details.moving_fd, member.index)
        self._most_bytes = bounds.buffered_bytes
        self._pass_on_to: int | None = None
        self.server = Server(self, bounds, certificate)
        self.server.handovers = self
        member.channel.handlers["pass on"] = self._on_pass_on
        self._loop.add_reader(self._inbox, inbox.receive, self._inbox, self._on_parcel)

    @property
    def is_idle(self) -> bool:
        has_unsent = not all(outbox.is_empty for outbox in self._outboxes)
        return not (self.server.connections or self._adopting or has_unsent)

    def _on_parcel(self, parcel: inbox.Parcel) -> None:
        label = inbox.label_of(parcel)
        self._moving_bytes.own -= label.file_bytes
        if len(parcel.fds) != 1 + bool(label.file_bytes):
            self.release(label.ticket)
            return
        self._adopting.add(task := self._loop.create_task(self._adopt(*inbox.unpack(parcel))))
        task.add_done_callback(self._adopting.discard)

    async def _adopt(self, connection: socket.socket, arrival: Arrival) -> None:
        with contextlib.suppress(OSError):  # the client has gone already
            if connection.family != socket.AF_UNIX:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        await self.server.adopt(connection, arrival)

    def has_room(self, request: Request) -> bool:
        return len(request.body) <= _SMALL_BYTES or self._moving_bytes.total < self._most_bytes

    def send(self, process: int, connection: socket.socket, arrival: Arrival) -> None:
        try:
            parcel = inbox.pack(connection, arrival)
        except OSError:
            self.release(arrival.ticket)
            return
        self._moving_bytes.own += inbox.label_of(parcel).file_bytes
        if arrival.ticket is not None:
            self._channel.send("connection moved", arrival.ticket, process)
        self._outboxes[process].send(parcel)

    def release(self, ticket: int | None) -> None:
        if ticket is not None:
            self._channel.send("connection closed", ticket)

    def _on_pass_on(self, process: int) -> None:
        self._pass_on_to = process

    def handle(self, request: Request) -> HandlerResult:
        is_cheap = len(request.body) <= _SMALL_BYTES and not request.has_moved
        if self._pass_on_to is not None and request.method == "POST" and is_cheap:
            process, self._pass_on_to = self._pass_on_to, None
            raise Elsewhere(process)
        return self._application.handle(request)

    def describe(self, error: HttpError, request: Request | None) -> Response:
        return self._application.describe(error, request)

    def common_headers(self, request: Request) -> Sequence[tuple[str, str]]:
        return self._application.common_headers(request)

    def streams_body(self, head: Request) -> bool:
        return self._application.streams_body(head)

    def account_of(self, peer: str) -> str | None:
        return self._application.account_of(peer)

    def stop_receiving(self) -> None:
        self._loop.remove_reader(self._inbox)
