"""Reads an interpreter's frames and output. A guest sends them, so all of it is bounded.

`engine/languages/guest/cells/channel.py` describes the frames.
"""

import asyncio
import codecs
import contextlib
import os
import re
import socket
from collections import deque
from collections.abc import Sequence
from typing import Literal

from sandbin.engine.sandbox.duplex import Duplex
from sandbin.interpreter.cell import Cell

_Stream = Literal["stdout", "stderr"]
_HEADING = re.compile(rb"([!-~]{1,200}) (\d{1,12})\n")
_ANSWERS = ("ready", "began", "done", "restored")
_NEW_MESSAGE = re.compile(rb"\xff+")
_READ_BYTES = 1 << 16
_BYTES_FOR_A_READ = 4096
_PIPE_BYTES = 1 << 20  # the most that a guest can make a pipe hold
_IDLE_CHARACTERS = 1 << 14
_PACE_S = 0.002
_MAX_FRAMES_AT_ONCE = 64


class Connection:
    def __init__(self, duplex: Duplex, most_bytes: int) -> None:
        """A frame of more than `most_bytes` is skipped."""
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._duplex = duplex
        self._most_bytes = most_bytes
        self._pipes: dict[_Stream, int] = {"stdout": duplex.stdout, "stderr": duplex.stderr}
        self._decoders = {
            it: codecs.getincrementaldecoder("utf-8")("replace") for it in self._pipes
        }
        self._idle_text = dict.fromkeys(self._pipes, "")  # the end of what came between cells
        self._cell: Cell | None = None
        self._buffer = bytearray()
        self._skipping_bytes = 0
        self._unpaced_bytes = most_bytes  # how much more is read at full speed
        self._answers: deque[str] = deque(maxlen=len(_ANSWERS))
        self._answered = asyncio.Event()
        self._watch_answers()
        for name in self._pipes:
            self._watch_pipe(name)

    def attach(self, cell: Cell | None) -> None:
        """Says which cell gets the output from now on."""
        self._cell = cell
        if cell:
            self._answers.clear()
            for name, text in self._idle_text.items():
                cell.print(name, text)
            self._idle_text = dict.fromkeys(self._pipes, "")

    async def send(self, kind: str, text: str = "") -> None:
        data, self._unpaced_bytes = text.encode(), 2 * self._most_bytes
        with contextlib.suppress(OSError):  # `answer` then finds it closed
            request = b"%b %d\n%b" % (kind.encode(), len(data), data)
            while request and not self.is_closed:
                try:
                    request = request[self._duplex.socket.send(request) :]
                except BlockingIOError:
                    await asyncio.sleep(_PACE_S)

    def send_byte(self, byte: bytes, fds: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):
            if fds:
                socket.send_fds(self._duplex.socket, [byte], fds)
            else:
                self._duplex.socket.send(byte)

    async def answer(self) -> str | None:
        """Waits for the next of `_ANSWERS`. Returns None if the interpreter has ended."""
        while not self._answers and not self.is_closed:
            self._answered.clear()
            await self._answered.wait()
        return self._answers.popleft() if self._answers else None

    @property
    def last_words(self) -> str:
        return self._idle_text["stderr"].strip()[-300:].removeprefix("sandbin: ")

    def _watch_pipe(self, name: _Stream) -> None:
        if not self.is_closed:
            self._loop.add_reader(self._pipes[name], self._on_output, name)

    def _on_output(self, name: _Stream) -> None:
        """Reads, and then pauses, so that a flood makes few events and costs little here."""
        self._loop.remove_reader(self._pipes[name])
        if (size := self._read_pipe(name)) >= 0:
            is_wanted = self._cell and not self._cell.is_truncated
            pause_s = 0 if is_wanted and size == _READ_BYTES else _PACE_S * (1 if is_wanted else 5)
            self._loop.call_later(pause_s, self._watch_pipe, name)

    def _read_pipe(self, name: _Stream, most_bytes: int = _READ_BYTES) -> int:
        """Returns how many bytes it read, or -1 at the end."""
        try:
            data = os.read(self._pipes[name], most_bytes)
        except BlockingIOError:
            return 0
        text = self._decoders[name].decode(data)
        if self._cell:
            self._cell.print(name, text)
        else:
            self._idle_text[name] = (self._idle_text[name] + text)[-_IDLE_CHARACTERS:]
        return len(data) or -1

    def _read_pipes(self) -> None:
        for name in self._pipes:
            self._read_pipe(name, _PIPE_BYTES)

    def _watch_answers(self) -> None:
        if not self.is_closed:
            self._loop.add_reader(self._duplex.answers, self._on_frames)

    def _on_frames(self) -> None:
        try:
            data = os.read(self._duplex.answers, _READ_BYTES)
        except BlockingIOError:
            return
        self._read_pipes()  # first, since what is in them was printed before
        self._unpaced_bytes -= max(len(data), _BYTES_FOR_A_READ)
        count = 0
        for place, part in enumerate(_NEW_MESSAGE.split(data)):
            if place:
                self._drop_unfinished_message()
            self._buffer += part
            while self._take_frame():
                count += 1
        count += place
        if not data or (len(self._buffer) > 256 and not _HEADING.match(self._buffer)):
            self.close()
        elif (
            self._unpaced_bytes < 0 or count > _MAX_FRAMES_AT_ONCE
        ):  # so that a flood costs little here
            self._loop.remove_reader(self._duplex.answers)
            self._loop.call_later(_PACE_S * (1 + count // _MAX_FRAMES_AT_ONCE), self._watch_answers)

    def _drop_unfinished_message(self) -> None:
        self._buffer.clear()
        self._skipping_bytes = 0
        if self._cell:
            self._cell.drop_formats()

    def _take_frame(self) -> bool:
        skipped = min(self._skipping_bytes, len(self._buffer))
        del self._buffer[:skipped]
        self._skipping_bytes -= skipped
        if not (found := _HEADING.match(self._buffer)):
            return False
        kind, start, size = found[1].decode(), found.end(), int(found[2])
        if size > (self._most_bytes if self._cell else 0):
            self._skipping_bytes = start + size
            if self._cell:
                self._cell.is_truncated = True
            return True
        if len(self._buffer) < start + size:
            return False
        text = self._buffer[start : start + size].decode(errors="replace")
        del self._buffer[: start + size]
        if kind in _ANSWERS:
            self._answers.append(kind)
            self._answered.set()
        elif self._cell:
            self._cell.on_frame(kind, text)
        return True

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            for fd in (self._duplex.answers, *self._pipes.values()):
                self._loop.remove_reader(fd)
            self._duplex.close()
            self._answered.set()
