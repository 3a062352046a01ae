"""One WebSocket that watches one run."""

import asyncio
import logging

from sandbin._errors import BadRequest
from sandbin.api.streams.stdin_forwarder import StdinForwarder
from sandbin.http.websocket import WebSocket
from sandbin.model.lazy_json import Encoded
from sandbin.model.values import read_object
from sandbin.model.wire import encode
from sandbin.service.backend import ResultStore
from sandbin.service.messages import Controls, handle_message
from sandbin.service.refusal import Refusal
from sandbin.service.transcript import Transcript, finished_frame

_log = logging.getLogger("sandbin")

_BATCH_BYTES = 65536
_TRY_AGAIN_LATER = 1013


def _error(message: str) -> bytes:
    return encode({"type": "error", "message": message})


class LiveStream:
    """Sends a transcript to a WebSocket as it grows, and passes the client's input to the run."""

    def __init__(self, socket: WebSocket, record: Transcript, run: Controls) -> None:
        self._socket = socket
        self._run = run
        self._record = record
        self._sent = 0
        self._position: int | None = None
        self._stdin_forwarder = StdinForwarder(socket, run.stdin)
        record.watchers.add(self.on_writable)
        self.on_writable()

    def on_writable(self) -> None:
        record = self._record
        while self._socket.writable:
            frames: list[Encoded] = []
            position = record.position
            if position is not None and (self._position is None or position < self._position):
                self._position = position
                frames.append(encode({"type": "queued", "position": position}))
            unsent, self._sent, caught_up = record.read(self._sent, _BATCH_BYTES)
            frames += unsent
            if caught_up and record.result_json:
                self._socket.send(*frames, finished_frame(record.result_json), then_close=True)
            elif frames:
                self._socket.send(*frames)
            if caught_up:
                return

    def on_message(self, data: bytes) -> None:
        try:
            handle_message(read_object(data, "the message"), self._run, self._stdin_forwarder.write)
        except BadRequest as error:
            self._socket.send(_error(str(error)), then_close=True)

    def on_close(self) -> None:
        self._record.watchers.discard(self.on_writable)
        self._stdin_forwarder.close()


class EndedStream:
    """Sends a result that is already known, and closes the WebSocket."""

    def __init__(self, result_json: Encoded, socket: WebSocket) -> None:
        socket.send(finished_frame(result_json), then_close=True)

    def on_message(self, data: bytes) -> None:
        """Ignores input, since the run has ended."""

    def on_writable(self) -> None:
        """Does nothing: the only message has been sent."""

    def on_close(self) -> None:
        """Does nothing: there is nothing to release."""


class LateStream(EndedStream):
    """Looks up and sends the result of a run that has ended, or an error if it is unknown."""

    def __init__(self, socket: WebSocket, archive: ResultStore, run_id: str) -> None:
        self._socket = socket
        self._lookup: asyncio.Task[None] | None = None
        if recent := archive.recent_result(run_id):
            super().__init__(recent, socket)
        else:
            self._lookup = asyncio.create_task(self._look_up(archive, run_id))

    async def _look_up(self, archive: ResultStore, run_id: str) -> None:
        try:
            result_json = await archive.result(run_id)
            frame = finished_frame(result_json) if result_json else _error("unknown run id")
        except OSError as error:
            _log.error("a permalink could not be read: %s", error.strerror)
            frame = _error(f"the run's record could not be read: {error.strerror}")
        except Refusal:  # send no error message, so that the client reconnects
            self._socket.close(_TRY_AGAIN_LATER, "the cluster is unavailable")
            return
        self._socket.send(frame, then_close=True)

    def on_close(self) -> None:
        if self._lookup:
            self._lookup.cancel()
