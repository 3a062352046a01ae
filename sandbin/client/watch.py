"""Follows a run on a server over a WebSocket, and reconnects whenever that drops."""

import asyncio
import contextlib
import json
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Self

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from sandbin._errors import BadRequest, NotFound, SandbinError, ServerError
from sandbin.client.calls import RetryingCaller, pauses
from sandbin.client.remote import Remote
from sandbin.client.replay import Deduplicator
from sandbin.client.transport import CONNECT_S, keep_alive
from sandbin.model.events import Event, Finished, Result
from sandbin.model.values import check_text
from sandbin.model.wire import Json, content_to_json, event_from_json

_PIECE_BYTES = 65536


async def open_websocket(
    remote: Remote, *segments: str, with_login: bool = False
) -> ClientConnection:
    login = remote.headers.get("Authorization") if with_login else None
    socket = await connect(
        f"{'wss' if remote.secure else 'ws'}://{remote.parts.netloc}{remote.target(*segments)}",
        additional_headers={"Authorization": login.decode(errors="surrogateescape")}
        if login
        else None,
        ssl=remote.tls,
        open_timeout=CONNECT_S,
        close_timeout=1,
        max_size=None,
        proxy=None,
        compression=None,
        ping_interval=None,  # a server that pauses reading stdin cannot answer pings
    )
    keep_alive(socket.transport.get_extra_info("socket"))
    return socket


