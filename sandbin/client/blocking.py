"""The blocking client. It runs the async client on an event loop in a background thread."""

import contextlib
import functools
import os
import ssl
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from sandbin._errors import SandbinError
from sandbin._loop_thread import LoopThread
from sandbin.client.answers import LanguageInfo, Quota
from sandbin.client.asynchronous import AsyncClient
from sandbin.client.watch import AsyncRemoteRun
from sandbin.model.events import Event, Result
from sandbin.submission.options import RunOptions

if TYPE_CHECKING:
    from sandbin.client.agents.blocking import Agents
    from sandbin.client.images.blocking import Images
    from sandbin.client.problems.blocking import Problems
    from sandbin.client.workspaces.blocking import Workspaces

T = TypeVar("T")


class _ClientThread(LoopThread):
    def __init__(self, client: AsyncClient) -> None:
        super().__init__("Client", client.close)
        self.client = client


class RemoteRun:
    """A run on a server. Iterate over it to get its events; the last is `Finished`.

    Leaving its `with` block cancels the run, unless it came from `attach`.
    """

    def __init__(self, client: "Client", follow: Callable[[AsyncClient], AsyncRemoteRun]) -> None:
        self._client = client  # keeps the client, and so its thread, alive
        self._loop_thread = loop_thread = client._own_thread()
        self._run = loop_thread.wait(lambda: follow(loop_thread.client))
        self.id = self._run.id
        """The run's id, which `Client.attach` and `Client.cancel` take."""

    def send(self, data: str | bytes) -> None:
        """Write to the program's stdin. The data arrives exactly once, even after a reconnect.

        Args:
            data: Bytes, or text to send as UTF-8.
        """
        self._loop_thread.wait(lambda: self._run.send(data))

    def close_stdin(self) -> None:
        """Close the program's stdin, so that it reads end-of-file."""
        self._loop_thread.wait(self._run._close_stdin)

    def cancel(self) -> None:
        """Stop the program. The run then finishes with the verdict `killed`."""
        self._loop_thread.wait(self._run._cancel)

    def result(self) -> Result:
        """Wait for the run to end, and return its result.

        Raises:
            ServerError: The connection was lost for longer than `max_wait_s`.
        """
        return self._loop_thread.wait(self._run.result)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self._loop_thread.wait(lambda: anext(self._run, None))) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(SandbinError):  # the client was closed first
            self._loop_thread.wait(self._run.__aexit__)


class Client:
    """A client for a sandbin server. Threads may share it, and a forked child may keep using it.

    Args:
        url: The server's address. Defaults to SANDBIN_SERVER, then to http://127.0.0.1:8080.
        key: An API key. Defaults to SANDBIN_KEY.
        token: The operator's or a tenant's bearer token. Defaults to SANDBIN_TOKEN.
        max_wait_s: How long to wait for a busy server, a quota or a lost connection.
        ssl_context: The TLS settings for an https address. Defaults to the system's.

    Raises:
        SettingError: An argument is invalid.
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
        # By process id. A forked child keeps its parent's thread, because dropping it would
        # close the parent's sockets.
        self._threads: dict[int, _ClientThread] = {}
        self._own_thread()

    def run(
        self,
        language: str,
        code: str | None = None,
        *,
        save: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run a program on the server and wait for it to end.

        Interrupting or cancelling the call cancels the run.

        Args:
            language: The language's name or alias, such as "python".
            code: The source. Leave it out if `files` has the language's main source file.
            save: Whether the server keeps a permalink. By default it does, unless there are
                `cases`.
            **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

        Returns:
            The result. A crash or a timeout is reported as its `verdict`, not raised.

        Raises:
            BadRequest: The language is unknown, or an option is invalid.
            Refused: The server denied access, or stayed busy for longer than `max_wait_s`.
            ServerError: The server could not be reached, or failed.
        """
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
        """Start a program on the server and stream its events.

        Args:
            language: The language's name or alias, such as "python".
            code: The source. Leave it out if `files` has the language's main source file.
            close_stdin: Whether stdin ends after `stdin`. Pass False to `send` more.
            save: Whether the server keeps a permalink. By default it does, unless there are
                `cases`.
            **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

        Returns:
            The run, once the server has accepted it.

        Raises:
            BadRequest: The language is unknown, or an option is invalid.
            Refused: The server denied access, or stayed busy for longer than `max_wait_s`.
            ServerError: The server could not be reached, or failed.
        """
        return RemoteRun(
            self,
            lambda client: client.stream(
                language, code, close_stdin=close_stdin, save=save, **options
            ),
        )

    def attach(self, run_id: str) -> RemoteRun:
        """Follow a run that was started elsewhere, from its first event.

        Args:
            run_id: The run's id.

        Raises:
            NotFound: The server does not know the run.
        """
        return RemoteRun(self, lambda client: client.attach(run_id))

    def cancel(self, run_id: str) -> Result:
        """Cancel a run and wait for it to end.

        Args:
            run_id: The run's id.

        Returns:
            Its result, also if it had already ended.

        Raises:
            NotFound: The server does not know the run.
        """
        return self._call(lambda client: client.cancel(run_id))

    @property
    def workspaces(self) -> "Workspaces":
        """The server's workspaces. They need the operator's or a tenant's token."""
        from sandbin.client.workspaces.blocking import Workspaces

        loop_thread = self._own_thread()
        return Workspaces._around(loop_thread.client.workspaces, loop_thread, self)

    @property
    def images(self) -> "Images":
        """The server's images. They need the operator's or a tenant's token."""
        return self.workspaces.images

    @property
    def problems(self) -> "Problems":
        """The server's stored problems. They need the operator's or a tenant's token."""
        return self.workspaces.problems

    @property
    def agents(self) -> "Agents":
        """The server's agent sessions. They need the operator's or a tenant's token."""
        from sandbin.client.agents.blocking import Agents

        loop_thread = self._own_thread()
        return Agents._around(loop_thread.client.agents, loop_thread, self)

    def languages(self) -> list[LanguageInfo]:
        """List the languages that the server can run."""
        return self._call(AsyncClient.languages)

    def create_key(self) -> str:
        """Ask the server for a new API key and return it. This client keeps its current key.

        Raises:
            Refused: The server does not issue keys, or this address has asked for too many.
        """
        return self._call(AsyncClient.create_key)

    def quota(self, key: str | None = None) -> Quota:
        """Get the hourly quota of runs, and how much of it is used.

        Args:
            key: An issued key to look up. Defaults to the quota that this client's runs use.

        Raises:
            NotFound: The server did not issue that key.
        """
        return self._call(lambda client: client.quota(key))

    def close(self) -> None:
        """Close the connections and end calls in progress. Streamed runs continue on the server."""
        for loop_thread in self._threads.values():
            loop_thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_thread(self) -> _ClientThread:
        if (pid := os.getpid()) not in self._threads:
            weakref.finalize(self, (loop_thread := _ClientThread(self._make())).stop)
            self._threads.setdefault(pid, loop_thread)
        return self._threads[pid]

    def _call(self, work: Callable[[AsyncClient], Awaitable[T]]) -> T:
        loop_thread = self._own_thread()
        return loop_thread.wait(lambda: work(loop_thread.client))
