"""The streams of a session's process that takes requests on a socket, in place of stdin."""

import os
import socket
from collections.abc import Sequence


class Duplex:
    """Owns the supervisor's ends: the socket, and the pipes of stdout and stderr. None blocks."""

    def __init__(self, fds: Sequence[int]) -> None:
        self.socket = socket.socket(fileno=fds[0])
        self.stdout, self.stderr = fds[1:]
        self.socket.setblocking(False)
        for pipe in fds[1:]:
            os.set_blocking(pipe, False)

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            self.socket.close()
            os.close(self.stdout)
            os.close(self.stderr)
