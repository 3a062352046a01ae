"""A front end's copy of a run's event stream, and its means of sending input to that run."""

import asyncio
import contextlib
import json
import secrets
from collections import deque
from collections.abc import Callable

from sandbin.cluster import endings
from sandbin.cluster.link import PAUSE_S, Unavailable
from sandbin.cluster.node import Node
from sandbin.engine.execution.stdin import HIGH_WATER_BYTES, MAX_UNREAD_BYTES, too_much_unread
from sandbin.model.events import Compilation, Event
from sandbin.model.wire import encode, event_from_json, result_to_json
from sandbin.service.backend import LiveRun, ResultStore

COMPILED = b'{"type":"compiled",'  # read by front ends, and never sent to clients
_FULL_PAUSE_S = 0.02
_BYTES_FOR_AN_INPUT = 200


class _RemoteInput:
    def __init__(self, node: Node, run_id: str) -> None:
        self._node = node
        self._run_id = run_id
        self._unsent: deque[tuple[str, bytes, str]] = deque()
        self._unsent_bytes = self._untaken_bytes = 0  # buffered here, and buffered in Redis
        self._is_closed = False
        self._sending: asyncio.Task[None] | None = None
        self._senders: list[Callable[[], None]] = []

    @property
    def full(self) -> bool:
        return self._unsent_bytes + self._untaken_bytes > HIGH_WATER_BYTES

    def offer(self, data: bytes, input_id: str | None = None) -> None:
        if self.full and self._unsent_bytes + self._untaken_bytes + len(data) > MAX_UNREAD_BYTES:
            raise too_much_unread()
        if data and not self._is_closed:
            self._add("stdin", data, secrets.token_hex(8) if input_id is None else ascii(input_id))

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._add("close", b"", "close")

    def when_room(self, callback: Callable[[], None]) -> None:
        self._senders.append(callback)
        self._wake_senders()

    def stop_waiting(self, callback: Callable[[], None]) -> None:
        self._senders = [sender for sender in self._senders if sender != callback]

    def _add(self, what: str, data: bytes, input_id: str) -> None:
        self._unsent.append((what, data, input_id))
        self._unsent_bytes += len(data) + _BYTES_FOR_AN_INPUT
        self._sending = self._sending or self._node.spawn(self._send_all())

    def _wake_senders(self) -> None:
        while self._senders and not self.full:
            self._senders.pop(0)()

    async def _send_all(self) -> None:
        while self._unsent or self.full:
            if self._untaken_bytes > HIGH_WATER_BYTES:
                await asyncio.sleep(_FULL_PAUSE_S)
                untaken = await self._node.link.call_with_retry(
                    "tell", self._run_id, "nothing", "", ""
                )
            else:
                untaken = await self._node.link.call_with_retry(
                    "tell", self._run_id, *self._unsent[0]
                )
                self._unsent_bytes -= len(self._unsent.popleft()[1]) + _BYTES_FOR_AN_INPUT
            if untaken is None:
                self._unsent.clear()
                self._unsent_bytes, self._is_closed = 0, True
            self._untaken_bytes = untaken or 0
            self._wake_senders()
        self._sending = None


class _RemoteRun:
    def __init__(self, node: Node, run_id: str) -> None:
        self._node = node
        self._id = run_id
        self.stdin = _RemoteInput(node, run_id)
        self.compilation: Compilation | None = None
        self.is_out_of_reach = False

    def cancel(self) -> None:
        async def cancel() -> None:
            if (
                await self._node.link.call_with_retry("tell", self._id, "cancel", "", "cancel")
                is None
            ):
                await endings.conclude(self._node.link, self._id)

        if not self.is_out_of_reach:
            self.is_out_of_reach = True
            self._node.spawn(cancel())

    def signal(self, number: int) -> bool:
        """Sends a signal. The worker holds it if the guest has not started yet."""
        told = "signal", int(number), secrets.token_hex(8)
        self._node.spawn(self._node.link.call_with_retry("tell", self._id, *told))
        return True


class Mirror(LiveRun):
    """A local copy of the transcript of a run that is queued in Redis or running on a worker."""

    run: _RemoteRun

    def __init__(
        self,
        node: Node,
        run_id: str,
        listener: Callable[[Event], None] | None,
        on_end: Callable[[str], object],
        results: ResultStore,
    ) -> None:
        super().__init__(listener)
        self.run = _RemoteRun(node, run_id)
        self._node = node
        self._id = run_id
        self._on_end = on_end
        self._results = results
        self._batches = 0
        self._is_behind = False
        self._fetching: asyncio.Task[None] | None = None

    def on_batch(self, message: bytes) -> None:
        """Handles a published batch, and fetches from Redis if any was missed.

        The message holds the batch's number, its frames and perhaps the result. It is empty if
        those were too large to publish.
        """
        number, frames, result_json = message.split(b"\0") if message else (b"-1", b"", b"")
        if int(number) == self._batches + 1 and not self._fetching:
            self._take([frames], result_json)
        elif not 0 <= int(number) <= self._batches:
            self.catch_up()

    def catch_up(self) -> None:
        self._is_behind = True
        self._fetching = self._fetching or self._node.spawn(self._fetch_all())

    async def _fetch_all(self) -> None:
        while self._is_behind and not self.result_json:
            self._is_behind = False
            found = await self._node.link.call_with_retry(
                "follow", self._id, self._node.id, self._batches
            )
            batches, result_json, position = found or ([], await self._load_saved_result(), None)
            self._is_behind |= len(batches) == 64
            self._take(batches, result_json)
            self.set_position(position)
        self._fetching = None

    async def _load_saved_result(self) -> bytes:
        """Returns the saved result of a run that Redis no longer has, or else a `killed` result."""
        while True:
            with contextlib.suppress(Unavailable):
                saved = await self._results.result(self._id)
                return bytes(saved or encode(result_to_json(endings.forgotten(self._id))))
            await asyncio.sleep(PAUSE_S)

    def set_position(self, position: int | None) -> None:
        if position != self.position and not self.frames and not self.result_json:
            self.position = position
            self.notify()

    def _take(self, batches: list[bytes], result_json: bytes | None) -> None:
        self._batches += len(batches)
        for frame in filter(None, (frame for batch in batches for frame in batch.split(b"\n"))):
            if frame.startswith(COMPILED):
                self.run.compilation = Compilation(**json.loads(frame)["compilation"])
                continue
            self.frames.append(frame)
            self.position = None
            if self.listener and (event := event_from_json(json.loads(frame))):
                self.listener(event)
        if not result_json:
            self.notify()
            return
        self.run.is_out_of_reach = True
        self._on_end(self._id)
        self.conclude(result_json)
