"""What a run and a workspace command share: stdin, interruption, and the wait for the end."""

import abc
import asyncio
import time

from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.model.verdict import INTERRUPTED, Interruption


class LiveProcess(abc.ABC):
    """A program from its submission to its end. It takes input even while it is queued."""

    def __init__(self, stdin: bytes, *, close_stdin: bool, waited_s: float = 0) -> None:
        self.stdin = Stdin(stdin, closed=close_stdin)
        self.finished = asyncio.Event()
        self._created = time.monotonic() - waited_s
        self._queued_s: float | None = None
        self._execution: Execution | None = None
        self._interruption: Interruption | None = None

    @property
    def queued_s(self) -> float:
        return time.monotonic() - self._created if self._queued_s is None else self._queued_s

    @property
    def interruption(self) -> Outcome:
        """The outcome of a program that was cancelled before it could run."""
        return Outcome(INTERRUPTED[self._interruption or "shutdown"])

    def cancel(self, why: Interruption = "cancelled") -> None:
        if self._interruption or self.finished.is_set():
            return
        self._interruption = why
        if self._execution:
            self._execution.stop(why)
        else:
            self._stop_waiting()

    def signal(self, number: int) -> bool:
        """Sends a signal to the guest, and returns whether there was one."""
        if self._execution:
            self._execution.signal(number)
        return self._execution is not None

    @abc.abstractmethod
    def _stop_waiting(self) -> None:
        """Interrupts whatever a cancelled program is doing before it has a guest."""

    def _end(self) -> None:
        self._execution = None
        self.stdin.detach()
        self.finished.set()
