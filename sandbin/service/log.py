"""The server's log, as text or JSON. A thread writes it, since a full pipe must hold up no run."""

import contextlib
import json
import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from sandbin.model.events import Result

_MAX_WAITING = 20_000
_GATHER_S = 0.2  # batch lines, so that the writer does not take the GIL for each one
_ID_CHARACTERS = 8  # enough to find a run; the whole id would open its permalink


class _Entry(NamedTuple):
    at: float
    level: str
    message: str
    fields: dict[str, object]


def _as_text(entry: _Entry) -> str:
    pairs = (f"{name}={value}" for name, value in entry.fields.items() if value is not None)
    return " ".join(["sandbin:", entry.message, *pairs])


def _as_json(entry: _Entry) -> str:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(entry.at))
    head = {"time": f"{stamp}.{int(entry.at % 1 * 1000):03}Z", "level": entry.level}
    return json.dumps({**head, "message": entry.message, **entry.fields}, separators=(",", ":"))


class ServerLog(logging.Handler):
    def __init__(self, *, as_json: bool, with_runs: bool, fd: int = 2) -> None:
        super().__init__()
        self._render = _as_json if as_json else _as_text
        self._with_runs = with_runs
        self._fd = fd
        self._waiting: deque[_Entry] = deque()
        self._dropped = 0
        self._has_lines = threading.Event()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._add(_Entry(record.created, record.levelname.lower(), self.format(record), {}))

    def add_run(self, caller: str, language: str, result: Result) -> None:
        if self._with_runs:
            fields: dict[str, object] = {
                "id": result.id[:_ID_CHARACTERS],
                "caller": caller,
                "language": language,
                "verdict": result.verdict,
                "reason": result.reason,
                "exitCode": result.exit_code,
                "signal": result.signal,
                "start": result.start,
                "queuedMs": result.queued_ms,
                "durationMs": result.duration_ms,
                "cpuMs": result.cpu_ms,
                "peakBytes": result.peak_bytes,
            }
            self._add(_Entry(time.time(), "info", "run", fields))

    def _add(self, entry: _Entry) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            self._dropped += 1
            return
        self._waiting.append(entry)
        if not self._has_lines.is_set():
            self._has_lines.set()

    def _write_until_closed(self) -> None:
        while self._waiting or not self._closing.is_set():
            self._has_lines.wait()
            self._has_lines.clear()
            entries = [self._waiting.popleft() for _ in range(len(self._waiting))]
            dropped, self._dropped = self._dropped, 0
            if dropped:
                message = f"{dropped} lines were dropped, because the log was not being read"
                entries.append(_Entry(time.time(), "warning", message, {}))
            with contextlib.suppress(OSError):  # there is nowhere to report it
                self._write_lines(f"{self._render(entry)}\n" for entry in entries)
            self._closing.wait(_GATHER_S)

    def _write_lines(self, lines: Iterable[str]) -> None:
        """Writes whole lines, no more than a pipe takes at once, so that processes' do not mix."""
        text, start = "".join(lines).encode(errors="backslashreplace"), 0
        while start < len(text):
            end = text.rfind(b"\n", start, start + select.PIPE_BUF) + 1 or len(text)
            start += os.write(self._fd, text[start:end])

    def close(self) -> None:
        self._closing.set()
        self._has_lines.set()
        self._writer.join(2)
        super().close()
