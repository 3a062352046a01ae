"""A live run, and what it has said.

Output is encoded once, piece by piece as it comes. Encoding megabytes at the end, for the result
and again for the permalink, would stall the event loop.
"""

import time
from typing import TYPE_CHECKING

from sandbin._wire import Json, encode
from sandbin.engine.events import StreamName
from sandbin.service.orders import LiveRun, Order
from sandbin.service.turns import QueueTurns

if TYPE_CHECKING:
    from sandbin.engine.run import Run


class RunRecord(LiveRun):
    run: "Run"

    def __init__(self, order: Order, caller_label: str, turns: QueueTurns) -> None:
        super().__init__(order.listener)
        self.caller_label = caller_label
        self.turns = turns
        self.accepted_at = time.monotonic()
        self.save = order.save
        self.created_at_ms = int(time.time() * 1000)
        self._texts: dict[StreamName, list[memoryview]] = {"stdout": [], "stderr": []}

    def _on_text(self, stream: StreamName, text: memoryview) -> None:
        self._texts[stream].append(text)

    def encode_result(self, result: Json) -> bytes:
        """A stream's text is the sum of its chunks, where it had any."""
        streamed = {name: texts for name, texts in self._texts.items() if texts}
        result_json = encode(result | dict.fromkeys(streamed, ""))
        parts: list[bytes | memoryview] = []
        for name, texts in streamed.items():
            before, key, result_json = result_json.partition(b'"%b":"' % name.encode())
            parts += [before, key, *texts]
        return b"".join([*parts, result_json])
