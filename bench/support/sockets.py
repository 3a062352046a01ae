"""A minimal WebSocket client, so that its own cost hides little; and a bare echo server."""

import asyncio
import contextlib
import json
import multiprocessing
import socket
from collections.abc import Iterator

from websockets.asyncio.server import ServerConnection, serve

from sandbin.model.wire import Json

_HANDSHAKE = (
    "GET {} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
_TEXT = 1


class Socket:
    def __init__(self, port: int, path: str) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket.connect(("127.0.0.1", port))
        self._socket.sendall(_HANDSHAKE.format(path).encode())
        self._file = self._socket.makefile("rb")
        if b" 101 " not in self._file.readline():
            raise ConnectionError("the upgrade was refused")
        while self._file.readline().strip():
            pass

    def send(self, message: Json) -> None:
        data = json.dumps(message).encode()
        self._socket.sendall(bytes([0x80 | _TEXT, 0x80 | len(data), 0, 0, 0, 0]) + data)

    def receive(self) -> Json:
        while True:
            first, size = self._file.read(2)
            if size > 125:
                size = int.from_bytes(self._file.read(2 if size == 126 else 8))
            data = self._file.read(size)
            if first & 0xF == _TEXT:
                return dict(json.loads(data))

    def close(self) -> None:
        self._file.close()
        self._socket.close()


def _echo_forever(listener: socket.socket) -> None:
    async def echo(connection: ServerConnection) -> None:
        with contextlib.suppress(Exception):
            async for message in connection:
                await connection.send(message)

    async def main() -> None:
        await (await serve(echo, sock=listener, compression=None)).serve_forever()

    asyncio.run(main())


@contextlib.contextmanager
def echo_server() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=_echo_forever, args=[listener]
        )
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()