class AsyncRemoteRun:
    """A run on a server, for async code. Await it to get its `id`, and iterate for its events.

    Leaving its `async with` block cancels the run, unless it came from `attach`.
    """

    def __init__(self, caller: RetryingCaller, run: str | Callable[[], Awaitable[str]]) -> None:
        """`run` is an existing run's id, or a function that starts a run and returns its id."""
        self._caller = caller
        self._id = run if isinstance(run, str) else None
        self._owned = self._id is None
        self._heard = False  # whether the server has confirmed that the run exists
        self._socket: ClientConnection | None = None
        self._events: deque[Event] = deque()  # bounded by the run's own limits
        self._outcome: Result | SandbinError | None = None
        self._changed = asyncio.Event()
        self._sending = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._follower = asyncio.create_task(self._follow(run))
        self._follower.add_done_callback(self._on_followed)

    @property
    def id(self) -> str:
        """The run's id. Raises `SandbinError` until the server has accepted the run."""
        if self._id is None:
            raise SandbinError("the run has no id until the server accepts it; await it first")
        return self._id

    async def send(self, data: str | bytes) -> None:
        """Write to the program's stdin. The data arrives exactly once, even after a reconnect.

        Args:
            data: Bytes, or text to send as UTF-8.
        """
        data = data if isinstance(data, bytes) else check_text("stdin", data).encode()
        async with self._sending:
            for start in range(0, len(data), _PIECE_BYTES):
                piece = content_to_json(data[start : start + _PIECE_BYTES])
                message = {"type": "stdin", "text": piece["content"], "encoding": piece["encoding"]}
                await self._deliver(message | {"id": secrets.token_hex(8)})
        if isinstance(self._outcome, SandbinError):
            raise self._outcome

    def close_stdin(self) -> None:
        """Close the program's stdin, so that it reads end-of-file."""
        self._run_errand(self._close_stdin())

    def cancel(self) -> None:
        """Stop the program. The run then finishes with the verdict `killed`."""
        self._run_errand(self._cancel())

    async def result(self) -> Result:
        """Wait for the run to end, and return its result.

        Raises:
            ServerError: The connection was lost for longer than `max_wait_s`.
        """
        await self._until(lambda: False)
        if not isinstance(self._outcome, Result):
            raise self._outcome or AssertionError
        return self._outcome

    def __await__(self) -> Generator[object, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._until(lambda: bool(self._id) if self._owned else self._heard)
        except asyncio.CancelledError:
            if self._owned:  # the caller never gets the run, so could not cancel it
                self.cancel()
            raise
        if isinstance(self._outcome, SandbinError):
            raise self._outcome
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._owned:
                await self._cancel()
        finally:
            await self._let_go()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._until(lambda: bool(self._events))
        if self._events:
            return self._events.popleft()
        raise self._outcome if isinstance(self._outcome, SandbinError) else StopAsyncIteration

    async def _let_go(self) -> None:
        """Stop following the run. A pending cancel or close of stdin gets a moment to finish."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)
        tasks = [self._follower, *self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self._outcome is None and not condition():
            await self._changed.wait()

    def _run_errand(self, errand: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(errand))
        task.add_done_callback(self._tasks.discard)

    async def _close_stdin(self) -> None:
        async with self._sending:
            await self._deliver({"type": "stdin_close"})

    async def _cancel(self) -> None:
        """Cancel over HTTP first, because the WebSocket may be blocked by unread stdin."""
        await self._until(lambda: self._id is not None)
        if self._id and not isinstance(self._outcome, Result) and not await self._delete():
            await self._deliver({"type": "cancel"})

    async def _delete(self) -> bool:
        with contextlib.suppress(SandbinError):
            return await self._caller.call(bool, "DELETE", "runs", self.id)
        return False

    async def _deliver(self, message: Json) -> None:
        """Send a message, and send it again after a reconnect until the server has it.

        A pong shows that the message arrived. The server drops a repeat by its id.
        """
        failed = None
        while True:
            await self._until(lambda: self._socket not in (None, failed))  # noqa: B023
            if self._outcome or not (socket := self._socket):
                return
            with contextlib.suppress(ConnectionClosed):
                await socket.send(json.dumps(message))
                await (await socket.ping())
                return
            failed = socket

    async def _follow(self, run: str | Callable[[], Awaitable[str]]) -> None:
        self._id = run if isinstance(run, str) else await run()
        self._notify()
        seen, backoff = Deduplicator(), pauses()
        # When attaching, do not retry the first connection: the address may simply be wrong.
        deadline = time.monotonic() + (self._caller.max_wait_s if self._owned else 0)
        while True:
            try:
                socket = await open_websocket(self._caller.remote, "runs", self.id, "stream")
            except (OSError, EOFError, WebSocketException) as error:
                refused = isinstance(error, InvalidStatus) and error.response.status_code < 429
                if refused or time.monotonic() >= deadline:
                    where = f"run {self.id} on {self._caller.remote.url}"
                    raise ServerError(f"cannot follow {where}: {error}") from None
            else:
                if await self._listen(socket, seen):
                    return
                deadline = time.monotonic() + self._caller.max_wait_s
            await asyncio.sleep(next(backoff))

    async def _listen(self, socket: ClientConnection, seen: Deduplicator) -> bool:
        """Read events from one connection, and return whether the run finished."""
        seen.reconnected()
        try:
            self._socket = socket
            self._notify()
            while self._outcome is None:
                self._take(await socket.recv(), seen)
            await socket.close()
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                raise BadRequest(
                    "the server takes no message this large; send less at once"
                ) from None
        finally:
            self._socket = None
            socket.transport.abort()
        return self._outcome is not None

    def _take(self, frame: str | bytes, seen: Deduplicator) -> None:
        message = json.loads(frame)
        if message["type"] == "error":
            kind = NotFound if message["message"] == "unknown run id" else ServerError
            raise kind(message["message"])
        self._heard = True
        if event := event_from_json(message):
            self._events += seen.news(event)
            if isinstance(event, Finished):
                self._outcome = event.result
            self._notify()

    def _on_followed(self, follower: asyncio.Task[None]) -> None:
        if follower.cancelled():
            error: BaseException | None = SandbinError("this run is no longer being followed")
        elif (error := follower.exception()) and not isinstance(error, SandbinError):
            error = ServerError(
                f"{self._caller.remote.url} did not speak as sandbin does: {error!r}"
            )
        if self._outcome is None and isinstance(error, SandbinError):
            self._outcome = error
        self._notify()
