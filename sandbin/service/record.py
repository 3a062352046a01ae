"""A live run on this machine."""

import time
from typing import TYPE_CHECKING

from sandbin.service.backend import LiveRun, Submission
from sandbin.service.slots import QueueSlots

if TYPE_CHECKING:
    from sandbin.engine.run import Run


class RunRecord(LiveRun):
    run: "Run"

    def __init__(self, submission: Submission, caller_label: str, slots: QueueSlots) -> None:
        super().__init__(submission.listener)
        self.caller_label = caller_label
        self.slots = slots
        self.accepted_at = time.monotonic()
        self.save = submission.save
        self.created_at_ms = int(time.time() * 1000)
