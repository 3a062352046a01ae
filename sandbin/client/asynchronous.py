"""The client for async code. The blocking client is a thin layer over it."""

import asyncio
import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Self, Unpack

from sandbin._errors import BadRequest, SandbinError, SettingError
from sandbin._loop_thread import let_sockets_close
from sandbin._units import quote
from sandbin.client.answers import LanguageInfo, Quota, read_languages, read_quota
from sandbin.client.calls import RetryingCaller
from sandbin.client.remote import Remote
from sandbin.client.watch import AsyncRemoteRun
from sandbin.model.events import Result
from sandbin.model.values import check_text
from sandbin.model.wire import Json, result_from_json
from sandbin.submission.options import RunOptions, to_fields

if TYPE_CHECKING:
    from sandbin.client.agents.asynchronous import AsyncAgents
    from sandbin.client.images.asynchronous import AsyncImages
    from sandbin.client.problems.asynchronous import AsyncProblems
    from sandbin.client.workspaces.asynchronous import AsyncWorkspaces


def _read_result(answer: Json) -> Result:
    return result_from_json(answer["result"])


def _check_id(run_id: object) -> str:
    if not check_text("run_id", run_id).strip(". \n"):
        raise BadRequest("run_id is empty")
    return str(run_id).strip()


class AsyncClient:
    """A client for a sandbin server, for async code.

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
        for name, value, kind in (
            ("url", url, str),
            ("key", key, str),
            ("token", token, str),
            ("ssl_context", ssl_context, ssl.SSLContext),
        ):
            if value is not None and not isinstance(value, kind):
                raise SettingError(
                    f"{name} is a {type(value).__name__}; it must be a {kind.__name__}"
                )
        if not isinstance(max_wait_s, int | float) or not max_wait_s >= 0:
            raise SettingError(f"max_wait_s is {quote(max_wait_s)}; it must be a number, 0 or more")
        remote = Remote(
            url or os.environ.get("SANDBIN_SERVER") or "http://127.0.0.1:8080",
            os.environ.get("SANDBIN_KEY") if key is None else key,
            os.environ.get("SANDBIN_TOKEN") if token is None else token,
            ssl_context,
        )
        self._caller = RetryingCaller(remote, max_wait_s)
        self._runs: set[AsyncRemoteRun] = set()

    async def run(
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
        result = await self._run_fields(to_fields(language, code, options) | {"save": save})
        for warning in result.warnings:
            logging.getLogger("sandbin").warning("%s", warning)
        return result

    async def _run_fields(self, body: Json) -> Result:
        return await self._caller.call(_read_result, "POST", "runs", body=body, wait=True)

    def stream(
        self,
        language: str,
        code: str | None = None,
        *,
        close_stdin: bool = True,
        save: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncRemoteRun:
        """Start a program on the server and stream its events.

        Args:
            language: The language's name or alias, such as "python".
            code: The source. Leave it out if `files` has the language's main source file.
            close_stdin: Whether stdin ends after `stdin`. Pass False to `send` more.
            save: Whether the server keeps a permalink. By default it does, unless there are
                `cases`.
            **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

        Returns:
            The run, at once. Use it with `await`, `async with` or `async for`, which raise any
            error from the server.
        """
        body = to_fields(language, code, options) | {"closeStdin": close_stdin, "save": save}
        return self._follow(
            lambda: self._caller.call(itemgetter("runId"), "POST", "runs", body=body)
        )

    def attach(self, run_id: str) -> AsyncRemoteRun:
        """Follow a run that was started elsewhere, from its first event.

        Args:
            run_id: The run's id.

        Returns:
            The run, at once. Awaiting it raises `NotFound` if the server does not know it.
        """
        return self._follow(_check_id(run_id))

    async def cancel(self, run_id: str) -> Result:
        """Cancel a run and wait for it to end.

        Args:
            run_id: The run's id.

        Returns:
            Its result, also if it had already ended.

        Raises:
            NotFound: The server does not know the run.
        """
        return await self._caller.call(_read_result, "DELETE", "runs", _check_id(run_id))

    @property
    def workspaces(self) -> "AsyncWorkspaces":
        """The server's workspaces. They need the operator's or a tenant's token."""
        from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
        from sandbin.client.workspaces.channel import RemoteChannel

        return AsyncWorkspaces._over(RemoteChannel(self._caller))

    @property
    def images(self) -> "AsyncImages":
        """The server's images. They need the operator's or a tenant's token."""
        return self.workspaces.images

    @property
    def problems(self) -> "AsyncProblems":
        """The server's stored problems. They need the operator's or a tenant's token."""
        return self.workspaces.problems

    @property
    def agents(self) -> "AsyncAgents":
        """The server's agent sessions. They need the operator's or a tenant's token."""
        from sandbin.client.agents.asynchronous import AsyncAgents
        from sandbin.client.agents.channel import AgentChannel

        return AsyncAgents(AgentChannel(self._caller))

    async def languages(self) -> list[LanguageInfo]:
        """List the languages that the server can run."""
        return await self._caller.call(read_languages, "GET", "languages")

    async def create_key(self) -> str:
        """Ask the server for a new API key and return it. This client keeps its current key.

        Raises:
            Refused: The server does not issue keys, or this address has asked for too many.
        """
        return str(await self._caller.call(itemgetter("key"), "POST", "keys"))

    async def quota(self, key: str | None = None) -> Quota:
        """Get the hourly quota of runs, and how much of it is used.

        Args:
            key: An issued key to look up. Defaults to the quota that this client's runs use.

        Raises:
            NotFound: The server did not issue that key.
        """
        return await self._caller.call(
            read_quota, "GET", *(("keys", check_text("key", key)) if key else ("quota",))
        )

    async def close(self) -> None:
        """Close the connections and end calls in progress. Streamed runs continue on the server."""
        for run in list(self._runs):
            await run._let_go()
        self._caller.transport.close()
        await let_sockets_close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _follow(self, run: str | Callable[[], Awaitable[str]]) -> AsyncRemoteRun:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise SandbinError("an AsyncClient is for async code; elsewhere, use Client") from None
        self._runs.add(followed := AsyncRemoteRun(self._caller, run))
        followed._follower.add_done_callback(lambda _: self._runs.discard(followed))
        return followed
