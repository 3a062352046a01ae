"""Merges the events of successive connections into one stream without repeats. No I/O.

The server replays a run from its start on each connection.
"""

from sandbin.model.events import (
    CaseFinished,
    Chunk,
    Event,
    Finished,
    Queued,
    Started,
    Stats,
    StreamName,
)


class Deduplicator:
    def __init__(self) -> None:
        self._delivered: dict[StreamName, int] = {"stdout": 0, "stderr": 0}
        self._received = dict(self._delivered)  # on this connection
        self._position: int | None = None
        self._started = False
        self._sampled_ms = -1
        self._cases = 0

    def reconnected(self) -> None:
        self._received = dict.fromkeys(self._received, 0)

    def news(self, event: Event) -> list[Event]:
        match event:
            case Queued(position) if position != self._position:
                self._position = position
            case Started() if not self._started:
                self._started = True
            case Stats(t_ms) if t_ms > self._sampled_ms:
                self._sampled_ms = t_ms
            case CaseFinished(case) if case.index == self._cases:
                self._cases += 1
            case Chunk(stream, text, t_ms):
                repeated = self._delivered[stream] - self._received[stream]
                self._received[stream] += len(text)
                self._delivered[stream] = max(self._delivered[stream], self._received[stream])
                return [Chunk(stream, text[repeated:], t_ms)] if text[repeated:] else []
            case Finished(result):
                # A client that joins after the end gets only the result: rebuild the events.
                self.reconnected()
                t_ms = int(result.duration_ms)
                whole: list[Event] = [Started()] if result.duration_ms else []
                whole += [
                    Chunk("stdout", result.stdout, t_ms),
                    Chunk("stderr", result.stderr, t_ms),
                ]
                whole += map(CaseFinished, result.cases or ())
                return [*(new for part in whole for new in self.news(part)), event]
            case _:
                return []
        return [event]
