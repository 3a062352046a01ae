"""The supervisor's end of a process that makes sandboxes: the spawner program, or a template."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence

from sandbin._native import ReportKind, ReportReader, SpawnRequest, launch_spawner
from sandbin.engine.sandbox.pidfd import failure_of, kill_and_watch, make_channel
from sandbin.engine.sandbox.rootfs import Root
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

_TICK_S = 1
_MAX_NETWORKS = 32
_STUCK_TICKS = 3  # counted in ticks, so that a long pause of the supervisor counts only once


class SpawnerLost(Failure):
    """The spawner or sandbox died before any guest code ran, so it is safe to retry."""

    def __init__(self) -> None:
        super().__init__("setup_failed", "the sandbox ended without a word")


class HasThreads(Failure):
    """A template has started a thread, so it cannot fork."""

    def __init__(self) -> None:
        super().__init__("spawn_failed", "a module started a thread as it was imported")


class Spawner:
    def __init__(self, requests: int, pidfd: int | None = None) -> None:
        """A template's pidfd comes later, as its first report."""
        self._loop = asyncio.get_running_loop()
        self._requests = requests
        self._pidfd = pidfd
        self._reader = ReportReader()
        self._settled = asyncio.Event()
        self._failure: Failure | None = None
        self.gone = asyncio.Event()
        self.sent = 0
        # For a template, the spawner whose namespace holds its sandboxes.
        self.parent: Spawner | None = None
        self.on_first_report: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] = lambda: None
        self._unanswered: set[Callable[[Failure], None]] = set()
        self._to_notify: set[Callable[[], None]] = set()
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._holders = 0
        self._networks: list[int] = []
        self._retired = False
        self._loop.add_reader(requests, self._on_report)

    @classmethod
    async def launch(cls, root: Root, hierarchies: Sequence[int], rootless: bool) -> "Spawner":
        ours, theirs = make_channel()
        try:
            pidfd = await asyncio.to_thread(
                launch_spawner, root.mounts, root.all_files(), theirs, hierarchies, rootless
            )
        except OSError as error:
            os.close(ours)
            raise Failure("setup_failed", f"start the spawner: {error.strerror}") from None
        finally:
            os.close(theirs)
        return cls(ours, pidfd)

    @property
    def alive(self) -> bool:
        """Whether it takes requests."""
        return self._failure is None and not self._retired

    def expect_answer(
        self, give_up: Callable[[Failure], None], on_gone: Callable[[], None] = lambda: None
    ) -> Callable[[], None]:
        """Starts a watchdog for one request, and returns a function to call when it is answered.

        If the process is stuck, `give_up` is called. If it ends first, `on_gone` is.
        """
        self._unanswered.add(give_up)
        self._to_notify.add(on_gone)
        self._watchdog = self._watchdog or self._loop.call_later(_TICK_S, self._tick)

        def answered() -> None:
            self._unanswered.discard(give_up)
            self._to_notify.discard(on_gone)
            self._silent_ticks = 0

        return answered

    def _tick(self) -> None:
        self._watchdog = None
        self._silent_ticks = self._silent_ticks + 1 if self._unanswered else 0
        if self._silent_ticks > _STUCK_TICKS:
            _log.warning("a %s is stuck, and is replaced", "template" if self.parent else "spawner")
            while self._unanswered:
                self._unanswered.pop()(SpawnerLost())
            self.retire()
        elif self._unanswered:
            self._watchdog = self._loop.call_later(_TICK_S, self._tick)

    def hold(self) -> Callable[[], None]:
        """Keeps the spawner alive, even if retired, until the returned function is called."""
        if self.parent:
            return self.parent.hold()
        self._holders += 1
        return self._let_go

    def _let_go(self) -> None:
        self._holders -= 1
        if self._retired:
            self.retire()

    def keep_network(self, network: int) -> None:
        """Keeps a network namespace in which no socket was ever made, for a later sandbox.

        Only the same spawner's sandboxes have the privilege to join it, if sandbin is rootless.
        """
        if self.parent:
            self.parent.keep_network(network)
        elif self.alive and len(self._networks) < _MAX_NETWORKS:
            self._networks.append(network)
        else:
            os.close(network)

    def take_network(self) -> list[int]:
        """Returns a kept network namespace, if there is one. The caller closes it."""
        networks = (self.parent or self)._networks
        return [networks.pop()] if networks else []

    def retire(self) -> None:
        """Takes no more requests, and closes once nothing holds it."""
        self._retired = True
        if not self._holders:
            self.close()

    async def ready(self) -> None:
        await self._settled.wait()
        if self._failure:
            raise self._failure.with_traceback(None)

    async def send(
        self, request: SpawnRequest, fds: Sequence[int], cgroup: str = "", host_uid: int = 0
    ) -> None:
        while self.alive:
            try:
                request.send(self._requests, fds, cgroup, host_uid)
            except BlockingIOError:
                await asyncio.sleep(0.001)  # the socket is full of earlier requests
            except ConnectionError:
                self.close()
            else:
                self.sent += 1
                return
        raise SpawnerLost

    def _on_report(self) -> None:
        try:
            report = self._reader.read(self._requests)
        except BlockingIOError:
            return
        except OSError as error:
            self.close(Failure("spawn_failed", f"hear from the spawner: {error.strerror}"))
            return
        on_first_report, self.on_first_report = self.on_first_report, lambda: None
        on_first_report()
        if report is None:
            self.close()
        elif report.kind is ReportKind.SPAWNED:
            self._pidfd = report.fds[0]
        elif report.kind is ReportKind.READY:
            self._settled.set()
        elif report.kind is ReportKind.HAS_THREADS:
            self.close(HasThreads())
        else:
            self.close(failure_of(report))

    def close(self, failure: Failure | None = None) -> None:
        """Kills the process. A spawner's sandboxes end with it, but a template's keep running."""
        if self._failure:
            return
        self._failure = failure or SpawnerLost()
        self._settled.set()
        if self._watchdog:
            self._watchdog.cancel()
        self.on_close()
        while self._to_notify:
            self._to_notify.pop()()
        self._loop.remove_reader(self._requests)
        os.close(self._requests)
        while self._networks:
            os.close(self._networks.pop())
        if self._pidfd is None:
            self.gone.set()
        else:
            kill_and_watch(self._pidfd, self.gone.set)
