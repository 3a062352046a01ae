"""The interface that carries workspace operations, and its implementation over HTTP."""

import asyncio
import re
import secrets
import time
from typing import IO, Any, NamedTuple, Protocol
from urllib.parse import quote, urlencode

from sandbin._errors import BadRequest, ServerError
from sandbin.client.calls import RetryingCaller, encode_body, pauses
from sandbin.client.transport import Sink
from sandbin.client.workspaces.arguments import plain
from sandbin.model.operations import A, Operation
from sandbin.model.values import check_text

_PIECE_BYTES = 1 << 20  # nginx's default limit on a request's body


class Channel(Protocol):
    async def ask(
        self, operation: Operation[A], content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> A:
        """Perform an operation. If the answer is a file, `sink` receives it in pieces."""

    async def close(self) -> None: ...


def _segment(label: str, value: object) -> str:
    if not check_text(label, str(value) if type(value) is int else value).strip("."):
        raise BadRequest(f"{label} is {value!r}, which nothing can be called")
    return quote(str(value), safe="")


class WorkspaceAddress(NamedTuple):
    """What a command's or a session's handle needs of its workspace."""

    channel: Channel
    name: str


class RemoteChannel:
    def __init__(self, caller: RetryingCaller) -> None:
        self._caller = caller

    async def ask(
        self, operation: Operation[A], content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> A:
        if operation.endpoint.is_repeatable:
            return await self._retry(operation, sink)
        if not content:
            # A command needs a key: after a cluster's 503, it may have started.
            key = secrets.token_hex(16) if operation.endpoint.is_keyed else None
            return await self._call(operation, sink, key=key)
        piece = await asyncio.to_thread(content.read, _PIECE_BYTES)
        while ahead := await asyncio.to_thread(content.read, _PIECE_BYTES):
            received: Any = await self._call(operation.replace(more=True), None, piece)
            operation, piece = operation.replace(upload=received.upload), ahead
        return await self._call(operation, None, piece)

    async def close(self) -> None:
        """Do nothing: the client owns the connections."""

    async def _retry(self, operation: Operation[A], sink: Sink | None, key: str | None = None) -> A:
        """Call an operation that is safe to repeat, and again if the connection is lost."""
        deadline, backoff = None, pauses()
        while True:
            asked = time.monotonic()
            try:
                return await self._call(operation, sink, key=key)
            except ServerError:
                if deadline is None or time.monotonic() - asked > 1:  # a new outage
                    deadline = time.monotonic() + self._caller.max_wait_s
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(next(backoff))

    async def _call(
        self, operation: Operation[A], sink: Sink | None, body: bytes = b"", key: str | None = None
    ) -> A:
        endpoint, fields = operation.endpoint, plain(operation.to_fields())
        path = re.sub(r"\{(\w+)\}", lambda m: _segment(m[1], fields.pop(m[1], None)), endpoint.path)
        if endpoint.has_json_body:
            body = encode_body(fields)
        elif fields:
            try:
                path += "?" + urlencode(fields, True, errors="surrogateescape")
            except UnicodeEncodeError:
                raise BadRequest("path holds a lone surrogate, which is no text") from None
        target = self._caller.remote.target() + path
        headers = b"Idempotency-Key: %b\r\n" % key.encode() if key else b""
        read = operation.parse_answer
        return await self._caller.send(read, endpoint.method, target, body, None, sink, headers)
