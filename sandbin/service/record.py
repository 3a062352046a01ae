"""A live run on this machine."""

import time
from typing import TYPE_CHECKING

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
