"""Limits the time spent on clients' input, so that no amount of it delays runs' deadlines."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from sandbin.http.layer import ProtocolLayer

_READ_BYTES = 8192  # a few milliseconds' work if it is all empty frames or one-byte chunks
_BUDGET_S = 0.025  # with much less, an overloaded server could not keep up with its refusals
_GATHER_S = 0.003


class ReadScheduler:
    """Gives input a time budget in each event loop iteration. The rest waits in arrival order."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_READ_BYTES))
        self._spent_s = 0.0
        self._waiting: deque[Callable[[], None]] = deque()
        self._gathered: list[Callable[[], None]] = []

    def gather(self, work: Callable[[], None]) -> None:
        """Delays work briefly to batch it. Refusals cost less while the CPU caches are warm."""
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_S, self._release)
        self._gathered.append(work)

    def _release(self) -> None:
        gathered, self._gathered = self._gathered, []
        for work in gathered:
            self.take(work)

    def take(self, work: Callable[[], None]) -> None:
        if self._waiting or self._spent_s > _BUDGET_S:
            self.defer(work)
        else:
            self._do(work)

    def defer(self, work: Callable[[], None]) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._waiting.append(work)

    def _do(self, work: Callable[[], None]) -> None:
        began = time.perf_counter()
        work()
        self._spent_s += time.perf_counter() - began

    def _next_turn(self) -> None:
        self._spent_s = 0
        try:
            while self._waiting and self._spent_s <= _BUDGET_S:
                try:
                    self._do(self._waiting[0])
                finally:
                    self._waiting.popleft()  # last, so `defer` does not schedule a second pass
        finally:
            if self._waiting:
                asyncio.get_running_loop().call_soon(self._next_turn)


class ThrottledProtocol(ProtocolLayer, asyncio.BufferedProtocol):
    def __init__(self, scheduler: ReadScheduler, above: asyncio.Protocol) -> None:
        super().__init__(above)
        self._scheduler = scheduler
        self._unread: deque[bytes] = deque()  # an empty one is the end of input
        self._paused_above = self._paused = False
        self.was_refused = False  # its last request got a 429, so the next probably will too

    @property
    def unread(self) -> bytes:
        """What has been read from the socket, and still waits for its turn."""
        return b"".join(self._unread)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scheduler.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._receive(bytes(self._scheduler.buffer[:nbytes]))

    def eof_received(self) -> bool:
        self._receive(b"")
        return True

    def _receive(self, data: bytes) -> None:
        self._unread.append(data)
        if len(self._unread) > 1:
            self._throttle()
        elif self.was_refused:
            self.was_refused = False
            self._scheduler.gather(self._pass_on)
        else:
            self._scheduler.take(self._pass_on)

    def _pass_on(self) -> None:
        data = self._unread.popleft()
        if self._below.is_closing():
            return
        try:
            if data:
                self._above.data_received(data)
            elif not self._above.eof_received():
                self.close()
        except Exception:
            self.abort()
            raise
        if self._unread:
            self._scheduler.defer(self._pass_on)
        if self._paused:
            self._throttle()

    def pause_reading(self) -> None:
        self._paused_above = True
        self._throttle()

    def resume_reading(self) -> None:
        self._paused_above = False
        if self._paused:
            self._throttle()

    def _throttle(self) -> None:
        if self._paused != (paused := self._paused_above or len(self._unread) > 1):
            self._paused = paused
            (self._below.pause_reading if paused else self._below.resume_reading)()
