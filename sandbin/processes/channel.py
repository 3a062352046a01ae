"""Messages and calls between the coordinator and one engine process.

Both ends are sandbin's own processes, and no guest holds the socket, so values are pickled.
"""

import asyncio
import itertools
import pickle
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

_LENGTH = struct.Struct("Q")
_READ_BYTES = 65536

Handlers = dict[str, Callable[..., Any]]
OnAnswer = Callable[[Any], None]  # gets the value, or the exception


class ChannelClosed(Exception):
    """The other process has ended."""


class Channel:
    """Sends all the messages of one turn of the event loop together, in order."""

    def __init__(self, end: socket.socket, on_close: Callable[[], None]) -> None:
        end.setblocking(False)
        self.handlers: Handlers = {}
        self.after_batch: Callable[[], None] = lambda: None
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._socket = end
        self._on_close = on_close
        self._batch: list[tuple[str, int, Any]] = []  # a name or "", a call's number or 0, values
        self._unsent = bytearray()
        self._unread = bytearray()
        self._numbers = itertools.count(1)
        self._calls: dict[int, OnAnswer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_reading = False

    def start_reading(self) -> None:
        self._loop.add_reader(self._socket, self._read)

    def send(self, name: str, *arguments: object) -> None:
        self._add(name, 0, arguments)

    def request(self, on_answer: OnAnswer, name: str, *arguments: object) -> None:
        """Makes a call. `on_answer` runs before any message that was sent after the answer."""
        if self.is_closed:
            on_answer(ChannelClosed())
        else:
            self._calls[number := next(self._numbers)] = on_answer
            self._add(name, number, arguments)

    def call(self, name: str, *arguments: object) -> Awaitable[Any]:
        """Returns what the other end's handler returns, or raises what it raises."""
        answer = self._loop.create_future()
        self.request(lambda value: settle(answer, value), name, *arguments)
        return answer

    def _add(self, name: str, number: int, value: object) -> None:
        if not self._batch and not self._is_reading:
            self._loop.call_soon(self.flush)
        self._batch.append((name, number, value))

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch and not self.is_closed:
            try:
                data, was_waiting = pickle.dumps(batch), bool(self._unsent)
            except Exception:
                self._loop.call_soon(self._end)  # the two ends no longer agree
                raise
            self._unsent += _LENGTH.pack(len(data)) + data
            if not was_waiting and not self._write():
                self._loop.add_writer(self._socket, self._write_more)

    def _write(self) -> bool:
        """Returns whether nothing is left to write."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # reading will notice
            self._unsent.clear()
        return not self._unsent

    def _write_more(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket)

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._end()
            return
        self._unread += data
        self._is_reading = True  # answers leave at the end, without another turn of the loop
        try:
            while len(self._unread) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
                if len(self._unread) < end:
                    break
                batch = pickle.loads(self._unread[_LENGTH.size : end])
                del self._unread[:end]
                for message in batch:
                    self._handle(*message)
            self.after_batch()
        except Exception:
            self._end()  # the two ends no longer agree
            raise
        finally:
            self._is_reading = False
            self.flush()

    def _handle(self, name: str, number: int, value: Any) -> None:
        if not name:
            self._calls.pop(number)(value)
        elif not number:
            self.handlers[name](*value)
        else:
            try:
                answer = self.handlers[name](*value)
            except Exception as error:
                answer = error
            if isinstance(answer, Coroutine):
                self._tasks.add(task := self._loop.create_task(self._answer(number, answer)))
                task.add_done_callback(self._tasks.discard)
            else:
                self._add("", number, answer)

    async def _answer(self, number: int, work: Awaitable[object]) -> None:
        try:
            self._add("", number, await work)
        except Exception as error:
            self._add("", number, error)

    def _end(self) -> None:
        if not self.is_closed:
            self.close()
            self._on_close()

    def close(self) -> None:
        if self.is_closed:
            return
        self.flush()
        self.is_closed = True
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        while self._calls:
            self._calls.popitem()[1](ChannelClosed())


def settle(future: asyncio.Future[Any], value: object) -> None:
    """Gives a future a call's answer, unless its caller has stopped waiting."""
    if not future.done():
        future.set_exception(value) if isinstance(value, Exception) else future.set_result(value)
