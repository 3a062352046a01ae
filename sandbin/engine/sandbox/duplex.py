"""The streams of a session's process that takes requests on a socket, in place of stdin."""

import asyncio
import os
import socket
from collections.abc import Sequence


class Duplex:
    """Owns the supervisor's ends: the socket, which only sends, and three pipes. None blocks."""

    def __init__(self, fds: Sequence[int]) -> None:
        self.socket = socket.socket(fileno=fds[0])
        self.stdout, self.stderr, self.answers = fds[1:]
        self.socket.setblocking(False)
        for pipe in fds[1:]:
            os.set_blocking(pipe, False)

    async def read_answer(self, most_bytes: int) -> bytes:
        """Always lets the loop run first, so that an endless answer cannot hold it."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.answers, readable.set)
        try:
            while True:
                await readable.wait()
                try:
                    return os.read(self.answers, most_bytes)
                except BlockingIOError:  # the guest can read its own pipe
                    readable.clear()
        finally:
            loop.remove_reader(self.answers)

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            self.socket.close()
            for pipe in (self.stdout, self.stderr, self.answers):
                os.close(pipe)
