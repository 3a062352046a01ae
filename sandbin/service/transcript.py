"""The frames of a stream. Watchers keep their own place in it, so a slow one costs nothing."""

from collections.abc import Callable

from sandbin._wire import encode, encode_exactly, result_to_json
from sandbin.engine.events import CaseFinished, Chunk, Started, Stats, StreamName

_FRAME_BYTES = 64  # what Python needs to hold one


class Transcript:
    def __init__(self, window_bytes: int | None = None) -> None:
        """With a window, the oldest frames make way."""
        self.position: int | None = None  # while it waits
        self.frames: list[bytes] = []
        self.dropped = 0
        self.held_bytes = 0
        self.result_json: bytes | None = None
        self.watchers: set[Callable[[], None]] = set()  # of every change
        self._window_bytes = window_bytes

    def add(self, event: Started | Stats | Chunk | CaseFinished) -> None:
        if isinstance(event, Chunk):
            start = b'{"type":"chunk","stream":"%b","text":' % event.stream.encode()
            end = b',"t":%d}' % event.t_ms
            frame = b"".join((start, encode_exactly(event.text), end))
            self._on_text(event.stream, memoryview(frame)[len(start) + 1 : -len(end) - 1])
        elif isinstance(event, Stats):
            figures = event.t_ms, event.mem_bytes, event.cpu_ms
            frame = b'{"type":"stats","t":%d,"memBytes":%d,"cpuMs":%a}' % figures
        elif isinstance(event, CaseFinished):
            frame = encode({"type": "case", "case": result_to_json(event.case)})
        else:
            frame = b'{"type":"started"}'
        self.frames.append(frame)
        self.held_bytes += len(frame) + _FRAME_BYTES
        self.notify()
        if self._window_bytes is not None and self.held_bytes > 2 * self._window_bytes:
            self._drop_down_to(self._window_bytes)

    def _on_text(self, stream: StreamName, text: memoryview) -> None:
        """A chunk's text, as JSON has it between the quotes."""

    def _drop_down_to(self, size: int) -> None:
        count = 0
        while self.held_bytes > size and count < len(self.frames) - 1:
            self.held_bytes -= len(self.frames[count]) + _FRAME_BYTES
            count += 1
        del self.frames[:count]
        self.dropped += count

    def read(self, place: int, enough_bytes: int) -> tuple[list[bytes], int, bool]:
        """Some frames from that place on, the next place, and whether that is the end for now."""
        first = last = max(0, place - self.dropped)
        while last < len(self.frames) and enough_bytes > 0:
            enough_bytes -= len(self.frames[last])
            last += 1
        return self.frames[first:last], self.dropped + last, last >= len(self.frames)

    def notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()


def finished_frame(result_json: bytes) -> bytes:
    return b'{"type":"finished","result":%b}' % result_json
