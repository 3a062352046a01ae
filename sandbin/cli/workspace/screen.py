"""Joins this process's terminal to that of a process in a session."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from websockets.exceptions import WebSocketException

from sandbin._errors import SandbinError, ServerError
from sandbin._wire import Json, event_from_json
from sandbin.cli.terminal import summary
from sandbin.client.remote import Remote
from sandbin.client.watch import open_websocket
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.engine.events import Chunk, Event, Finished, Result, to_bytes, to_text

_END_AGAIN_S = 0.3  # a terminal loses that key if its mode changes first

Send = Callable[[Json], Awaitable[object]]


def size() -> tuple[int, int]:
    for fd in (1, 0, 2):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(fd)
            return columns or 80, rows or 24
    return 80, 24


@contextlib.contextmanager
def _raw_input() -> Iterator[None]:
    """Ctrl+C and the like are then the guest's to act on."""
    before = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        if before:
            tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        if before:
            with contextlib.suppress(termios.error):  # the terminal is gone
                termios.tcsetattr(0, termios.TCSADRAIN, before)


async def _read_keys(messages: asyncio.Queue[Json]) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    while True:
        with contextlib.suppress(OSError):  # a file cannot be waited on, and need not be
            loop.add_reader(0, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(0)
                ready.clear()
        try:
            data = os.read(0, 4096)
        except OSError:
            data = b""
        text = to_text(data or b"\x04", "base64")  # a terminal's own end of input
        await messages.put({"type": "stdin", "text": text, "encoding": "base64"})
        await asyncio.sleep(0 if data else _END_AGAIN_S)


async def _relay(command: AsyncCommand, send: Send, events: AsyncIterator[Event]) -> Result:
    loop, messages = asyncio.get_running_loop(), asyncio.Queue[Json](64)
    encoding = (await command.record()).output_encoding

    def tell(message: Json) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            messages.put_nowait(message)

    def resize() -> None:
        tell({"type": "resize", **dict(zip(("columns", "rows"), size(), strict=True))})

    async def pass_on() -> None:
        with contextlib.suppress(SandbinError, WebSocketException):  # the events say why
            while True:
                await send(await messages.get())

    loop.add_signal_handler(signal.SIGWINCH, resize)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, tell, {"type": "cancel"})
    resize()
    tasks = asyncio.create_task(pass_on()), asyncio.create_task(_read_keys(messages))
    try:
        with _raw_input():
            async for event in events:
                if isinstance(event, Finished):
                    return event.result
                if isinstance(event, Chunk):
                    with contextlib.suppress(OSError):
                        sys.stdout.buffer.write(to_bytes(event.text, encoding))
                        sys.stdout.buffer.flush()
    finally:
        for task in tasks:
            task.cancel()
    raise EOFError


async def _over_websocket(command: AsyncCommand, remote: Remote) -> Result:
    async def events() -> AsyncIterator[Event]:
        async for frame in socket:
            if (message := json.loads(frame))["type"] == "error":
                raise ServerError(message["message"])
            if event := event_from_json(message):
                yield event

    path = "workspaces", command._place.fields["name"], "commands", command.id, "stream"
    try:
        async with await open_websocket(remote, *path, with_login=True) as socket:
            return await _relay(command, lambda message: socket.send(json.dumps(message)), events())
    except (OSError, EOFError, WebSocketException) as error:
        way_back = f"join it again with --process {command.id}"
        raise ServerError(f"the terminal on {remote.url} was lost ({error}); {way_back}") from None


async def join(command: AsyncCommand, remote: Remote | None) -> Result:
    if remote:
        result = await _over_websocket(command, remote)
    else:
        events = (event async for batch in command._batches() for event in batch)
        result = await _relay(command, lambda m: command._place.ask("tell", message=m), events)
    if result.verdict not in ("ok", "error"):
        sys.stderr.write(summary(result))
    return result
