"""Moves a large test's input and output without holding either in memory."""

import asyncio
import contextlib
import fcntl
import io
import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator

from sandbin._native import AttachedFile, make_memory_file, seal_file
from sandbin._units import KIB, MIB
from sandbin.engine.grading.comparison import PIECE_BYTES, Rule, in_pieces, stream_difference
from sandbin.engine.host.uids import is_root
from sandbin.model.verdict import Failure

Content = bytes | io.FileIO
_READ_BYTES = 256 * KIB
_PIPE_BYTES = MIB


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else os.fstat(content.fileno()).st_size


def attach(name: str, file: io.FileIO) -> AttachedFile:
    return AttachedFile(name, file.fileno(), size_of(file))


def _pieces(content: Content, start: int = 0, end: int = 1 << 62) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield from in_pieces(content[start:end])
        return
    while piece := os.pread(content.fileno(), min(PIECE_BYTES, end - start), start):
        start += len(piece)
        yield piece


def for_a_guest(file: io.FileIO) -> io.FileIO:
    """Returns the content as a file that a guest can read and cannot change. It blocks.

    If sandbin is not root, a guest has its uid and could make the file writable. It gets a copy.
    """
    with contextlib.ExitStack() as stack:
        if not is_root():
            copy = stack.enter_context(io.FileIO(make_memory_file(b"stdin"), "r+"))
            copy.writelines(_pieces(file))
            seal_file((file := copy).fileno())
        os.fchmod(file.fileno(), 0o444)  # so that it can be opened as /dev/stdin
        return io.FileIO(f"/proc/self/fd/{file.fileno()}")


def make_pipe() -> tuple[io.FileIO, io.FileIO]:
    """Returns the two ends of a pipe that a guest of any uid can open again, as /dev/stdout."""
    reading, writing = os.pipe()
    os.fchmod(reading, 0o666)
    return io.FileIO(reading), io.FileIO(writing, "w")


class OutputStream:
    """Reads a guest's stdout on a thread of its own.

    As long as the output equals `expected` byte for byte, it is dropped. The rest goes to a file,
    so that a slow comparison comes after the guest's end, and costs it no time.
    """

    def __init__(self, expected: Content, most_bytes: int, kept_bytes: int, folder: str | None):
        self.start = b""  # its first `kept_bytes`
        self.size = self._matched = 0
        self.on_excess: Callable[[], object] = lambda: None
        self._expected = expected
        self._most_bytes = most_bytes
        self._kept_bytes = kept_bytes
        self._folder = folder
        self._rest: io.FileIO | None = None
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[OSError | None] = self._loop.create_future()
        reading, self.guests_end = make_pipe()
        with contextlib.suppress(OSError):  # a host that allows less is only slower
            fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        threading.Thread(target=self._run, args=[reading], daemon=True).start()

    @property
    def is_excessive(self) -> bool:
        return self.size > self._most_bytes

    def _run(self, pipe: io.FileIO) -> None:
        failure = None
        with pipe, contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                self._read(pipe)
            except OSError as error:
                failure = error
            if failure or self.is_excessive:  # before the pipe closes, which would crash the guest
                self._loop.call_soon_threadsafe(lambda: self.on_excess())
            self._loop.call_soon_threadsafe(self._ended.set_result, failure)

    def _read(self, pipe: io.FileIO) -> None:
        got, wanted = memoryview(bytearray(_READ_BYTES)), bytearray(_READ_BYTES)
        while not self.is_excessive and (size := pipe.readinto(got)):
            piece, self.size = got[:size], self.size + size
            self.start += piece[: self._kept_bytes - len(self.start)]
            if not self._rest and self._goes_on_with(piece, wanted):
                self._matched += size
                continue
            rest = self.file()
            while piece:
                piece = piece[rest.write(piece) :]

    def _goes_on_with(self, piece: memoryview, buffer: bytearray) -> bool:
        if isinstance(self._expected, bytes):
            return self._expected.startswith(piece, self._matched)
        room = memoryview(buffer)[: len(piece)]
        size = os.preadv(self._expected.fileno(), [room], self._matched)
        return size == len(piece) and buffer.startswith(piece)

    def file(self) -> io.FileIO:
        """Returns the output that did not match. With nothing expected, that is all of it."""
        if not self._rest:
            self._rest = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        return self._rest

    async def wait(self) -> None:
        """Waits for the end of the output. Call it once the guest has ended."""
        self.guests_end.close()
        if failure := await asyncio.shield(self._ended):
            raise Failure("setup_failed", f"keep the output in data_dir: {failure.strerror}")

    @property
    def is_as_expected(self) -> bool:
        return not self._rest and self._matched == size_of(self._expected)

    def difference(self, rule: Rule) -> str | None:
        """Compares from the last line that began while the two were equal. It blocks."""
        near = max(0, self._matched - MIB)
        line_end = b"".join(_pieces(self._expected, near, self._matched)).rfind(b"\n")
        start = near + line_end + 1 if near and line_end >= 0 else 0
        own = _pieces(self._rest) if self._rest else ()
        output = itertools.chain(_pieces(self._expected, start, self._matched), own)
        why = stream_difference(output, _pieces(self._expected, start), rule)
        return f"The output differs from the expected after byte {start}." if why and start else why

    def close(self) -> None:
        self.guests_end.close()
        self._ended.add_done_callback(lambda _: self._rest.close() if self._rest else None)
