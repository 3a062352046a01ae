"""Connects this process's terminal to a guest's."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from websockets.exceptions import WebSocketException

from sandbin._errors import SandbinError
from sandbin.model.events import to_text
from sandbin.model.wire import Json

_END_AGAIN_S = 0.3  # how often to resend Ctrl+D, which a terminal loses if its mode changes

Send = Callable[[Json], Awaitable[object]]


def size() -> tuple[int, int]:
    for fd in (1, 0, 2):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(fd)
            return columns or 80, rows or 24
    return 80, 24


@contextlib.contextmanager
def _raw_input() -> Iterator[None]:
    """Puts the terminal in raw mode, so that Ctrl+C and similar keys go to the guest."""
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
        with contextlib.suppress(OSError):  # a regular file cannot be polled, and never blocks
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
        text = to_text(data or b"\x04", "base64")  # Ctrl+D, a terminal's end of input
        await messages.put({"type": "stdin", "text": text, "encoding": "base64"})
        await asyncio.sleep(0 if data else _END_AGAIN_S)


async def relay(send: Send, output: AsyncIterator[bytes]) -> None:
    loop, messages = asyncio.get_running_loop(), asyncio.Queue[Json](64)

    def tell(message: Json) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            messages.put_nowait(message)

    def resize() -> None:
        tell({"type": "resize", **dict(zip(("columns", "rows"), size(), strict=True))})

    async def pass_on() -> None:
        with contextlib.suppress(SandbinError, WebSocketException):  # the events report the error
            while True:
                await send(await messages.get())

    loop.add_signal_handler(signal.SIGWINCH, resize)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, tell, {"type": "cancel"})
    resize()
    tasks = asyncio.create_task(pass_on()), asyncio.create_task(_read_keys(messages))
    try:
        with _raw_input():
            async for data in output:
                with contextlib.suppress(OSError):
                    sys.stdout.buffer.write(data)
                    sys.stdout.buffer.flush()
    finally:
        for task in tasks:
            task.cancel()
