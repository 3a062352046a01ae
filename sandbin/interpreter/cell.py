"""One cell's output so far, and its result."""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import Literal

from sandbin.model.cells import CellError, CellResult, CellVerdict, Display, Variables
from sandbin.model.operations.cells import CellEvent, CellPage

_BYTES_FOR_AN_EVENT = 256
_MAX_ERROR_CHARACTERS = 1 << 16
_ENDINGS: dict[CellVerdict, str] = {
    "ok": "The cell ran.",
    "error": "The cell raised {name}.",
    "interrupted": "The cell was interrupted.",
    "timeout": "The cell ran past its timeout.",
    "memory_limit": "The cell ran out of memory.",
    "crashed": "The interpreter ended while the cell ran.",
}
_VARIABLES: dict[Variables, str] = {
    "kept": "",
    "restored": " The variables are as they were before it, but threads and their pools are gone.",
    "lost": " The variables are lost.",
}


class Cell:
    def __init__(self, code: str, timeout_ms: int, most_bytes: int, reserve: Callable[[int], bool]):
        """`reserve` says whether the session has room to keep that many more bytes."""
        self.id = secrets.token_hex(8)
        self.code = code
        self.timeout_ms = timeout_ms
        self.held_bytes = 0
        self.is_truncated = self.was_interrupted = self.was_restarted = False
        self.stopped_as: CellVerdict | None = None
        self.on_stop: Callable[[], object] = lambda: None
        self.result: CellResult | None = None
        self.ended = asyncio.Event()
        self._most_bytes = most_bytes
        self._reserve = reserve
        self._events: list[CellEvent] = []
        self._formats: dict[str, str] = {}
        self._error: dict[str, str] = {}
        self._changed = asyncio.Event()
        self._began = 0.0

    def begin(self) -> None:
        self._began = time.perf_counter()

    def stop(self, verdict: CellVerdict) -> None:
        if not self.stopped_as and not self.result:
            self.stopped_as = verdict
            self.on_stop()

    def _fits(self, size: int, share: float) -> bool:
        size += _BYTES_FOR_AN_EVENT
        if self.held_bytes + size > self._most_bytes * share or not self._reserve(size):
            self.is_truncated = True
            return False
        self.held_bytes += size
        return True

    def _add(self, event: CellEvent) -> None:
        self._events.append(event)
        self._changed.set()

    def print(self, stream: Literal["stdout", "stderr"], text: str) -> None:
        # Text gets half of the room, so that a figure after a flood still fits.
        if text and not self.is_truncated and self._fits(len(text), 0.5):
            self._add(CellEvent(type=stream, text=text))

    def drop_formats(self) -> None:
        self._formats = {}

    def on_frame(self, kind: str, text: str) -> None:
        if kind in ("name", "message", "traceback"):
            self._error[kind] = text[-_MAX_ERROR_CHARACTERS:]
        elif kind.startswith("format:") and self._fits(len(text), 1):
            self._formats[kind.removeprefix("format:")] = text
        elif kind in ("result", "display") and self._formats:
            shown = Display(formats=self._formats, is_value=kind == "result")
            self._formats = {}
            self._add(CellEvent(type="result", result=shown))

    def finish(self, variables: Variables, *, had_oom_kill: bool = False, note: str = "") -> None:
        fields = dict.fromkeys(("name", "message", "traceback"), "") | self._error
        verdict: CellVerdict = "error" if self._error else "ok"
        if variables != "kept":
            verdict = (
                "memory_limit" if had_oom_kill or fields["name"] == "MemoryError" else "crashed"
            )
        if self.was_interrupted and verdict == "error":
            verdict = "interrupted"
        if self.stopped_as and (verdict != "ok" or not self._began):
            verdict = self.stopped_as
        note += " It began with no variables, since the interpreter had ended." * self.was_restarted
        streams = {
            name: "".join(event.text for event in self._events if event.type == name)
            for name in ("stdout", "stderr")
        }
        self.result = CellResult(
            verdict=verdict,
            message=_ENDINGS[verdict].format(name=fields["name"][:100])
            + _VARIABLES[variables]
            + note,
            variables=variables,
            was_restarted=self.was_restarted,
            **streams,
            results=[event.result for event in self._events if event.result],
            error=CellError(**fields) if self._error else None,
            truncated=self.is_truncated,
            duration_ms=round((time.perf_counter() - self._began) * 1000, 3) if self._began else 0,
        )
        self.code = ""
        self.ended.set()
        self._changed.set()

    async def wait_for_news(self, after: int) -> None:
        while after >= len(self._events) and not self.result:
            self._changed.clear()
            await self._changed.wait()

    def page(self, after: int | None) -> CellPage:
        """With None for `after`, it has no events, since the result has all of that."""
        events = [] if after is None else self._events[after:]
        return CellPage(id=self.id, events=events, next=len(self._events), result=self.result)
