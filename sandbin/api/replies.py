"""Builds the JSON responses and refusals that all routes use."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncGenerator, Sequence

from sandbin._errors import SandbinError
from sandbin.http.messages import HttpError, Response
from sandbin.model.lazy_json import Encoded, LazyJson, encode_lazily, memory_bytes
from sandbin.model.wire import Json, encode
from sandbin.service.refusal import Refusal

_log = logging.getLogger("sandbin")

# A guest chose these bytes, so a browser must never show them as a page of this origin.
_AS_DOWNLOAD = (("Content-Disposition", "attachment"), ("Content-Security-Policy", "sandbox"))
_REFUSAL_STATUS = {"unauthorized": 401, "unavailable": 503}


def reply(status: int, body: object, headers: Sequence[tuple[str, str]] = ()) -> Response:
    return Response(status, encode(body), headers)


async def _pieces(lazy: LazyJson) -> AsyncGenerator[bytes, None]:
    for piece in lazy.pieces():
        yield piece
        await asyncio.sleep(0)  # a quick reader must not keep the others waiting


def json_reply(status: int, encoded: Encoded) -> Response:
    if isinstance(encoded, bytes):
        return Response(status, encoded)
    return Response(status, b"", rest=_pieces(encoded), held_bytes=memory_bytes(encoded))


def output_reply(status: int, body: object) -> Response:
    """Returns a JSON response for a body that holds a guest's output, which may be large."""
    return json_reply(status, encode_lazily(body))


async def _rest(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    try:
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece
    except SandbinError as error:
        _log.error("a download was cut short: %s", error)
        raise HttpError(500, str(error)) from None


async def download_reply(pieces: AsyncGenerator[bytes, None]) -> Response:
    first = await anext(pieces, b"")  # read now, while an error response can still be sent
    return Response(200, first, _AS_DOWNLOAD, "application/octet-stream", rest=_rest(pieces))


def refusal_reply(refusal: Refusal) -> Response:
    return _refusal_reply(refusal.verdict, str(refusal), refusal.retry_after_ms)


@functools.lru_cache(maxsize=8)  # an overloaded server says the same thing over and over
def _refusal_reply(verdict: str, message: str, retry_after_ms: int | None) -> Response:
    body: Json = {"accepted": False, "verdict": verdict, "message": message}
    headers = []
    if retry_after_ms is not None:
        body["retryAfterMs"] = retry_after_ms
        headers.append(("Retry-After", str(-(-retry_after_ms // 1000))))
    if verdict == "unauthorized":
        headers.append(("WWW-Authenticate", "Bearer"))
    return reply(_REFUSAL_STATUS.get(verdict, 429), body, headers)
