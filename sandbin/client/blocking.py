"""The client for ordinary code: the async one, on an event loop in a thread of its own."""

import contextlib
import functools
import os
import ssl
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from sandbin._errors import SandbinError
from sandbin.client.answers import LanguageInfo, Quota
from sandbin.client.asynchronous import AsyncClient
from sandbin.client.loop_thread import Worker
from sandbin.client.watch import AsyncRemoteRun
from sandbin.model.events import Event, Result
from sandbin.submission.options import RunOptions

if TYPE_CHECKING:
    from sandbin.client.agents.blocking import Agents
    from sandbin.client.workspaces.blocking import Workspaces

T = TypeVar("T")


class _Worker(Worker):
    def __init__(self, client: AsyncClient) -> None:
        super().__init__("Client", client.close)
        self.client = client


class RemoteRun:
    """A run on a server. Iterate it for its events; the last is Finished.

    Leaving its `with` block cancels it, unless it was only attached to.
    """

    def __init__(self, client: "Client", follow: Callable[[AsyncClient], AsyncRemoteRun]) -> None:
        self._client = client  # which must outlive this
        self._worker = worker = client._own_worker()
        self._run = worker.wait(lambda: follow(worker.client))
        self.id = self._run.id

    def send(self, data: str | bytes) -> None:
        """Writes to the program's stdin exactly once, even across a lost connection."""
        self._worker.wait(lambda: self._run.send(data))

    def close_stdin(self) -> None:
        self._worker.wait(self._run._close_stdin)

    def cancel(self) -> None:
        """The run then finishes as `killed`."""
        self._worker.wait(self._run._cancel)

    def result(self) -> Result:
        return self._worker.wait(self._run.result)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self._worker.wait(lambda: anext(self._run, None))) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(SandbinError):  # the client was closed first
            self._worker.wait(self._run.__aexit__)


class Client:
    """A sandbin server. What is left out comes from SANDBIN_SERVER, SANDBIN_KEY and SANDBIN_TOKEN.

    `max_wait_s` is how long it waits for a busy server, a quota or a lost connection. Threads may
    share a client, and a forked process may go on using it.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        token: str | None = None,
        max_wait_s: float = 60,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._make = functools.partial(
            AsyncClient, url, key=key, token=token, max_wait_s=max_wait_s, ssl_context=ssl_context
        )
        self._workers: dict[int, _Worker] = {}  # a parent's stays, or its sockets would be closed
        self._own_worker()

    def run(
        self,
        language: str,
        code: str | None = None,
        *,
        save: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs a program to its end. Ctrl+C cancels the run."""
        return self._call(lambda client: client.run(language, code, save=save, **options))

    def stream(
        self,
        language: str,
        code: str | None = None,
        *,
        close_stdin: bool = True,
        save: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> RemoteRun:
        """Starts a program, and follows it."""
        return RemoteRun(
            self,
            lambda client: client.stream(
                language, code, close_stdin=close_stdin, save=save, **options
            ),
        )

    def attach(self, run_id: str) -> RemoteRun:
        """Follows a run that was started elsewhere, from its first event."""
        return RemoteRun(self, lambda client: client.attach(run_id))

    def cancel(self, run_id: str) -> Result:
        """Returns once the run has ended, whether by this or before."""
        return self._call(lambda client: client.cancel(run_id))

    @property
    def workspaces(self) -> "Workspaces":
        """They need the operator's token, or a tenant's."""
        from sandbin.client.workspaces.blocking import Workspaces

        worker = self._own_worker()
        return Workspaces._around(worker.client.workspaces, worker, self)

    @property
    def agents(self) -> "Agents":
        """They need the operator's token, or a tenant's."""
        from sandbin.client.agents.blocking import Agents

        worker = self._own_worker()
        return Agents._around(worker.client.agents, worker, self)

    def languages(self) -> list[LanguageInfo]:
        return self._call(AsyncClient.languages)

    def create_key(self) -> str:
        """Gets a new key. This client goes on with the one that it has."""
        return self._call(AsyncClient.create_key)

    def quota(self, key: str | None = None) -> Quota:
        """The quota that this client's runs use, or an issued key's."""
        return self._call(lambda client: client.quota(key))

    def close(self) -> None:
        """Runs that were being followed go on, on the server."""
        for worker in self._workers.values():
            worker.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_worker(self) -> _Worker:
        if (pid := os.getpid()) not in self._workers:
            weakref.finalize(self, (worker := _Worker(self._make())).stop)
            self._workers.setdefault(pid, worker)
        return self._workers[pid]

    def _call(self, work: Callable[[AsyncClient], Awaitable[T]]) -> T:
        worker = self._own_worker()
        return worker.wait(lambda: work(worker.client))
