"""Turns a guest's bytes into paced, capped chunks of text. No I/O; the caller gives the time."""

import codecs
from collections import deque
from typing import Literal

from sandbin.model.events import Chunk, OutputEncoding, StreamName, to_text

PACE_MS = 1


class _Stream:
    __slots__ = ("held", "kept", "last_ms", "partial", "sent")

    def __init__(self) -> None:
        self.partial = b""  # the start of a character that a read split
        self.held: list[str] = []
        self.sent: deque[str] = deque()
        self.kept = 0
        self.last_ms: float = -PACE_MS


class Output:
    def __init__(
        self,
        max_bytes: int,
        max_chunks: int,
        *,
        merge_excess: bool,
        encoding: OutputEncoding = "utf8",
        rolling: bool = False,
    ) -> None:
        """With `merge_excess`, text past `max_chunks` is held and sent at the end.

        With `rolling`, output has no cap, and each stream keeps about its last `max_bytes`.
        """
        self.rolling = rolling
        self.rolled = False
        self.exceeded: Literal["output_limit", "chunk_limit"] | None = None
        self._bytes_left = max_bytes
        self._chunks_left = max_chunks
        self._merge_excess = merge_excess
        self._encoding = encoding
        self._streams: dict[StreamName, _Stream] = {"stdout": _Stream(), "stderr": _Stream()}
        self.latest_ms = 0  # the time of the last chunk

    def feed(self, name: StreamName, data: bytes) -> None:
        if self.exceeded:
            return
        if not self.rolling:
            if len(data) > self._bytes_left:
                data = data[: self._bytes_left]
                self.exceeded = "output_limit"
            self._bytes_left -= len(data)
        stream = self._streams[name]
        data = stream.partial + data
        if self._encoding == "base64":  # in whole groups, so that the chunks join up
            text = to_text(data[: (used := len(data) // 3 * 3)], "base64")
        else:
            errors = "surrogateescape" if self._encoding == "escaped" else "replace"
            text, used = codecs.utf_8_decode(data, errors, False)
        stream.partial = data[used:]
        if text:
            stream.held.append(text)

    def wait_ms(self, name: StreamName, now_ms: float) -> float:
        """How long until this stream may yield its next chunk."""
        return max(0, self._streams[name].last_ms + PACE_MS - now_ms)

    def take(self, name: StreamName, now_ms: float) -> Chunk | None:
        """Returns the stream's next chunk, if it has text and the chunk is due."""
        if self.wait_ms(name, now_ms) or (self._merge_excess and self._chunks_left <= 0):
            return None
        return self._release(name, now_ms)

    def take_merged(self, name: StreamName, now_ms: float) -> Chunk | None:
        """Returns the text that is being held because `max_chunks` has been reached."""
        return self._release(name, now_ms) if self._chunks_left <= 0 else None

    def finish(self, now_ms: float) -> list[Chunk]:
        """Returns all the remaining text as chunks, whether or not they are due."""
        chunks = []
        for name, stream in self._streams.items():
            # A character that our own cap cut is dropped; one that the guest left open is invalid.
            if stream.partial and (not self.exceeded or self._encoding != "utf8"):
                stream.held.append(to_text(stream.partial, self._encoding))
            if chunk := self._release(name, max(now_ms, stream.last_ms + PACE_MS)):
                chunks.append(chunk)
        return chunks

    def text(self, name: StreamName) -> str:
        return "".join(self._streams[name].sent)

    def _release(self, name: StreamName, now_ms: float) -> Chunk | None:
        stream = self._streams[name]
        if not stream.held:
            return None
        text = "".join(stream.held)
        stream.held.clear()
        if self._chunks_left <= 0 and not self._merge_excess and self.exceeded != "output_limit":
            self.exceeded = "chunk_limit"
            return None
        stream.sent.append(text)
        if self.rolling:
            self._roll(stream)
        else:
            self._chunks_left -= 1
        stream.last_ms = now_ms
        self.latest_ms = max(self.latest_ms, int(now_ms))
        return Chunk(name, text, self.latest_ms)

    def _roll(self, stream: _Stream) -> None:
        stream.kept += len(stream.sent[-1])
        while len(stream.sent) > 1 and (
            stream.kept > self._bytes_left or len(stream.sent) > self._chunks_left
        ):
            stream.kept -= len(stream.sent.popleft())
            self.rolled = True
