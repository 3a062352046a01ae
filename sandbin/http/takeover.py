"""Hands a server's connection to a relay, which then has it until it closes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sandbin.http.relay import RelayConnection, serve_link

_tasks: set[asyncio.Task[None]] = set()


class Takeover(NamedTuple):
    """A handler's answer to a request whose body is streamed, and still wholly unread."""

    serve: Callable[[RelayConnection], Awaitable[None]]


def take_over(
    transport: asyncio.Transport,
    takeover: Takeover,
    unread: bytes,
    on_end: Callable[[], None],
    *,
    is_done: bool,
) -> None:
    """`is_done` says that the client has already stopped sending."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    transport.set_protocol(protocol := asyncio.StreamReaderProtocol(reader))
    transport.resume_reading()
    protocol.connection_made(transport)
    reader.feed_data(unread)
    if is_done:
        reader.feed_eof()
    link = RelayConnection(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
    _tasks.add(task := loop.create_task(serve_link(link, takeover.serve)))
    task.add_done_callback(_tasks.discard)
    task.add_done_callback(lambda _: on_end())
