"""Reads an HTTP body from an asyncio stream."""

import asyncio
from collections.abc import AsyncIterator

from sandbin.http.framing import BodyDecoder
from sandbin.http.messages import HttpError

PIECE_BYTES = 65536


async def read_body(reader: asyncio.StreamReader, decoder: BodyDecoder) -> AsyncIterator[bytes]:
    """Yields a body's content. Raises ValueError if it is bad, and EOFError if it is cut short.

    What follows the body may be dropped, so nothing may be pipelined behind it.
    """
    buffer = bytearray()
    while not decoder.is_done:
        if not (data := await reader.read(PIECE_BYTES)):
            if decoder.ends_at_eof:
                return
            raise EOFError
        buffer += data
        try:
            piece = decoder.take(buffer)
        except HttpError as error:
            raise ValueError(error.message) from None
        if piece:
            yield piece
