"""Writes a turn's output to the journal as events."""

import asyncio
import json
from typing import TYPE_CHECKING

from sandbin._units import MIB
from sandbin.agents.harnesses.base import Harness, output
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.session.journal import MAX_BYTES, LockedJournal
from sandbin.model.wire import Json

if TYPE_CHECKING:
    from sandbin.workspace.execution.command import RunningCommand

MAX_TURN_BYTES = 64 * MIB
_FRAMES_AT_ONCE = 64


class Transcriber:
    def __init__(
        self, claim: Claim, turn: int, harness: Harness, command: "RunningCommand"
    ) -> None:
        self.arrived = asyncio.Event()
        self.overflowed = False
        self._claim, self._turn, self._harness, self._command = claim, turn, harness, command
        self._frames: list[bytes] = []
        self._events: list[Json] = []  # kept for a retry if the database is unreachable
        self._place = self._taken_bytes = self._written_bytes = 0
        self._finished = False
        command.transcript.watchers.add(self._take)
        self._take()

    def _take(self) -> None:
        """Buffer new output immediately, since the command keeps only its latest output."""
        frames, self._place, _ = self._command.transcript.read(self._place, MAX_TURN_BYTES)
        for frame in map(bytes, frames):
            if frame.startswith(b'{"type":"chunk"') and not self.overflowed:
                self._taken_bytes += len(frame)
                self._frames.append(frame)
                self.overflowed = self._taken_bytes > MAX_TURN_BYTES
        if self.overflowed:
            self._command.cancel()
        if self._frames or self._command.result:
            self.arrived.set()

    def _translate(self, frames: list[bytes]) -> list[Json]:
        events = []
        for chunk in map(json.loads, frames):
            is_stdout = chunk["stream"] == "stdout"
            text = chunk["text"]
            events += self._harness.feed(text) if is_stdout else output("stderr", text)
        return events

    def _store(self, journal: LockedJournal) -> bool:
        """Write the pending events to the journal. Returns whether there is room for more."""
        before = journal.bytes
        journal.transcribe([event | {"turn": self._turn} for event in self._events])
        self._written_bytes += journal.bytes - before
        return journal.bytes < MAX_BYTES and self._written_bytes < MAX_TURN_BYTES

    async def flush(self) -> None:
        self.arrived.clear()
        while self._events or self._frames or (self._command.result and not self._finished):
            if not self._events and self._frames:
                batch = self._frames[:_FRAMES_AT_ONCE]
                del self._frames[:_FRAMES_AT_ONCE]
                self._events = await self._claim.threads(self._translate, batch)
            elif not self._events:
                self._events, self._finished = self._harness.finish(), True
            if self._events and not await self._claim.write(self._store):
                self.overflowed, self._frames = True, []
                self._command.cancel()
            self._events = []
            if not self._command.result:
                return  # let the caller check for cancellation, however fast the command prints

    @property
    def is_behind(self) -> bool:
        return bool(self._frames or self._events)
