"""The socket that brings an interpreter requests, and the pipe that takes its answers.

Each frame is a line with its kind and its length, and then that many bytes of UTF-8. The byte 0xff,
which UTF-8 never has, may begin a message of frames. It voids the one before if that was cut short.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

FD, ANSWERS_FD = 3, 4
# The supervisor may send these single bytes while a cell runs.
INTERRUPT, STOP = b"\3", b"\4"
_sending = allocate_lock()  # any thread may display something


def frame(kind: str, text: str = "") -> bytes:
    data = text.encode(errors="backslashreplace")
    return b"%b %d\n%b" % (kind.encode(), len(data), data)


def send(data: bytes) -> None:
    with _sending:
        rest = memoryview(b"\xff" + data)
        while rest:
            rest = rest[os.write(ANSWERS_FD, rest) :]


def _read() -> bytes:
    if not (data := os.read(FD, 1 << 16)):
        os._exit(0)
    return data


def receive() -> tuple[str, str]:
    """Waits for a request. The supervisor sends no other until this one is answered."""
    data = b""
    while b"\n" not in data:
        data += _read()
    heading, _, first = data.lstrip(INTERRUPT + STOP).partition(b"\n")
    (kind, length), body = heading.split(), bytearray(first)
    while len(body) < int(length):
        body += _read()
    return kind.decode(), body.decode()


def reset_after_fork() -> None:
    global _sending
    _sending = allocate_lock()  # a thread that held it is gone
