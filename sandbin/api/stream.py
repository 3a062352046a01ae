"""One WebSocket that watches one run."""

import asyncio
import logging

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin._wire import encode
from sandbin.api.typist import Typist
from sandbin.http.websocket import WebSocket
from sandbin.service.archive import Archive
from sandbin.service.record import RunRecord
from sandbin.submission.reader import ENCODINGS
from sandbin.submission.values import check_choice, read_bytes, read_object

_log = logging.getLogger("sandbin")

_BATCH_BYTES = 65536


def _finished(result_json: bytes) -> bytes:
    return b'{"type":"finished","result":%b}' % result_json


def _error(message: str) -> bytes:
    return encode({"type": "error", "message": message})


class LiveStream:
    def __init__(self, socket: WebSocket, record: RunRecord) -> None:
        self._socket = socket
        self._record = record
        self._sent = 0
        self._position: int | None = None
        self._typist = Typist(socket, record.run.stdin)
        record.watchers.add(self.on_writable)
        self.on_writable()

    def on_writable(self) -> None:
        record = self._record
        while self._socket.writable:
            frames, size = [], 0
            position = record.position
            if position is not None and (self._position is None or position < self._position):
                self._position = position
                frames.append(encode({"type": "queued", "position": position}))
            while self._sent < len(record.frames) and size < _BATCH_BYTES:
                frames.append(record.frames[self._sent])
                size += len(frames[-1])
                self._sent += 1
            caught_up = self._sent == len(record.frames)
            if caught_up and record.result_json:
                self._socket.send(*frames, _finished(record.result_json), then_close=True)
            elif frames:
                self._socket.send(*frames)
            if caught_up:
                return

    def on_message(self, data: bytes) -> None:
        run = self._record.run
        try:
            message = read_object(data, "the message")
            match message.get("type"):
                case "stdin":
                    encoding = check_choice("encoding", message.get("encoding"), ENCODINGS)
                    self._write_stdin(
                        read_bytes("text", message.get("text"), encoding), message.get("id")
                    )
                case "stdin_close":
                    run.stdin.close()
                case "cancel":
                    run.cancel()
                case other:
                    raise BadRequest(f"type is {quote(other)}; use stdin, stdin_close or cancel")
        except BadRequest as error:
            self._socket.send(_error(str(error)), then_close=True)

    def _write_stdin(self, data: bytes, input_id: object) -> None:
        seen = self._record.recent_inputs
        if input_id is not None and (not isinstance(input_id, str) or len(input_id) > 64):
            raise BadRequest(f"id is {quote(input_id)}; it must be a string of up to 64 characters")
        if input_id not in seen:
            self._typist.type(data)
            if input_id is not None:
                seen.append(input_id)

    def on_close(self) -> None:
        self._record.watchers.discard(self.on_writable)
        self._typist.leave()


class LateStream:
    """Joined after the end, or to a run that never was."""

    def __init__(self, socket: WebSocket, archive: Archive, run_id: str) -> None:
        self._socket = socket
        self._lookup: asyncio.Task[None] | None = None
        if recent := archive.recent_result(run_id):
            socket.send(_finished(recent), then_close=True)
        else:
            self._lookup = asyncio.create_task(self._look_up(archive, run_id))

    async def _look_up(self, archive: Archive, run_id: str) -> None:
        try:
            result_json = await archive.result(run_id)
            frame = _finished(result_json) if result_json else _error("unknown run id")
        except OSError as error:
            _log.error("a permalink could not be read: %s", error.strerror)
            frame = _error(f"the run's record could not be read: {error.strerror}")
        self._socket.send(frame, then_close=True)

    def on_message(self, data: bytes) -> None:
        """Input for a run that has ended goes nowhere."""

    def on_writable(self) -> None:
        """There is only the one message."""

    def on_close(self) -> None:
        if self._lookup:
            self._lookup.cancel()
