"""The storage formats of a permalink. Callers get the same document from either version.

Version 1 is the document itself, as JSON.

Version 2 is for long output, which it stores once and without JSON escaping. It is a line of JSON
with the id and the creation time, followed by a zlib stream. The stream holds a line of JSON with
the rest of the document, and then the document's long strings in UTF-8. In that line, a long string
is replaced by `{"bytes": N}`. A chunk's text is replaced by its length, since the result already
holds the whole output.
"""

import io
import json
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sandbin.model.lazy_json import Encoded, encode_exactly, encode_lazily

START = re.compile(
    rb'\{"version":(?P<version>[12]),"id":"(?P<id>[^"]*)","createdAt":(?P<at>\d{1,16}),'
)

_END = re.compile(rb',"crc32":(\d{1,10})\}\n\Z')
_BEFORE_RESULT = b'],"result":'  # inside a string, the quotes would be escaped
_PARSED_BYTES = 256 << 10
_LONG_CHARACTERS = 256
_STREAMS = ("stdout", "stderr")


class Permalink(NamedTuple):
    document: Encoded
    result_json: Encoded
    created_at_ms: float


def _start(version: int, run_id: str, created_at_ms: int) -> bytes:
    return b'{"version":%d,"id":"%b","createdAt":%d,' % (version, run_id.encode(), created_at_ms)


def compose(
    run_id: str,
    created_at_ms: int,
    program: bytes,
    chunks: Sequence[bytes],
    stats: Sequence[bytes],
    result_json: bytes,
) -> bytes:
    """Build a version 1 document from JSON-encoded parts, in the order that `read` relies on."""
    lists = b',"chunks":[', b",".join(chunks), b'],"stats":[', b",".join(stats)
    start = _start(1, run_id, created_at_ms)
    return b"".join((start, program[1:-1], *lists, _BEFORE_RESULT, result_json, b"}\n"))


def with_checksum(stored: bytes) -> list[memoryview]:
    """Return the buffers to write to a file, adding a CRC to a large version 1 document.

    `read` checks the CRC instead of parsing, because parsing a large document would stall every
    other thread.
    """
    if len(stored) <= _PARSED_BYTES or stored.startswith(b'{"version":2'):
        return [memoryview(stored)]
    unclosed = memoryview(stored)[: stored.rindex(b"}")]
    return [unclosed, memoryview(b',"crc32":%d}\n' % zlib.crc32(unclosed))]


def _take_texts(value: Any, texts: list[bytes]) -> Any:
    if isinstance(value, str) and len(value) > _LONG_CHARACTERS:
        texts.append(value.encode(errors="surrogatepass"))
        return {"bytes": len(texts[-1])}
    if isinstance(value, dict):
        return {key: _take_texts(item, texts) for key, item in value.items()}
    return [_take_texts(item, texts) for item in value] if isinstance(value, list) else value


def _is_sum_of(text: object, chunks: list[Any]) -> bool:
    place = 0
    for chunk in chunks:
        if not isinstance(text, str) or not text.startswith(chunk["text"], place):
            return False
        place += len(chunk["text"])
    return True


def pack(run_id: str, created_at_ms: int, fields: dict[str, Any]) -> bytes:
    """Build a version 2 document. `fields` are those that follow `createdAt`."""
    chunks, texts = fields["chunks"], list[bytes]()
    if all(
        _is_sum_of(fields["result"].get(name), [c for c in chunks if c["stream"] == name])
        for name in _STREAMS
    ):
        chunks = [chunk | {"text": len(chunk["text"])} for chunk in chunks]
    dated = {"id": run_id, "createdAt": created_at_ms, **fields, "chunks": chunks}
    line = encode_exactly(_take_texts(dated, texts)) + b"\n"
    # Compression takes time, so use it only for non-ASCII text, where each byte that was not valid
    # text has grown to three.
    packer = zlib.compressobj(0 if all(text.isascii() for text in texts) else 1)
    head = _start(2, run_id, created_at_ms) + b'"rest":"zlib"}\n'
    return b"".join((head, *map(packer.compress, (line, *texts)), packer.flush()))


def _unpack(stored: bytes) -> Permalink:
    rest = io.BytesIO(zlib.decompress(memoryview(stored)[stored.index(b"\n") + 1 :]))

    def put_text_back(value: dict[str, Any]) -> object:
        if value.keys() != {"bytes"}:
            return value
        return rest.read(value["bytes"]).decode(errors="surrogatepass")

    document = {"version": 1, **json.loads(rest.readline(), object_hook=put_text_back)}
    result, places = document["result"], dict.fromkeys(_STREAMS, 0)
    for chunk in document["chunks"]:
        if isinstance(length := chunk["text"], int):
            place = places[name := chunk["stream"]]
            chunk["text"], places[name] = result[name][place : place + length], place + length
    return Permalink(encode_lazily(document), encode_lazily(result), document["createdAt"])


def read(stored: bytes, *, trusted: bool = False) -> Permalink | None:
    """Decode a stored permalink, or return None if it is damaged.

    `trusted` means that the bytes are exactly as they were built, so they need no parsing to
    validate them.
    """
    try:
        if (start := START.match(stored)) and start["version"] == b"2":
            return _unpack(stored)
        end = None if trusted else _END.search(stored, len(stored) - 32)
        if start and (trusted or end):
            if end and zlib.crc32(memoryview(stored)[: end.start()]) != int(end[1]):
                return None
            result_at = stored.rfind(_BEFORE_RESULT) + len(_BEFORE_RESULT)
            result_json = stored[result_at : end.start() if end else -2]
            return Permalink(stored, result_json, int(start["at"]))
        fields = json.loads(stored)
        if fields["version"] != 1 or not isinstance(fields["result"], dict):
            return None
        return Permalink(stored, json.dumps(fields["result"]).encode(), float(fields["createdAt"]))
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError, zlib.error):
        return None
