"""An interpreter's context in a live session, for async code."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Self, TypedDict, Unpack

from sandbin._errors import NotFound, SandbinError
from sandbin._loop_thread import call_back
from sandbin.client.workspaces.arguments import OnText, Seconds, known_options, milliseconds
from sandbin.client.workspaces.channel import Channel
from sandbin.model.cells import CellResult, Display
from sandbin.model.operations import cells as api
from sandbin.model.wire import Json

_UNDO_S = 15


class CellCallbacks(TypedDict, total=False):
    """Functions that get a cell's output as it comes. Blocking code's run on another thread."""

    on_stdout: OnText | None
    """Gets each piece of stdout."""
    on_stderr: OnText | None
    """Gets each piece of stderr."""
    on_result: Callable[[Display], object] | None
    """Gets each value or figure that the cell shows."""


class AsyncContext:
    """A set of variables in a live session, and the interpreter that runs cells on them.

    Leaving its `with` block closes it.
    """

    def __init__(self, channel: Channel, session: Json, context_id: str) -> None:
        self.id = context_id
        """The context's id, which the session's `context` method takes."""
        self._channel = channel
        self._session = session
        self._which: Json = session | {"context": context_id}

    def __repr__(self) -> str:
        return f"<context {self.id}>"

    async def run_code(
        self, code: str, *, timeout: Seconds | None = None, **callbacks: Unpack[CellCallbacks]
    ) -> CellResult:
        """Run a cell, after any that are waiting, and return its result however it ends.

        Args:
            code: The cell.
            timeout: Seconds, or text such as "10m". Defaults to that of a durable command.
            **callbacks: `on_stdout`, `on_stderr` and `on_result`.
        """
        functions = known_options(callbacks, CellCallbacks)
        asked = api.RunCell(**self._which, code=code, timeout_ms=milliseconds(timeout))
        starting = asyncio.ensure_future(self._channel.ask(asked))
        try:
            page = await asyncio.shield(starting)
            while True:
                for event in page.events:
                    if function := functions.get(f"on_{event.type}"):
                        await call_back(function, event.result or event.text)
                if page.result:
                    return page.result
                more = api.ReadCell(**self._session, id=page.id, after=page.next)
                page = await self._channel.ask(more)
        except BaseException as error:
            if not isinstance(error, SandbinError):  # the caller has left, so nobody wants it
                with contextlib.suppress(SandbinError, TimeoutError):
                    async with asyncio.timeout(_UNDO_S):
                        cell_id = (await starting).id
                        await self._channel.ask(api.CancelCell(**self._session, id=cell_id))
            raise

    async def fork(self) -> "AsyncContext":
        """Return a new context with its own copy of the variables. Only Python can be forked.

        The copy is in the same sandbox, so it shares the files. It has none of the threads.
        """
        made = await self._channel.ask(api.ForkContext(**self._which))
        return AsyncContext(self._channel, self._session, made.id)

    async def interrupt(self) -> None:
        """Interrupt the running cell, as Ctrl+C would. What it has done so far is kept."""
        await self._channel.ask(api.InterruptContext(**self._which))

    async def restart(self) -> None:
        """Drop the variables, and end any running cell. The next cell gets a new interpreter."""
        await self._channel.ask(api.RestartContext(**self._which))

    async def close(self) -> None:
        """End the interpreter. Its forks go on."""
        with contextlib.suppress(NotFound):
            await self._channel.ask(api.CloseContext(**self._which))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
