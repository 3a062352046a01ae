"""Forwards a WebSocket's input to a run's stdin, and pauses reading while the buffer is full."""

from sandbin.http.websocket import WebSocket
from sandbin.service.messages import StdinWriter


class StdinForwarder:
    def __init__(self, socket: WebSocket, stdin: StdinWriter) -> None:
        self._socket = socket
        self._stdin = stdin
        self._holding = False

    def write(self, data: bytes, input_id: str | None = None) -> None:
        stdin = self._stdin
        stdin.offer(data, input_id)
        if stdin.full and not self._holding:
            self._holding = True
            self._socket.hold_input(True)
            stdin.when_room(self._release)

    def close(self) -> None:
        self._stdin.stop_waiting(self._release)

    def _release(self) -> None:
        self._holding = False
        self._socket.hold_input(False)
