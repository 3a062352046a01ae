"""JSON that is encoded a piece at a time as it is sent.

A guest chooses its output, and JSON takes six bytes for a control character. So large output is
kept as text, and is never in memory as JSON all at once.
"""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

_LAZY_CHARACTERS = 256 << 10
_PIECE_CHARACTERS = 64 << 10

_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def encode(value: object) -> bytes:
    return _encoder.encode(value).encode(errors="replace")


def encode_exactly(value: object) -> bytes:
    """Encode as JSON. A lone surrogate, as in a file name that is not UTF-8, becomes an escape."""
    return _encoder.encode(value).encode(errors="backslashreplace")


def _text_size(value: object, measure: Callable[[str], int] = len) -> int:
    """Add up the sizes of the strings in a JSON value, not counting keys."""
    if isinstance(value, str):
        return measure(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(_text_size(item, measure) for item in items if isinstance(item, str | dict | list))


def _parts(value: Any) -> Iterator[bytes]:
    if _text_size(value) <= _PIECE_CHARACTERS:
        yield encode_exactly(value)
    elif isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), _PIECE_CHARACTERS):
            yield encode_exactly(value[start : start + _PIECE_CHARACTERS])[1:-1]
        yield b'"'
    elif isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", encode_exactly(key))
            yield from _parts(item)
        yield b"}"
    else:
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _parts(item)
        yield b"]"


class LazyJson:
    """A value that is encoded later, and so must not change. `len` is the size of its strings."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._characters = _text_size(value)

    def __len__(self) -> int:
        return self._characters

    def __bytes__(self) -> bytes:
        return encode_exactly(self.value)

    def pieces(self) -> Iterator[bytes]:
        """Yield the JSON in non-empty pieces of at most a few hundred KiB."""
        piece = bytearray()
        for part in _parts(self.value):
            piece += part
            if len(piece) >= _PIECE_CHARACTERS:
                yield bytes(piece)
                piece.clear()
        if piece:
            yield bytes(piece)


Encoded = bytes | LazyJson


def encode_lazily(value: object) -> Encoded:
    """Encode a small value now, and wrap a large one to be encoded as it is sent."""
    lazy = LazyJson(value)
    return lazy if len(lazy) > _LAZY_CHARACTERS else bytes(lazy)


def memory_bytes(encoded: Encoded) -> int:
    """Measure the memory held. One emoji makes Python use four bytes for every character."""
    return len(encoded) if isinstance(encoded, bytes) else _text_size(encoded.value, sys.getsizeof)


def decode(encoded: Encoded) -> Any:
    return encoded.value if isinstance(encoded, LazyJson) else json.loads(encoded)


def with_result(start: bytes, result: Encoded) -> Encoded:
    """Finish a JSON object with a last field, `result`. `start` is the JSON before that field."""
    if isinstance(result, LazyJson):
        return LazyJson(json.loads(start + b'"result":0}') | {"result": result.value})
    return b'%b"result":%b}' % (start, result)
