"""A command of a workspace, durable or in a session, for async code."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from sandbin._errors import SandbinError
from sandbin._loop_thread import call_back
from sandbin.client.replay import Deduplicator
from sandbin.client.workspaces.arguments import CommandOptions
from sandbin.client.workspaces.channel import Channel, WorkspaceAddress
from sandbin.model.events import Chunk, CommandResult, Event, Finished
from sandbin.model.operations import workspaces as api
from sandbin.model.values import check_text
from sandbin.model.wire import Json, content_to_json, event_from_json
from sandbin.model.workspaces import CommandRecord

T = TypeVar("T")
_PIECE_BYTES = 256 << 10
_UNDO_S = 15
_followers: set[asyncio.Task[None]] = set()  # they go on if the caller drops the command's handle


class AsyncCommand:
    """A command that was started in a workspace. It keeps running even if nobody follows it."""

    def __init__(self, workspace: WorkspaceAddress, command_id: str) -> None:
        self.id = command_id
        """The command's id, which the workspace's `command` method takes."""
        self._channel = workspace.channel
        self._which: Json = {"name": workspace.name, "id": command_id}
        self._following: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<command {self.id}>"

    async def logs(self) -> AsyncIterator[Chunk]:
        """Yield the command's output from the start, and then live until it ends."""
        async for batch in self._batches():
            for event in batch:
                if isinstance(event, Chunk):
                    yield event

    async def wait(self) -> CommandResult:
        """Wait for the command to end, and return its result.

        Outside a session, this also waits until its changes are committed. If `on_stdout` or
        `on_stderr` raised an exception, this raises it.
        """
        if self._following:
            await asyncio.shield(self._following)
        return await self._result(api.GetCommand(**self._which, wait=True))

    async def record(self) -> CommandRecord:
        """Get the command's record, without waiting for it to end."""
        return await self._channel.ask(api.GetCommand(**self._which))

    async def cancel(self) -> CommandResult:
        """Stop the command, and return its result once it has ended. It may have ended already."""
        return await self._result(api.CancelCommand(**self._which))

    async def send(self, data: str | bytes) -> None:
        """Write to the command's stdin. It must have `close_stdin=False` or a terminal.

        Args:
            data: Bytes, or text to send as UTF-8.
        """
        data = data if isinstance(data, bytes) else check_text("stdin", data).encode()
        for start in range(0, len(data), _PIECE_BYTES):
            text, encoding = content_to_json(data[start : start + _PIECE_BYTES]).values()
            await self._send(type="stdin", text=text, encoding=encoding)

    async def close_stdin(self) -> None:
        """Close the command's stdin, so that it reads end-of-file."""
        await self._send(type="stdin_close")

    async def signal(self, name: str | signal.Signals) -> None:
        """Send a signal to the command's processes.

        Args:
            name: The signal, such as "SIGINT" or `signal.SIGINT`.
        """
        await self._send(type="signal", signal=getattr(name, "name", name))

    async def resize(self, columns: int, rows: int) -> None:
        """Change the size of the command's terminal to `columns` by `rows`."""
        await self._send(type="resize", columns=columns, rows=rows)

    def _follow(self, options: CommandOptions) -> None:
        callbacks = {"stdout": options.get("on_stdout"), "stderr": options.get("on_stderr")}

        async def follow() -> None:
            async for chunk in self.logs():
                if callback := callbacks[chunk.stream]:
                    await call_back(callback, chunk.text)

        if any(callbacks.values()):
            _followers.add(task := asyncio.create_task(follow()))
            task.add_done_callback(_followers.discard)
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            self._following = task

    async def _result(self, operation: api.OnCommand[CommandRecord]) -> CommandResult:
        result = (await self._channel.ask(operation)).result
        assert result
        return result

    async def _send(self, **message: object) -> None:
        await self._channel.ask(api.SendInput(**self._which, message=message))

    async def _batches(self) -> AsyncIterator[list[Event]]:
        place, seen, ended = 0, Deduplicator(), False
        while not ended:
            answer = await self._channel.ask(api.CommandEvents(**self._which, after=place))
            place, events = answer.next, [*filter(None, map(event_from_json, answer.events))]
            news = [new for event in events for new in seen.news(event)]
            ended = any(isinstance(event, Finished) for event in events)
            # If the stream is no longer kept, take the remaining output from the result.
            yield events if answer.whole else news


async def start(
    channel: Channel, operation: api.StartCommand, options: CommandOptions
) -> AsyncCommand:
    record = await channel.ask(operation)
    (command := AsyncCommand(WorkspaceAddress(channel, operation.name), record.id))._follow(options)
    return command


@contextlib.asynccontextmanager
async def undone_if_cancelled(
    make: Awaitable[T], undo: Callable[[T], Awaitable[object]]
) -> AsyncIterator[T]:
    """Await `make`, and `undo` it on cancellation, since the caller would get no handle to it."""
    making = asyncio.ensure_future(make)
    try:
        yield await asyncio.shield(making)
    except asyncio.CancelledError:
        with contextlib.suppress(SandbinError, TimeoutError):
            async with asyncio.timeout(_UNDO_S):
                await undo(await making)
        raise


async def run(
    channel: Channel, operation: api.StartCommand, options: CommandOptions
) -> CommandResult:
    starting = start(channel, operation, options)
    async with undone_if_cancelled(starting, AsyncCommand.cancel) as command:
        try:
            return await command.wait()
        except Exception as error:
            if not isinstance(
                error, SandbinError
            ):  # a callback failed, and the caller has no handle
                await command.cancel()
            raise
