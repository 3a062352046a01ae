"""The shapes that every route shares."""

from collections.abc import Sequence

from sandbin._wire import Json, encode
from sandbin.http.messages import Response
from sandbin.service.refusal import Refusal

_REFUSAL_STATUS = {"unauthorized": 401, "unavailable": 503}


def reply(status: int, body: object, headers: Sequence[tuple[str, str]] = ()) -> Response:
    return Response(status, encode(body), headers)


def refusal_reply(refusal: Refusal) -> Response:
    body: Json = {"accepted": False, "verdict": refusal.verdict, "message": str(refusal)}
    headers = []
    if refusal.retry_after_ms is not None:
        body["retryAfterMs"] = refusal.retry_after_ms
        headers.append(("Retry-After", str(-(-refusal.retry_after_ms // 1000))))
    if refusal.verdict == "unauthorized":
        headers.append(("WWW-Authenticate", "Bearer"))
    return reply(_REFUSAL_STATUS.get(refusal.verdict, 429), body, headers)
