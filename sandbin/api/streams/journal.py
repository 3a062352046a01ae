"""A WebSocket that follows an agent session's journal, and sends one event per message."""

import asyncio
from collections.abc import Awaitable, Callable

from sandbin._errors import SandbinError, StoreError
from sandbin.http.websocket import WebSocket
from sandbin.model.operations.agents import JournalPage
from sandbin.model.wire import encode, encode_exactly

_TRY_AGAIN_LATER = 1013


class JournalStream:
    def __init__(
        self,
        first: JournalPage,
        read_on: Callable[[int], Awaitable[JournalPage]],
        socket: WebSocket,
    ) -> None:
        self._socket = socket
        self._writable = asyncio.Event()
        self._following = asyncio.create_task(self._follow(first, read_on))

    async def _follow(
        self, page: JournalPage, read_on: Callable[[int], Awaitable[JournalPage]]
    ) -> None:
        try:
            while True:
                self._socket.send(*map(encode_exactly, page.events))
                while not self._socket.writable:
                    self._writable.clear()
                    await self._writable.wait()
                page = await read_on(page.next)
        except StoreError:
            self._socket.close(_TRY_AGAIN_LATER, "the database is unavailable")
        except SandbinError as error:
            self._refuse(str(error))

    def _refuse(self, message: str) -> None:
        self._socket.send(encode({"type": "error", "message": message}), then_close=True)

    def on_message(self, data: bytes) -> None:
        self._refuse("this socket only sends; POST a message to the session")

    def on_writable(self) -> None:
        self._writable.set()

    def on_close(self) -> None:
        self._following.cancel()
