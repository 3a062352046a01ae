"""The parent of a server's engine processes. It holds the port and the queue, and runs nothing."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from sandbin._settings import Settings
from sandbin._shared import SharedNumbers
from sandbin.engine.host.host import Host
from sandbin.http.counts import ConnectionCounts
from sandbin.http.messages import HttpError
from sandbin.processes.channel import ChannelClosed
from sandbin.processes.group import Child, Group, allocate_numbers
from sandbin.processes.listener import Listener
from sandbin.processes.member import Member
from sandbin.processes.queue import LostRun, SharedQueue
from sandbin.service.backend import MetricsSnapshot

_BALANCE_S = 0.02  # how often a process may be told to pass a connection on
_ANSWER_S = 2
_MOST_LOST = 65536


class ServerDetails(NamedTuple):
    """What an engine process needs to take its part in a server."""

    private: list[Path]
    inbox_fd: int
    outbox_fds: list[int]  # by place
    present_fd: int  # shared numbers: whether each place has a process
    permalinks_fd: int  # shared numbers: the bytes of permalinks
    moving_fd: int  # shared numbers: the bytes of requests that are on their way to a process
    lost: list[LostRun]  # by earlier processes in this place


class Coordinator:
    def __init__(
        self,
        settings: Settings,
        private: list[Path],
        host: Host,
        work: Callable[[Member], Awaitable[None]],
        counts: ConnectionCounts,
        account_of: Callable[[str], str | None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._private = private
        self.work = work
        self.group = Group(settings, host, self)
        self.listener = Listener(settings.processes, counts, account_of, self._active_places)
        self._queue = SharedQueue(settings)
        self._present_fd, self._permalinks_fd, self._moving_fd = numbers = [
            allocate_numbers(settings.processes) for _ in range(3)
        ]
        self._present = SharedNumbers(self._present_fd).all
        self.shared_fds = [*numbers, *(e.fileno() for pair in self.listener.inboxes for e in pair)]
        self._lost: dict[int, list[LostRun]] = {}
        self._balance_at: dict[int, float] = {}

    def _active_places(self) -> list[int]:
        return [child.index for child in self.group.active]

    def on_start(self, child: Child) -> ServerDetails:
        child.channel.handlers |= self._queue.handlers(child) | {
            "connection moved": self.listener.move,
            "connection closed": self.listener.release,
            "snapshot": self._snapshot,
            "ask": self._ask,
        }
        child.channel.after_batch = functools.partial(self._after_batch, child)
        self._present[child.index] = True
        self.listener.set_empty(child.index, False)
        inboxes = self.listener.inboxes
        return ServerDetails(
            self._private,
            inboxes[child.index][1].fileno(),
            [end.fileno() for end, _ in inboxes],
            self._present_fd,
            self._permalinks_fd,
            self._moving_fd,
            self._lost.get(child.index, []),
        )

    def on_end(self, child: Child) -> None:
        lost = self._queue.write_off(child)
        self.listener.release_all(child.index)
        if child.has_retired and child.index:
            self._lost.pop(child.index, None)
            self._present[child.index] = False
            self.listener.set_empty(child.index, True)
        else:
            self._lost[child.index] = [*self._lost.get(child.index, ()), *lost][-_MOST_LOST:]

    def _after_batch(self, child: Child) -> None:
        self._queue.dispatch()
        if child.load and (now := self._loop.time()) > self._balance_at.get(child.index, 0):
            self._balance_at[child.index] = now + _BALANCE_S
            self.group.note_demand()
            self._balance(child)

    def _balance(self, child: Child) -> None:
        """Has a process pass its next caller on, if it is not needed or has far more runs.

        Callers keep their connections open, so new processes would otherwise get none of them.
        """
        idlest = min(self.group.active, key=attrgetter("load"), default=child)
        if idlest is not child and (
            child.load > 2 * idlest.load + 3 or child not in self.group.active
        ):
            child.channel.send("pass on", idlest.index)

    async def _ask(self, place: int, question: str, *arguments: object) -> Any:
        with contextlib.suppress(ChannelClosed, KeyError):
            return await self.group.children[place].channel.call(question, *arguments)
        raise HttpError(503, "the run's process is being replaced", [("Retry-After", "1")])

    async def _snapshot(self) -> MetricsSnapshot:
        asks = [asyncio.ensure_future(child.channel.call("parked")) for child in self.group.active]
        parked = Counter[str]()
        if asks:
            await asyncio.wait(asks, timeout=_ANSWER_S)
        for ask in asks:
            if not ask.cancel() and not ask.exception():
                parked.update(ask.result())
        queue = self._queue
        return MetricsSnapshot(queue.metrics, queue.admission.queue_metrics(), dict(parked))

    def tell_all(self, name: str) -> None:
        for child in self.group.children.values():
            child.channel.send(name)

    @property
    def is_busy(self) -> bool:
        return any(child.load for child in self.group.children.values())

    async def drain(self, grace_s: float) -> None:
        self.group.stop_growing()
        drains = [child.channel.call("drain", grace_s) for child in self.group.children.values()]
        await asyncio.gather(*drains, return_exceptions=True)

    async def close(self) -> None:
        self.listener.close()
        await self.group.close()
