"""One run on a worker. Its events go to Redis in batches, and its input comes from Redis."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

from sandbin.cluster import counters
from sandbin.cluster.mirror import COMPILED
from sandbin.cluster.node import Node
from sandbin.cluster.requests import QueuedRun
from sandbin.model.events import Event, Finished, Queued, Result, Started
from sandbin.model.wire import encode, encode_exactly, result_to_json
from sandbin.service.backend import Submission
from sandbin.service.record import RunRecord
from sandbin.service.slots import QueueSlots
from sandbin.service.transcript import encode_frame

_FIRST_BATCH_S = 0.01  # most runs end within this time, and so need only one batch
_INPUTS_AT_ONCE = 4


class Ticket(NamedTuple):
    """Identifies a queued run's entry in a Redis stream. `kind` names the languages it needs."""

    kind: bytes
    id: bytes


class WorkerRun:
    def __init__(
        self,
        node: Node,
        ticket: Ticket,
        queued: QueuedRun,
        slots: QueueSlots,
        publish: Callable[["WorkerRun"], None],
        on_end: Callable[["WorkerRun", Result | None], None],
    ) -> None:
        """`publish` is told when there is a batch to fetch with `next_batch`.

        `on_end` gets the result once Redis has it, or None if another worker takes the run.
        """
        self.ticket = ticket
        self.queued = queued
        self.record = RunRecord(Submission(queued.request, queued.save), queued.caller_label, slots)
        self._node = node
        self._publish = publish
        self._on_end = on_end
        self._result: Result | None = None
        self._sent_frames = self._batches = 0
        self._sent_result = self._is_given_back = False
        self._first_batch: asyncio.TimerHandle | None = None
        self._last_input = self._last_signal = 0
        self._taken_bytes = b"0"
        self._signals: list[int] = []
        self._is_told = self._is_lost = False
        self._listening: asyncio.Task[None] | None = None

    @property
    def holds_a_slot(self) -> bool:
        """Whether this run counts against the worker's slots.

        A run with cases takes a slot for each case instead. A run that has ended is only waiting
        for Redis.
        """
        return not (self.queued.request.case_count or self._result)

    @property
    def has_result(self) -> bool:
        return self._result is not None

    @property
    def is_streaming(self) -> bool:
        """Whether someone may be watching its output arrive."""
        return bool(self._batches) and not self._result

    def on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._on_started()
        if not isinstance(event, Queued | Finished):
            self.record.add(event)
        if self._batches:
            self._send()

    def finish(self, result: Result) -> None:
        """Frees the run's slot, and starts sending its result."""
        self._result = result
        self.record.slots.leave()
        if self._is_lost or (result.reason == "shutdown" and not self._batches):
            self._is_given_back = True
            self._node.spawn(self._give_back())
        else:
            self._send()

    async def _give_back(self) -> None:
        await self._node.link.call_with_retry("give_back", *self.ticket)
        self._on_end(self, None)

    def _on_started(self) -> None:
        if compilation := self.record.run.compilation:
            shaped = encode(dataclasses.asdict(compilation))
            self.record.frames.append(b'%b"compilation":%b}' % (COMPILED, shaped))
        # A run can move to another worker until its first batch is published. So a run that allows
        # retries publishes nothing until it ends.
        if not self.queued.retry:
            self._first_batch = asyncio.get_running_loop().call_later(_FIRST_BATCH_S, self._send)
        asyncio.get_running_loop().call_soon(self._pass_signals_on)

    def _send(self) -> None:
        if self._first_batch:
            self._first_batch.cancel()
        self._publish(self)

    def next_batch(self) -> tuple[bytes, ...] | None:
        """Returns all that is not published yet, as the six words that the script takes."""
        record, result, ending = self.record, self._result, (b"", b"")
        unsent = record.frames[self._sent_frames :]
        if self._is_given_back or self._sent_result or not (result or unsent):
            return None
        if result:
            latency_ms = (time.monotonic() - record.accepted_at) * 1000
            counted = counters.of_one_run(self.queued.request.language.name, result, latency_ms)
            ending = (
                encode_exactly(result_to_json(result) | {"saved": record.save}),
                counted.encode(),
            )
        self._sent_frames, self._sent_result = len(record.frames), bool(result)
        self._batches += 1
        frames = b"\n".join(bytes(encode_frame(frame)) for frame in unsent)
        return record.run.id.encode(), self.ticket.id, b"%d" % self._batches, frames, *ending

    def on_published(self, is_heard: bool) -> None:
        """Takes Redis's answer to the last batch. It is not heard if the run was taken away."""
        if self._sent_result:
            self._on_end(self, self._result if is_heard else None)
        elif not is_heard:
            self.lose()
        elif self._batches == 1 and self._last_input:  # Redis can now drop that input
            self.listen()

    def lose(self) -> None:
        self._is_lost = True
        self.record.run.cancel("shutdown")

    def listen(self) -> None:
        self._is_told = True
        self._listening = self._listening or self._node.spawn(self._take_all())

    async def _take_all(self) -> None:
        run = self.record.run
        while self._is_told and not self._result:
            self._is_told, most = False, 0 if run.stdin.full else _INPUTS_AT_ONCE
            place = run.id, self.ticket.id, self._last_input, self._taken_bytes
            if not (told := await self._node.link.call_with_retry("listen", *place, most)):
                self.lose()
                break
            cancelled, signals, inputs = told
            for number, (what, data, _, self._taken_bytes) in inputs:
                self._last_input, self._is_told = int(number.partition(b"-")[0]), True
                run.stdin.write(data) if what == b"stdin" else run.stdin.close()
            for each in (signals or b"").split(b" ")[1:]:
                number, signal = map(int, each.split(b":"))
                if number > self._last_signal:
                    self._last_signal = number
                    self._signals.append(signal)
            self._pass_signals_on()
            if cancelled:
                run.cancel()
            elif not most:
                run.stdin.stop_waiting(self.listen)
                run.stdin.when_room(self.listen)
        self._listening = None

    def _pass_signals_on(self) -> None:
        while self._signals and self.record.run.signal(self._signals[0]):
            del self._signals[0]
