"""What front ends and workers share: a heartbeat, a message channel, and calls between nodes."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from sandbin._errors import SettingError
from sandbin._settings import Settings
from sandbin.cluster import endings
from sandbin.cluster.link import PAUSE_S, RedisLink, Unavailable, listen
from sandbin.model.wire import Json

_log = logging.getLogger("sandbin")

_FIRST_CONTACT_S = 10
_RECOMMENDED = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class ClusterState(NamedTuple):
    """The state of the cluster, as Redis returns it at each heartbeat."""

    workers: list[Json]
    kinds: list[str]
    has_catalog: bool
    secret: bytes  # the same for all nodes
    lost_tickets: list[list[bytes]]


class NodeLost(Exception):
    """A node died before it answered."""


class Node:
    """One process's membership of the cluster, as a front end or a worker."""

    def __init__(self, settings: Settings, node_id: str) -> None:
        self.id = node_id
        self._url = settings.redis or ""
        self._timeout_ms = settings.worker_timeout_ms
        self.link = RedisLink(self._url)
        self.survey = ClusterState([], [], False, b"", [])
        self.outage: str | None = None  # why Redis is unavailable, if it is
        self.handlers: dict[bytes, Callable[[bytes], None]] = {b"A": self._on_answer}
        self.on_joined: list[Callable[[], None]] = []
        # Returns the heartbeat's fields, and a description of this node.
        self.report: Callable[[], tuple[Json, Json]] = lambda: ({}, {})
        self.on_survey: Callable[[], Awaitable[None]] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._asked: dict[str, asyncio.Event] = {}
        self._heartbeat_now = asyncio.Event()

    def spawn(self, work: Coroutine[None, None, Any]) -> asyncio.Task[Any]:
        def on_done(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, Unavailable):
                _log.error("a task of the cluster failed", exc_info=error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(on_done)
        return task

    async def join(self) -> None:
        joined = asyncio.Event()
        self.on_joined.append(joined.set)
        self.spawn(listen(self._url, self.id, self._on_message, self._on_joined))
        try:
            async with asyncio.timeout(_FIRST_CONTACT_S):
                while not await self.heartbeat():
                    await asyncio.sleep(PAUSE_S)
                await joined.wait()
        except TimeoutError:
            raise SettingError(self.outage or "Redis takes no subscription") from None
        self.spawn(self._heartbeat_forever())
        with contextlib.suppress(Unavailable):  # some hosted services refuse CONFIG GET
            for name, wanted in _RECOMMENDED.items():
                if (told := await self.link.command("CONFIG", "GET", name))[1:] != [
                    wanted.encode()
                ]:
                    shown = b" ".join(told).decode()
                    _log.warning("Redis has %s, so it can lose runs; set that to %s", shown, wanted)

    def _on_message(self, message: bytes) -> None:
        if handle := self.handlers.get(message[:1]):
            handle(message[1:])

    def _on_joined(self) -> None:
        self.heartbeat_soon()
        for catch_up in self.on_joined:
            catch_up()

    def heartbeat_soon(self) -> None:
        self._heartbeat_now.set()

    async def heartbeat(self) -> bool:
        heartbeat, about = self.report()
        heartbeat = {"id": self.id, "timeoutMs": self._timeout_ms, "counted": {}} | heartbeat
        about = {"id": self.id, "host": socket.gethostname(), "pid": os.getpid()} | about
        try:
            arguments = json.dumps(heartbeat), json.dumps(about), secrets.token_hex(32)
            workers, kinds, doomed, *rest = await self.link.call("beat", *arguments)
            self.survey = ClusterState(
                list(map(json.loads, workers)), list(map(bytes.decode, kinds)), *rest
            )
            if self.on_survey:
                await self.on_survey()
        except Unavailable as why:
            if not self.outage and self.survey.secret:
                _log.warning("%s", why)
            self.outage = str(why)
            return False
        if self.outage:
            _log.info("Redis is back")
        self.outage = None
        for run_id in doomed:
            self.spawn(endings.conclude(self.link, run_id.decode()))
        return True

    async def _heartbeat_forever(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(1, self._timeout_ms / 5000)):
                    await self._heartbeat_now.wait()
            self._heartbeat_now.clear()
            await asyncio.wait(
                [self.spawn(self.heartbeat())]
            )  # an error must not stop the heartbeat

    async def ask(self, node: str, body: bytes) -> bytes | None:
        """Calls another node and returns its answer, or None if there is no such node."""
        answered = self._asked[call_id := f"{self.id}-{secrets.token_hex(8)}"] = asyncio.Event()
        try:
            if not await self.link.call("ask", node, call_id, body):
                return None
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), 1)
                answered.clear()
                if isinstance(
                    answer := await self.link.call_with_retry("collect", node, call_id), bytes
                ):
                    return answer
                if not answer:
                    raise NodeLost
        finally:
            del self._asked[call_id]

    def _on_answer(self, call_id: bytes) -> None:
        if answered := self._asked.get(call_id.decode()):
            answered.set()

    def answer_with(self, handle: Callable[[bytes], Awaitable[bytes]]) -> None:
        """Serves other nodes' calls with `handle`, once each, even if one is fetched again."""
        in_hand: set[bytes] = set()
        there_are_calls = asyncio.Event()

        async def answer(call_id: bytes, body: bytes) -> None:
            await self.link.call_with_retry("answer", self.id, call_id, await handle(body))
            in_hand.discard(call_id)

        async def take_calls() -> None:
            while await there_are_calls.wait():
                there_are_calls.clear()
                for call_id, body in await self.link.call_with_retry("calls", self.id, *in_hand):
                    in_hand.add(call_id)
                    self.spawn(answer(call_id, body))

        self.handlers[b"C"] = lambda _: there_are_calls.set()
        self.on_joined.append(there_are_calls.set)
        self.spawn(take_calls())

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=PAUSE_S)
        with contextlib.suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self.link.call("leave", self.id), 1)
        await self.link.close()
