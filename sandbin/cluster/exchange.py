"""A worker's traffic with Redis. One call publishes events and results, and begins new runs."""

import asyncio
import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sandbin.cluster.job import Ticket, WorkerRun
from sandbin.cluster.link import PAUSE_S, PREFIX, RedisLink, Unavailable
from sandbin.cluster.node import Node

BLOCK_MS = 250
_HOLD_S = 0.01
_MOST_AT_ONCE = 512  # a script takes no more than 8,000 arguments
_STREAM = f"{PREFIX}work:"


class Begun(NamedTuple):
    """A run that Redis has given to this worker."""

    id: bytes
    kind: bytes
    ticket: bytes
    request: bytes
    lane: bytes
    waited_ms: int
    inputs: bytes | None


def _results_per_call(slots: int, cores: int) -> int:
    """Returns how many results may wait for each other. Their slots stay empty meanwhile.

    That costs nothing where slots outnumber cores, and little if it is a small share of them.
    """
    return min(slots, 8, max(2, slots // 4, slots - cores + 1))


class Exchange:
    """Makes one call at a time, which carries all that has gathered since the last.

    While runs wait in the queue, each call refills the slots that its results free. Only when the
    queue is empty does a blocking read wait for tickets.
    """

    def __init__(
        self,
        url: str,
        node: Node,
        slots: int,
        room: Callable[[], int],
        held: Callable[[], Iterable[Ticket]],
        on_begun: Callable[[Begun, bool], None],
    ) -> None:
        """`room` says how many runs the worker can take now, and `held` which ones it has.

        `on_begun` gets each new run, and whether input may be waiting for it.
        """
        self._node = node
        self._reader = RedisLink(url)  # a separate connection, as reads block
        self._free_slots = room
        self._held = held
        self._on_begun = on_begun
        self._enough_results = _results_per_call(slots, len(os.sched_getaffinity(0)))
        self._kinds: list[str] = []  # the last served comes first
        self.tickets_in_hand: list[Ticket] = []
        self._unsent: dict[WorkerRun, None] = {}
        self._early_input: set[bytes] = set()
        self._has_backlog = self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._calling: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None

    def serve(self, kinds: list[str]) -> None:
        """Sets the kinds of runs to take."""
        kept = [kind for kind in self._kinds if kind in kinds]
        self._kinds = kept + [kind for kind in kinds if kind not in kept]
        self.look_for_work()

    def publish(self, job: WorkerRun) -> None:
        """Has the run's next batch sent. It may wait a moment for others while there is a queue."""
        self._unsent[job] = None
        results = sum(each.has_result for each in self._unsent) if self._has_backlog else 0
        if not self._has_backlog or job.is_streaming or results >= self._enough_results:
            self._call_soon()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_HOLD_S, self._call_soon)

    def note_input(self, run_id: bytes) -> None:
        """Remembers input for an unknown run, which the call in progress may be bringing."""
        if self._calling:
            self._early_input.add(run_id)

    def look_for_work(self) -> None:
        if self._calling or self._timer or not (self._kinds and self._room()):
            return
        if self._has_backlog:
            self._call_soon()
        elif not self._reading:
            self._reading = self._node.spawn(self._read_tickets())

    def _room(self) -> int:
        return max(0, min(self._free_slots(), _MOST_AT_ONCE))

    def _call_soon(self) -> None:
        self._is_due = True
        self._calling = self._calling or self._node.spawn(self._call_while_due())

    async def _call_while_due(self) -> None:
        try:
            while self._is_due:
                await self._call()
        finally:
            self._calling = None
        self.look_for_work()

    async def _call(self) -> None:
        if self._timer:
            self._timer.cancel()
        jobs = list(itertools.islice(self._unsent, _MOST_AT_ONCE))
        for job in jobs:
            del self._unsent[job]
        self._timer, self._is_due = None, bool(self._unsent)
        batches = {job: batch for job in jobs if (batch := job.next_batch())}
        tickets = list(self.tickets_in_hand)
        words = [word for batch in batches.values() for word in batch]
        heard, begun, has_backlog = await self._send(tickets, words)
        self._has_backlog = bool(has_backlog)
        del self.tickets_in_hand[: len(tickets)]
        for job, is_heard in zip(batches, heard, strict=True):
            job.on_published(bool(is_heard))
        for run in map(Begun._make, begun):
            self._kinds.sort(key=run.kind.decode().__ne__)
            self._on_begun(run, bool(run.inputs) or run.id in self._early_input)
        self._early_input.clear()

    async def _send(self, tickets: list[Ticket], words: list[bytes]) -> Any:
        terms: dict[str, object] = {
            "worker": self._node.id,
            "tickets": [[part.decode() for part in ticket] for ticket in tickets],
        }
        while True:
            terms |= {"room": self._room(), "kinds": self._kinds}
            with contextlib.suppress(Unavailable):
                return await self._node.link.call("exchange", json.dumps(terms), *words)
            await asyncio.sleep(PAUSE_S)
            # The call may have begun runs. From this list, Redis can tell which ones.
            terms["known"] = {b" ".join(ticket).decode(): True for ticket in self._held()}

    async def _read_tickets(self) -> None:
        # Each stream returns up to COUNT tickets, and those that do not fit are given back.
        streams = [_STREAM + kind for kind in reversed(self._kinds)]
        options = "COUNT", max(1, self._room()), "BLOCK", BLOCK_MS, "STREAMS"
        try:
            found = await self._reader.command(
                "XREADGROUP", "GROUP", "workers", "any", *options, *streams, *[">"] * len(streams)
            )
        except Unavailable:
            found = None
            await asyncio.sleep(PAUSE_S)
        finally:
            self._reading = None
        each = [
            [Ticket(name[len(_STREAM) :], e[0]) for e in entries] for name, entries in found or ()
        ]
        self.tickets_in_hand += [t for turn in itertools.zip_longest(*each) for t in turn if t]
        if found:
            self._call_soon()
        else:
            self.look_for_work()

    async def finish_calls(self) -> None:
        """Waits until no call that could bring a run is in progress."""
        while tasks := [task for task in (self._calling, self._reading) if task]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self._reader.close()
