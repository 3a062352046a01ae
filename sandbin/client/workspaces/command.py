"""A command of a workspace, durable or in a session, for async code."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import IO, Any, NamedTuple, TypeVar

from sandbin._errors import SandbinError
from sandbin.client.replay import Deduplicator
from sandbin.client.transport import Sink
from sandbin.client.workspaces.arguments import plain
from sandbin.client.workspaces.channel import Channel
from sandbin.client.workspaces.values import CommandRecord, read
from sandbin.engine.request import check_text
from sandbin.model.events import Chunk, CommandResult, Event, Finished
from sandbin.model.wire import Json, command_result_from_json, content_to_json, event_from_json

T = TypeVar("T")
_PIECE_BYTES = 256 << 10
_UNDO_S = 15


class ResourceRef(NamedTuple):
    """A channel, plus the fields that identify one resource, such as a workspace's name."""

    channel: Channel
    fields: Json

    def within(self, **fields: object) -> "ResourceRef":
        return ResourceRef(self.channel, self.fields | fields)

    async def ask(
        self,
        name: str,
        content: IO[bytes] | None = None,
        sink: Sink | None = None,
        /,
        **fields: Any,
    ) -> Json:
        given = {key: plain(value) for key, value in fields.items() if value is not None}
        return await self.channel.ask(name, self.fields | given, content, sink)


class AsyncCommand:
    """A command that was started in a workspace. It keeps running even if nobody follows it."""

    def __init__(self, workspace: ResourceRef, command_id: str) -> None:
        self.id = command_id
        """The command's id, which the workspace's `command` method takes."""
        self._place = ResourceRef(
            workspace.channel, {"name": workspace.fields["name"], "id": command_id}
        )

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

        Outside a session, this also waits until its changes are committed.
        """
        return command_result_from_json((await self._place.ask("command", wait=True))["result"])

    async def record(self) -> CommandRecord:
        """Get the command's record, without waiting for it to end."""
        return read(CommandRecord, await self._place.ask("command"))

    async def cancel(self) -> CommandResult:
        """Stop the command, and return its result once it has ended. It may have ended already."""
        return command_result_from_json((await self._place.ask("cancel"))["result"])

    async def send(self, data: str | bytes) -> None:
        """Write to the command's stdin. It must have `close_stdin=False` or a terminal.

        Args:
            data: Bytes, or text to send as UTF-8.
        """
        data = data if isinstance(data, bytes) else check_text("stdin", data).encode()
        for start in range(0, len(data), _PIECE_BYTES):
            text, encoding = content_to_json(data[start : start + _PIECE_BYTES]).values()
            await self._tell("stdin", text=text, encoding=encoding)

    async def close_stdin(self) -> None:
        """Close the command's stdin, so that it reads end-of-file."""
        await self._tell("stdin_close")

    async def signal(self, name: str | signal.Signals) -> None:
        """Send a signal to the command's processes.

        Args:
            name: The signal, such as "SIGINT" or `signal.SIGINT`.
        """
        await self._tell("signal", signal=getattr(name, "name", name))

    async def resize(self, columns: int, rows: int) -> None:
        """Change the size of the command's terminal to `columns` by `rows`."""
        await self._tell("resize", columns=columns, rows=rows)

    async def _tell(self, kind: str, **fields: object) -> None:
        await self._place.ask("tell", message={"type": kind, **fields})

    async def _batches(self) -> AsyncIterator[list[Event]]:
        place, seen, ended = 0, Deduplicator(), False
        while not ended:
            answer = await self._place.ask("events", after=place)
            place, events = answer["next"], [*filter(None, map(event_from_json, answer["events"]))]
            news = [new for event in events for new in seen.news(event)]
            ended = any(isinstance(event, Finished) for event in events)
            # If the stream is no longer kept, take the remaining output from the result.
            yield events if answer["whole"] else news


async def start(place: ResourceRef, fields: Json) -> AsyncCommand:
    return AsyncCommand(place, (await place.ask("start", **fields))["id"])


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


async def run(place: ResourceRef, fields: Json) -> CommandResult:
    async with undone_if_cancelled(start(place, fields), AsyncCommand.cancel) as command:
        return await command.wait()
