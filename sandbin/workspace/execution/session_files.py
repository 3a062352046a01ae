"""Reads, changes and watches a live session's files, through `csrc/init/file_tool.c`.

The tool runs as a guest, so this process opens no path that a guest controls.
"""

import asyncio
import contextlib
import errno
import os
import stat
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin._units import MIB, quote
from sandbin.model.workspaces import FileEvent, FileInfo

if TYPE_CHECKING:
    from sandbin.workspace.execution.session import LiveSession

_TOOL = "/.sandbin/files"  # in `csrc/include/common.h` too
_PIECE_BYTES = 256 << 10
_MAX_LISTING_BYTES = 8 * MIB
_MAX_EVENTS = 4096
_MAX_EVENT_BYTES = MIB
_KINDS: dict[int, Literal["file", "folder", "link"]]
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def _error(action: str, path: str, status: int, said: str) -> SandbinError:
    """`status` is the tool's errno, or minus the signal that ended it."""
    if status < 0:
        return Conflict(f"cannot {action} {quote(path)}: the session ended the work", "failed")
    why = said or ("it is no regular file" if status == errno.ENXIO else os.strerror(status))
    message = f"cannot {action} {quote(path)}: {why}"
    if status in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Conflict(message, "quota")
    if status == errno.EEXIST:
        return Conflict(message, "exists")
    return NotFound(message) if status == errno.ENOENT else BadRequest(message)


async def _records(pieces: AsyncIterator[bytes], width: int) -> AsyncIterator[list[list[str]]]:
    """Yields batches of records, each of `width` fields that end with a NUL."""
    rest = b""
    async for piece in pieces:
        fields = (rest + piece).split(b"\0")
        whole = (len(fields) - 1) // width * width
        rest = b"\0".join(fields[whole:])
        if len(rest) > _MAX_LISTING_BYTES:  # a guest may have taken the tool's place
            raise BadRequest("the session's answer about its files is too long")
        texts = [field.decode(errors="surrogateescape") for field in fields[:whole]]
        yield [texts[start : start + width] for start in range(0, whole, width)]


def _absolute(path: str) -> str:
    return "/" + path.lstrip("/")  # the tool adds a second slash below the root


def _info(numbers: str, path: str, target: str) -> FileInfo:
    mode, uid, gid, size, seconds, nanoseconds = map(int, numbers.split())
    return FileInfo(
        path=_absolute(path),
        kind=_KINDS.get(stat.S_IFMT(mode), "other"),
        size=size,
        mode=stat.S_IMODE(mode),
        uid=uid,
        gid=gid,
        modified_at=seconds * 1000 + nanoseconds // 10**6,
        target=target or None,
    )


def _xattrs(lines: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in lines.split("\n")[:-1])


class SessionFiles:
    def __init__(self, session: "LiveSession", user: str | None) -> None:
        self._session = session
        self._user = user

    async def run(
        self,
        action: str,
        path: str,
        first: object = "",
        second: object = "",
        content: IO[bytes] | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """Runs the tool, and yields its answer. Closing the generator ends it."""
        # A session has room for few processes, so callers wait. Slow readers wait only for others.
        turn = self._session.reading_turns if action == "read" else self._session.file_turns
        pieces = self._run(action, path, (str(first), str(second)), content)
        waiting = contextlib.nullcontext() if action == "watch" else turn
        async with waiting, contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def _run(
        self, action: str, path: str, words: tuple[str, str], content: IO[bytes] | None
    ) -> AsyncGenerator[bytes, None]:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        argv = _TOOL, action, path, *words
        process, duplex = await self._session.start_duplex(argv, "/", {}, self._user)
        process.on_end = ended.set
        try:
            with contextlib.suppress(ConnectionError):  # its exit status has the cause
                while content and (piece := await asyncio.to_thread(content.read, MIB)):
                    await loop.sock_sendall(duplex.socket, piece)
            while piece := await duplex.read_answer(_PIECE_BYTES):
                yield piece
            if not process.ended:
                await ended.wait()
            if (
                status := os.waitstatus_to_exitcode(process.exit.wait_status)
                if process.exit
                else -1
            ):
                said = b""
                with contextlib.suppress(BlockingIOError):
                    said = os.read(duplex.stderr, 300).removeprefix(b"sandbin: ").strip()
                raise _error(action, path, status, said.decode(errors="replace"))
        finally:
            process.dispose()
            duplex.close()

    async def change(self, action: str, path: str, to: str = "") -> None:
        await anext(self.run(action, path, to), None)

    async def remove(self, path: str) -> None:
        if path.endswith("/..") or os.path.normpath(path) in ("/", "/work"):
            raise BadRequest(f"{quote(path)} cannot be removed; name something in it")
        await self.change("remove", path)

    async def write(self, path: str, content: IO[bytes], mode: int | None) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        await anext(self.run("write", path, size, -1 if mode is None else mode, content), None)

    async def describe(self, action: str, path: str, depth: int = 0) -> list[FileInfo]:
        return [info for info, _ in await self.describe_with_xattrs(action, path, depth)]

    async def describe_with_xattrs(
        self, action: str, path: str, depth: int = 0
    ) -> list[tuple[FileInfo, dict[str, str]]]:
        found, size = [], 0
        async with contextlib.aclosing(self.run(action, path, depth)) as pieces:
            async for batch in _records(pieces, 4):
                found += [(_info(*record[:3]), _xattrs(record[3])) for record in batch]
                size += sum(len(field) for record in batch for field in record)
                if size > _MAX_LISTING_BYTES:
                    raise BadRequest(f"{quote(path)} has too much to list; list less of it")
        return sorted(found, key=lambda it: it[0].path.split("/"))

    async def change_xattrs(self, path: str, values: Mapping[str, str | None]) -> None:
        """None removes one. No name may hold `=` or a newline, and no value a newline."""
        lines = (name if value is None else f"{name}={value}" for name, value in values.items())
        await self.change("label", path, "\n".join(lines))


class Watch:
    """Keeps a folder's latest events, until it is closed or its session ends."""

    def __init__(self, pieces: AsyncGenerator[bytes, None]) -> None:
        self._events: deque[FileEvent] = deque()
        self._held_bytes = 0
        self._next = 0
        self._changed = asyncio.Event()
        self._ready = asyncio.Event()
        self.task = asyncio.create_task(self._follow(pieces))
        self.task.add_done_callback(self._on_end)

    def _on_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # whoever reads the watch gets it
        self._ready.set()
        self._changed.set()

    async def _follow(self, pieces: AsyncGenerator[bytes, None]) -> None:
        async with contextlib.aclosing(pieces):
            async for batch in _records(pieces, 2):
                for kind, path in batch:
                    if kind != "ready":
                        self._add(FileEvent(kind=cast(Any, kind), path=_absolute(path)))
                self._ready.set()
                await asyncio.sleep(0.002)  # so that a flood of changes costs this process little

    def _add(self, event: FileEvent) -> None:
        self._events.append(event)
        self._held_bytes += len(event.path)
        self._next += 1
        while len(self._events) > _MAX_EVENTS or self._held_bytes > _MAX_EVENT_BYTES:
            self._held_bytes -= len(self._events.popleft().path)
        self._changed.set()

    async def wait_until_ready(self) -> None:
        await self._ready.wait()
        if self.task.done():
            self.task.result()

    async def read(self, after: int, wait_s: float) -> tuple[list[FileEvent], int]:
        if after >= self._next and not self.task.done():
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait_s)
        first = self._next - len(self._events)
        lost = [FileEvent(kind="overflow", path="/")] * (after < first)
        return lost + [*self._events][max(0, after - first) :], self._next
