"""Stores a stream's frames. Each watcher keeps its own offset, so a slow one costs nothing."""

from collections.abc import Callable

from sandbin.model.events import CaseFinished, Chunk, Started, Stats
from sandbin.model.lazy_json import Encoded, encode, encode_lazily, with_result
from sandbin.model.wire import result_to_json

_FRAME_BYTES = 128  # what Python needs to hold one

Frame = bytes | Chunk


def encode_frame(frame: Frame) -> Encoded:
    if isinstance(frame, bytes):
        return frame
    return encode_lazily(
        {"type": "chunk", "stream": frame.stream, "text": frame.text, "t": frame.t_ms}
    )


def _size(frame: Frame) -> int:
    return _FRAME_BYTES + len(frame if isinstance(frame, bytes) else frame.text)


class Transcript:
    def __init__(self, window_bytes: int | None = None) -> None:
        """If `window_bytes` is given, the oldest frames are dropped to stay near that size."""
        self.position: int | None = None  # while it waits
        self.frames: list[Frame] = []
        self.dropped = 0
        self.held_bytes = 0
        self.result_json: Encoded | None = None
        self.watchers: set[Callable[[], None]] = set()  # called at every change
        self._window_bytes = window_bytes

    def add(self, event: Started | Stats | Chunk | CaseFinished) -> None:
        frame: Frame
        if isinstance(event, Chunk):
            frame = event  # not encoded yet, so the result can share its text
        elif isinstance(event, Stats):
            totals = event.t_ms, event.mem_bytes, event.cpu_ms
            frame = b'{"type":"stats","t":%d,"memBytes":%d,"cpuMs":%a}' % totals
        elif isinstance(event, CaseFinished):
            frame = encode({"type": "case", "case": result_to_json(event.case)})
        else:
            frame = b'{"type":"started"}'
        self.frames.append(frame)
        self.held_bytes += _size(frame)
        self.notify()
        if self._window_bytes is not None and self.held_bytes > 2 * self._window_bytes:
            self._drop_down_to(self._window_bytes)

    def _drop_down_to(self, size: int) -> None:
        count = 0
        while self.held_bytes > size and count < len(self.frames) - 1:
            self.held_bytes -= _size(self.frames[count])
            count += 1
        del self.frames[:count]
        self.dropped += count

    def read(self, place: int, enough_bytes: int) -> tuple[list[Encoded], int, bool]:
        """Returns frames from offset `place`, the next offset, and whether the reader caught up."""
        first = last = max(0, place - self.dropped)
        while last < len(self.frames) and enough_bytes > 0:
            enough_bytes -= _size(self.frames[last])
            last += 1
        return (
            [*map(encode_frame, self.frames[first:last])],
            self.dropped + last,
            last >= len(self.frames),
        )

    def notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()


def finished_frame(result_json: Encoded) -> Encoded:
    return with_result(b'{"type":"finished",', result_json)
