"""Attaches the local terminal to a session's process that has a terminal."""

import json
import sys
from collections.abc import AsyncIterator

from websockets.exceptions import WebSocketException

from sandbin._errors import ServerError
from sandbin.cli.support.screen import Send, relay
from sandbin.cli.support.terminal import summary
from sandbin.client.remote import Remote
from sandbin.client.watch import open_websocket
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.model.events import Chunk, Event, Finished, Result, to_bytes
from sandbin.model.wire import event_from_json


async def _relay(command: AsyncCommand, send: Send, events: AsyncIterator[Event]) -> Result:
    encoding, results = (await command.record()).output_encoding, []

    async def output() -> AsyncIterator[bytes]:
        async for event in events:
            if isinstance(event, Finished):
                results.append(event.result)
                return
            if isinstance(event, Chunk):
                yield to_bytes(event.text, encoding)
        raise EOFError

    await relay(send, output())
    return results[0]


async def _over_websocket(command: AsyncCommand, remote: Remote) -> Result:
    async def events() -> AsyncIterator[Event]:
        async for frame in socket:
            if (message := json.loads(frame))["type"] == "error":
                raise ServerError(message["message"])
            if event := event_from_json(message):
                yield event

    path = "workspaces", command._which["name"], "commands", command.id, "stream"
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
        result = await _relay(command, lambda m: command._send(**m), events)
    if result.verdict not in ("ok", "error"):
        sys.stderr.write(summary(result))
    return result
