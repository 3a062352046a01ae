"""A WebSocket that follows a workspace command on a worker, by polling for its events."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from sandbin._errors import SandbinError
from sandbin.http.websocket import WebSocket
from sandbin.model.operations.workspaces import CommandEvents, SendInput, WatchCommand
from sandbin.model.values import read_object
from sandbin.model.wire import Json, encode, encode_exactly
from sandbin.service.refusal import Refusal
from sandbin.workspace.service import Handler, OperationCall, answer_to

_TRY_AGAIN_LATER = 1013


class RelayedStream:
    def __init__(
        self, perform: Handler, call: OperationCall[WatchCommand], socket: WebSocket
    ) -> None:
        self._perform = perform
        self._call = call
        self._command: Json = vars(call.operation)
        self._socket = socket
        self._writable = asyncio.Event()
        self._unsent: deque[bytes] = deque()  # the socket is not read until this is empty
        self._telling: asyncio.Task[None] | None = None
        self._watching = asyncio.create_task(self._guarded(self._watch))

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Refusal:
            self._socket.close(_TRY_AGAIN_LATER, "the cluster is unavailable")
        except SandbinError as error:
            self._socket.send(encode({"type": "error", "message": str(error)}), then_close=True)

    async def _watch(self) -> None:
        place = 0
        while True:
            while not self._socket.writable:
                self._writable.clear()
                await self._writable.wait()
            answer = await answer_to(
                CommandEvents(**self._command, after=place), self._perform, self._call
            )
            events, place = answer.events, answer.next
            is_over = bool(events) and events[-1]["type"] == "finished"
            self._socket.send(*map(encode_exactly, events), then_close=is_over)
            if is_over:
                return

    async def _tell(self) -> None:
        while self._unsent:
            message = read_object(self._unsent.popleft(), "the message")
            await self._perform(self._call.instead(SendInput(**self._command, message=message)))
        self._telling = None
        self._socket.hold_input(False)

    def on_message(self, data: bytes) -> None:
        self._unsent.append(data)
        self._socket.hold_input(True)
        self._telling = self._telling or asyncio.create_task(self._guarded(self._tell))

    def on_writable(self) -> None:
        self._writable.set()

    def on_close(self) -> None:
        self._watching.cancel()
