"""Keeps a stream's messages within the 1 MiB that the `websockets` library takes by default.

Such a client drops the connection at a larger message, and never gets its result. It does not
announce its limit, so we recognise it by its handshake. Other clients get whole messages.
"""

import itertools
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl

from sandbin._units import MIB
from sandbin.http.messages import Request
from sandbin.http.websocket import Rewrite
from sandbin.model.lazy_json import Encoded, LazyJson, decode
from sandbin.model.wire import Json, encode_exactly

_MAX_BYTES = MIB
_CHUNK_CHARACTERS = 128 << 10  # JSON needs up to six bytes per character
_STREAMS = ("stdout", "stderr")
_SHORTENED = (
    "This result is shortened to fit a message of 1 MiB. The earlier messages have all its output, "
    "and `?whole=true` on the stream's address gives it whole."
)


def split_text(text: str) -> Iterator[str]:
    """Splits text into pieces that each fit in a message."""
    return (text[n : n + _CHUNK_CHARACTERS] for n in range(0, len(text), _CHUNK_CHARACTERS))


def _chunks(stream: str, text: str, t_ms: int) -> Iterator[bytes]:
    head = {"type": "chunk", "stream": stream}
    return (encode_exactly({**head, "text": piece, "t": t_ms}) for piece in split_text(text))


def _cut(holder: Json, kept: int) -> Json:
    cut = holder | {name: holder[name][:kept] for name in _STREAMS if holder.get(name)}
    if holder.get("compile"):
        cut["compile"] = _cut(holder["compile"], kept)
    if holder.get("cases"):
        cut["cases"] = [_cut(case, kept) for case in holder["cases"]]
    return cut


def _shortened(kind: str, key: str, result: Json) -> bytes | None:
    """Halves the output until the message fits. Returns None if it is too large even without."""
    result = {**result, "shortened": True, "warnings": [*result.get("warnings", ()), _SHORTENED]}
    if len(encode_exactly({"type": kind, key: _cut(result, 0)})) > _MAX_BYTES:
        return None
    kept = _MAX_BYTES
    while len(frame := encode_exactly({"type": kind, key: _cut(result, kept)})) > _MAX_BYTES:
        kept //= 2
    return frame


class _Fitter:
    def __init__(self, default_output_bytes: int | None) -> None:
        self._default_output_bytes = default_output_bytes
        self._is_first = True

    def __call__(self, frame: Encoded) -> Iterable[Encoded]:
        is_first, self._is_first = self._is_first, False
        if isinstance(frame, LazyJson) and len(frame) <= _MAX_BYTES:
            frame = bytes(frame)
        if len(frame) <= _MAX_BYTES:
            return [frame]
        match decode(frame):
            case {"type": "chunk", "stream": stream, "text": text, "t": t_ms}:
                return _chunks(stream, text, t_ms)
            case {"type": "case", "case": case}:
                return [_shortened("case", "case", case) or frame]
            case {"type": "finished", "result": result} if self._is_within_defaults(result):
                if fitted := _shortened("finished", "result", result):
                    return itertools.chain(self._replay(result) if is_first else (), [fitted])
        return [frame]

    def _is_within_defaults(self, result: Json) -> bool:
        """Returns whether the output is within the default output limit.

        A caller who raised that limit must have raised its client's message limit too.
        """
        size = sum(len(result[name]) for name in _STREAMS)
        size = size * 3 // 4 - 4 if result.get("outputEncoding") == "base64" else size
        return self._default_output_bytes is None or size <= self._default_output_bytes

    def _replay(self, result: Json) -> Iterator[Encoded]:
        """Yields the output and cases as messages, for a client that joined after the run ended."""
        for name in _STREAMS:
            yield from _chunks(name, result[name], int(result["durationMs"]))
        for case in result.get("cases", ()):
            yield from self(encode_exactly({"type": "case", "case": case}))


def fit_frames(request: Request, default_output_bytes: int) -> Rewrite | None:
    """Returns a function that fits messages to this client's limit, or None if none is needed."""
    if whole := dict(parse_qsl(request.query)).get("whole"):
        return _Fitter(None) if whole.lower() == "false" else None
    # sandbin's own client is built on the same library. It has no limit, and offers no extension.
    is_library = "websockets/" in request.headers.get("user-agent", "")
    has_defaults = is_library and "sec-websocket-extensions" in request.headers
    return _Fitter(default_output_bytes) if has_defaults else None
