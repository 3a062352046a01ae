"""What a live run has said. Watchers keep their own place in it, so a slow one costs nothing."""

import time
from collections.abc import Callable

from sandbin._wire import chunk_to_json, encode, stats_to_json
from sandbin.engine.events import Chunk, Started, Stats
from sandbin.engine.run import Run
from sandbin.store.permalinks import VERSION


class RunRecord:
    run: Run

    def __init__(self, lane: str, *, save: bool) -> None:
        self.lane = lane
        self.save = save
        self.created_at_ms = int(time.time() * 1000)
        self.position: int | None = None  # while it waits
        self.events: list[Started | Stats | Chunk] = []
        self.result_json: bytes | None = None
        self.watchers: set[Callable[[], None]] = set()

    def notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    def permalink(self, result_json: bytes) -> bytes:
        request = self.run.request
        document = {
            "version": VERSION,
            "id": self.run.id,
            "language": request.language.name,
            "code": request.code,
            "stdin": request.stdin.decode(errors="replace"),
            "createdAt": self.created_at_ms,
            "chunks": [chunk_to_json(event) for event in self.events if type(event) is Chunk],
            "stats": [stats_to_json(event) for event in self.events if type(event) is Stats],
        }
        return b'%b,"result":%b}' % (encode(document)[:-1], result_json)
