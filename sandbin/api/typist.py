"""Types a WebSocket's input into a run, and stops reading the socket while the run is behind."""

from sandbin._errors import BadRequest
from sandbin.engine.stdin import MAX_UNREAD_BYTES, Stdin
from sandbin.http.websocket import WebSocket


class Typist:
    def __init__(self, socket: WebSocket, stdin: Stdin) -> None:
        self._socket = socket
        self._stdin = stdin
        self._holding = False

    def type(self, data: bytes) -> None:
        stdin = self._stdin
        if stdin.overflows_with(data):
            raise BadRequest(
                f"the program would have over {MAX_UNREAD_BYTES} bytes of stdin unread"
            )
        stdin.write(data)
        if stdin.full and not self._holding:
            self._holding = True
            self._socket.hold_input(True)
            stdin.when_room(self._release)

    def leave(self) -> None:
        self._stdin.stop_waiting(self._release)

    def _release(self) -> None:
        self._holding = False
        self._socket.hold_input(False)
