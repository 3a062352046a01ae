"""What E2B's routes share: queries, times, pages, errors, and the Connect protocol in JSON."""

import contextlib
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from sandbin._errors import BadRequest, Conflict, NotFound, Refused, SandbinError, StoreError
from sandbin._units import MIB, quote
from sandbin.api.replies import reply
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.values import read_object
from sandbin.model.wire import Json, encode

NO_CONTENT = Response(204, b"")
_STALL_S = 3600  # the SDKs read a background command's output only when they wait for it
QUIET_S = 20  # a stream says something this often, or it would be closed as idle
_HEADING = struct.Struct(">BI")  # a message's flags and length
_END_OF_STREAM = 2
_MAX_MESSAGE_BYTES = 8 * MIB
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    429: "resource_exhausted",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "resource_exhausted",
}


def gone() -> HttpError:
    """The SDKs look for these words."""
    return HttpError(502, "The sandbox was not found")


def as_http_error(error: SandbinError | HttpError, *, when_full: int = 429) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, Conflict):
        status = {"quota": when_full, "failed": 500}.get(error.reason, 409)
    else:
        statuses = {BadRequest: 400, Refused: 403, NotFound: 404, StoreError: 503}
        status = next((it for kind, it in statuses.items() if isinstance(error, kind)), 500)
    return HttpError(status, str(error))


def error_reply(error: HttpError) -> Response:
    return reply(error.status, {"code": error.status, "message": error.message})


def _rpc_error(error: HttpError) -> Json:
    why = ": the sandbox was killed or reached its end of life" * (error.status == 502)
    return {"code": _CODES.get(error.status, "internal"), "message": error.message + why}


def _envelope(message: Json, flags: int = 0) -> bytes:
    return _HEADING.pack(flags, len(data := encode(message))) + data


def _is_stream(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("application/connect")


def rpc_error_reply(request: Request, error: HttpError) -> Response:
    if error.status == 502:
        return error_reply(error)
    if _is_stream(request):
        end = _envelope({"error": _rpc_error(error)}, _END_OF_STREAM)
        return Response(200, end, content_type="application/connect+json")
    return Response(error.status, encode(_rpc_error(error)), content_type="application/json")


def read_message(request: Request) -> Json:
    """Returns the one message of a call."""
    if "json" not in request.headers.get("content-type", ""):
        raise HttpError(415, "this server speaks the Connect protocol in JSON only")
    return read_object(request.body[_HEADING.size * _is_stream(request) :] or b"{}", "the message")


async def read_messages(pieces: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    buffer = bytearray()
    async for piece in pieces:
        buffer += piece
        while len(buffer) >= _HEADING.size:
            if (end := _HEADING.size + _HEADING.unpack_from(buffer)[1]) > _MAX_MESSAGE_BYTES:
                raise BadRequest("a message has more than 8 MiB; send smaller pieces")
            if len(buffer) < end:
                break
            yield read_object(bytes(buffer[_HEADING.size : end]), "a message")
            del buffer[:end]


def rpc_reply(request: Request, message: Json) -> Response:
    if _is_stream(request):
        body = _envelope(message) + _envelope({}, _END_OF_STREAM)
        return Response(200, body, content_type="application/connect+json")
    return Response(200, encode(message), content_type="application/json")


async def rpc_stream(messages: AsyncGenerator[Json, None]) -> Response:
    async def rest() -> AsyncGenerator[bytes, None]:
        end: Json = {}
        try:
            async with contextlib.aclosing(messages):
                async for message in messages:
                    yield _envelope(message)
        except (SandbinError, HttpError) as error:
            end = {"error": _rpc_error(as_http_error(error))}
        yield _envelope(end, _END_OF_STREAM)

    first = await anext(pieces := rest())
    kind = "application/connect+json"
    return Response(200, first, (), kind, rest=pieces, ends_on_hang_up=True, stall_s=_STALL_S)


def read_body(request: Request) -> Json:
    return read_object(request.body, "the body") if request.body.strip() else {}


def read_query(request: Request) -> dict[str, str]:
    """The values of a repeated key are joined with commas."""
    query: dict[str, str] = {}
    for key, value in parse_qsl(request.query, errors="surrogateescape"):
        query[key] = f"{query[key]},{value}" if key in query else value
    return query


def read_whole(label: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise BadRequest(f"{label} is {quote(text)}; it must be a whole number")
    return int(text)


def as_time(ms: int) -> str:
    moment = datetime.fromtimestamp(min(max(0, ms / 1000), 1 << 37), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def page(request: Request, items: Sequence[tuple[str, Json]], *, ascending: bool) -> Response:
    """Each item comes with the key that it sorts by, which is also the token of the next page."""
    query = read_query(request)
    limit, after = read_whole("limit", query.get("limit", "100")) or 100, query.get("nextToken")
    left = sorted(items, key=lambda it: it[0], reverse=not ascending)
    if after:
        left = [it for it in left if (it[0] > after if ascending else it[0] < after)]
    more = [("X-Next-Token", left[limit - 1][0])] if len(left) > limit else []
    return reply(200, [item for _, item in left[:limit]], more)
