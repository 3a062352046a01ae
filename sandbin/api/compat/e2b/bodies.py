"""Decodes uploads as they arrive: gzip, and multipart forms."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator

from sandbin._errors import BadRequest
from sandbin._units import KIB

_PIECE_BYTES = 256 * KIB
_MAX_HEAD_BYTES = 16 * KIB
_MAX_PARTS = 10_000
_FILE_NAME = re.compile(rb'(?i)\bfilename="((?:[^"\\]|\\.)*)"')
# Browsers and HTTP libraries escape these, and no other character.
_ESCAPES = {b"%22": b'"', b"%0D": b"\r", b"%0A": b"\n", b"\\\\": b"\\", b'\\"': b'"'}


async def gunzip(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        async for piece in pieces:
            if inflater.eof:
                raise zlib.error("more follows its end")
            yield inflater.decompress(piece, _PIECE_BYTES)
            while more := inflater.decompress(inflater.unconsumed_tail, _PIECE_BYTES):
                yield more
                await asyncio.sleep(0)
        if not inflater.eof or inflater.unused_data:
            raise zlib.error("it is cut short, or more follows its end")
    except zlib.error as error:
        raise BadRequest(f"the body is not whole gzip: {error}") from None


class Multipart:
    """Reads a form's parts in turn. Read each one's `content` before asking for the next."""

    def __init__(self, content_type: str, pieces: AsyncIterator[bytes]) -> None:
        if not (found := re.search(r'(?i)boundary="?([^";]+)', content_type)):
            raise BadRequest("the form's Content-Type has no boundary")
        self._delimiter = b"\r\n--" + found[1].encode("latin-1")
        self._pieces = pieces
        self._parts = 0
        self._buffer = b"\r\n"  # the first delimiter may come with no line before it

    async def _fill(self) -> None:
        if (piece := await anext(self._pieces, None)) is None:
            raise BadRequest("the form is cut short")
        self._buffer += piece

    async def content(self) -> AsyncIterator[bytes]:
        while (end := self._buffer.find(self._delimiter)) < 0:
            held = len(self._delimiter)
            piece, self._buffer = self._buffer[:-held], self._buffer[-held:]
            yield piece
            await self._fill()
        piece, self._buffer = self._buffer[:end], self._buffer[end:]
        yield piece

    async def next_file(self) -> str | None:
        """Moves to the next part that is a file, and returns its name. None means the end."""
        while True:
            if self._parts > _MAX_PARTS:
                raise BadRequest(f"the form has more than {_MAX_PARTS} parts")
            self._parts += 1
            await asyncio.sleep(0)  # one piece may hold thousands of parts
            async for _ in self.content():
                pass
            self._buffer = self._buffer[len(self._delimiter) :]
            while not self._buffer.startswith(b"--") and b"\r\n\r\n" not in self._buffer:
                if len(self._buffer) > _MAX_HEAD_BYTES:
                    raise BadRequest("a part of the form has too long a heading")
                await self._fill()
            if self._buffer.startswith(b"--"):
                async for _ in self._pieces:  # so that the connection can serve again
                    pass
                return None
            head, _, self._buffer = self._buffer.partition(b"\r\n\r\n")
            if found := _FILE_NAME.search(head):
                name = re.sub(rb'%22|%0D|%0A|\\[\\"]', lambda it: _ESCAPES[it[0]], found[1])
                return name.decode(errors="surrogateescape")
            if b'name="file"' in head:
                return ""
