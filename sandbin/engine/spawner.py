"""The supervisor's end of a process that makes sandboxes: the spawner program, or a template."""

import asyncio
import os
from collections.abc import Sequence

from sandbin._native import ReportKind, ReportReader, SpawnRequest, launch_spawner
from sandbin.engine.processes import failure_of, kill_and_watch, make_channel
from sandbin.engine.rootfs import Root
from sandbin.engine.verdict import Failure


class SpawnerLost(Failure):
    """Nothing of the guest's had run, so trying again with a new spawner is safe."""

    def __init__(self) -> None:
        super().__init__("setup_failed", "the sandbox ended without a word")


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
        return self._failure is None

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
                await asyncio.sleep(0.001)  # dozens are ahead of this one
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
        if report is None:
            self.close()
        elif report.kind is ReportKind.SPAWNED:
            self._pidfd = report.fds[0]
        elif report.kind is ReportKind.READY:
            self._settled.set()
        else:
            self.close(failure_of(report))

    def close(self, failure: Failure | None = None) -> None:
        """Closing the spawner program ends its sandboxes. A template's live on."""
        if not self.alive:
            return
        self._failure = failure or SpawnerLost()
        self._settled.set()
        self._loop.remove_reader(self._requests)
        os.close(self._requests)
        if self._pidfd is None:
            self.gone.set()
        else:
            kill_and_watch(self._pidfd, self.gone.set)
