"""The interface that carries workspace operations, and its implementation over HTTP."""

import asyncio
import re
import secrets
import time
from typing import IO, Protocol
from urllib.parse import quote, urlencode

from sandbin._errors import BadRequest, ServerError
from sandbin.client.calls import RetryingCaller, encode_body, pauses
from sandbin.client.transport import Sink
from sandbin.engine.request import check_text
from sandbin.model.operations import OPERATIONS
from sandbin.model.wire import Json

_PIECE_BYTES = 1 << 20  # nginx's default limit on a request's body
_FOLLOWING = ("command", "events")


class Channel(Protocol):
    async def ask(
        self, name: str, fields: Json, content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> Json:
        """Perform an operation. If the answer is a file, `sink` receives it in pieces."""

    async def close(self) -> None: ...


def _segment(label: str, value: object) -> str:
    if not check_text(label, value).strip("."):
        raise BadRequest(f"{label} is {value!r}, which nothing can be called")
    return quote(str(value), safe="")


class RemoteChannel:
    _operations = OPERATIONS

    def __init__(self, caller: RetryingCaller) -> None:
        self._caller = caller

    async def ask(
        self, name: str, fields: Json, content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> Json:
        if name == "start":  # needs a key: after a cluster's 503, it may have started
            return await self._call(name, fields, sink, key=secrets.token_hex(16))
        if content is None:
            return await (self._follow if name in _FOLLOWING else self._call)(name, fields, sink)
        answer: Json = {}
        piece = await asyncio.to_thread(content.read, _PIECE_BYTES)
        while ahead := await asyncio.to_thread(content.read, _PIECE_BYTES):
            answer = await self._call(name, fields | answer | {"more": True}, None, piece)
            piece = ahead
        return await self._call(name, fields | answer, None, piece)

    async def close(self) -> None:
        """Do nothing: the client owns the connections."""

    async def _follow(
        self, name: str, fields: Json, sink: Sink | None, key: str | None = None
    ) -> Json:
        """Call an operation that is safe to repeat, and retry if the connection is lost."""
        deadline, backoff = None, pauses()
        while True:
            asked = time.monotonic()
            try:
                return await self._call(name, fields, sink, key=key)
            except ServerError:
                if deadline is None or time.monotonic() - asked > 1:  # a new outage
                    deadline = time.monotonic() + self._caller.max_wait_s
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(next(backoff))

    async def _call(
        self, name: str, fields: Json, sink: Sink | None, body: bytes = b"", key: str | None = None
    ) -> Json:
        operation, fields = self._operations[name], dict(fields)
        path = re.sub(
            r"\{(\w+)\}", lambda m: _segment(m[1], fields.pop(m[1], None)), operation.path
        )
        if operation.has_json_body:
            body = encode_body(fields)
        elif fields:
            try:
                path += "?" + urlencode(fields, errors="surrogateescape")
            except UnicodeEncodeError:
                raise BadRequest("path holds a lone surrogate, which is no text") from None
        target = self._caller.remote.target() + path
        headers = b"Idempotency-Key: %b\r\n" % key.encode() if key else b""
        return await self._caller.send(dict, operation.method, target, body, None, sink, headers)
