"""A live session's files and watches, for async code."""

import contextlib
import os
import secrets
from collections.abc import AsyncIterator
from typing import IO, Self

from sandbin._errors import NotFound
from sandbin.client.workspaces import transfer
from sandbin.client.workspaces.arguments import PathLike, as_file, octal_mode
from sandbin.client.workspaces.channel import Channel
from sandbin.model.operations import session_files as api
from sandbin.model.wire import Json
from sandbin.model.workspaces import FileEvent, FileInfo

_LONGEST_WAIT_MS = 20_000


class AsyncWatch:
    """Notes the changes in a folder of a live session. Iterate over it to get each as it comes."""

    def __init__(self, channel: Channel, which: Json) -> None:
        self._channel = channel
        self._which = which
        self._next = 0
        self._is_closed = False

    async def read(self, timeout: float = 0) -> list[FileEvent]:
        """Return the events that were not returned before.

        Args:
            timeout: If there is none yet, how many seconds to wait for one, up to 20.

        Raises:
            NotFound: The watch or its session has ended.
        """
        wait_ms = int(min(timeout * 1000, _LONGEST_WAIT_MS))
        page = await self._channel.ask(
            api.ReadWatch(**self._which, after=self._next, wait_ms=wait_ms)
        )
        self._next = page.next
        return page.events

    async def _more(self) -> list[FileEvent] | None:
        with contextlib.suppress(NotFound):
            return None if self._is_closed else await self.read(_LONGEST_WAIT_MS / 1000)
        return None

    async def __aiter__(self) -> AsyncIterator[FileEvent]:
        while (events := await self._more()) is not None:
            for event in events:
                yield event

    async def close(self) -> None:
        """End the watch, and with it any iteration."""
        self._is_closed = True
        with contextlib.suppress(NotFound):
            await self._channel.ask(api.StopWatch(**self._which))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class SessionFileMethods:
    """The part of `AsyncSession` that works on files."""

    _channel: Channel
    _which: Json

    async def read(
        self, path: PathLike, *, user: str | None = None, length: int | None = None
    ) -> bytes:
        """Return a file's content as it is now.

        Args:
            path: The file, as a command would name it: absolute, or from `/work`.
            user: On an image, who to act as. Defaults to the image's own.
            length: The most bytes to read, from the start. Defaults to all.

        Raises:
            NotFound: There is no such file.
        """
        pieces: list[bytes] = []
        asked = api.ReadSessionFile(**self._which, path=path, user=user)
        if length is not None:
            asked = asked.replace(length=length)
        await self._channel.ask(asked, sink=pieces.append)
        return b"".join(pieces)

    async def write(
        self,
        path: PathLike,
        content: str | bytes,
        mode: int | None = None,
        *,
        user: str | None = None,
    ) -> None:
        """Write a file, and create the folders that it needs. Nothing is committed.

        Args:
            path: The file: absolute, or from `/work`.
            content: Bytes, or text to store as UTF-8.
            mode: Its permission bits, up to 0o777. By default an existing file keeps its own.
            user: On an image, who to act as.

        Raises:
            Conflict: The session has no room for it. An existing file is left as it was.
        """
        await self._write(path, as_file(content), mode, user)

    async def _write(
        self, path: PathLike, content: IO[bytes], mode: int | None, user: str | None
    ) -> None:
        asked = api.WriteSessionFile(**self._which, path=path, mode=octal_mode(mode), user=user)
        await self._channel.ask(asked, content)

    async def upload(
        self, source: PathLike, path: PathLike = "", *, user: str | None = None
    ) -> None:
        """Copy a local file of any size into the session.

        Args:
            source: The file on this machine.
            path: Where to put it. It keeps its name if this is empty or ends in `/`.
            user: On an image, who to act as.
        """
        source, path = os.fspath(source), os.fspath(path)
        if path.rpartition("/")[2] in ("", "."):
            path = os.path.join(path, os.path.basename(source))
        with transfer.local_errors("read", source), open(source, "rb") as file:
            await self._write(path, file, os.fstat(file.fileno()).st_mode & 0o777, user)

    async def download(self, path: PathLike, to: PathLike, *, user: str | None = None) -> None:
        """Copy a file of any size from the session to this machine.

        Args:
            path: The file in the session.
            to: Where to put it, or a folder to put it in. It is replaced only once it is whole.
            user: On an image, who to act as.
        """
        to = os.path.join(to, os.path.basename(path)) if os.path.isdir(to) else os.fspath(to)
        draft = os.path.join(os.path.dirname(to), f".sandbin-{secrets.token_hex(8)}")
        with transfer.local_errors("write", to), open(draft, "xb") as file:
            try:
                asked = api.ReadSessionFile(**self._which, path=path, user=user)
                await self._channel.ask(asked, sink=transfer.local_errors("write", to)(file.write))
                file.flush()
                os.replace(draft, to)
            except BaseException:
                os.unlink(draft)
                raise

    async def entries(
        self, path: PathLike = "", *, recursive: bool = False, user: str | None = None
    ) -> list[FileInfo]:
        """List what is in a folder now.

        Args:
            path: The folder. Defaults to `/work`.
            recursive: Whether to include what is in its subfolders.
            user: On an image, who to act as.
        """
        asked = api.ListSessionFolder(**self._which, path=path, user=user)
        return await self._channel.ask(asked.replace(depth=4096) if recursive else asked)

    async def stat(self, path: PathLike, *, user: str | None = None) -> FileInfo:
        """Describe what is at `path`, acting as `user`. A link is not followed.

        Raises:
            NotFound: There is nothing there.
        """
        return await self._channel.ask(api.StatSessionPath(**self._which, path=path, user=user))

    async def mkdir(self, path: PathLike, *, user: str | None = None) -> bool:
        """Make the folder `path` and those above it, as `user`. Returns False if it was there."""
        return await self._channel.ask(api.MakeSessionFolder(**self._which, path=path, user=user))

    async def move(self, path: PathLike, to: PathLike, *, user: str | None = None) -> None:
        """Give a file or a folder a new path.

        Args:
            path: What to move.
            to: Its new path. A file that is there is replaced, and missing folders are made.
            user: On an image, who to act as.
        """
        await self._channel.ask(api.MoveSessionPath(**self._which, path=path, to=to, user=user))

    async def remove(self, path: PathLike, *, user: str | None = None) -> None:
        """Remove the file at `path`, or the folder with everything in it, acting as `user`.

        Raises:
            NotFound: There is nothing there.
        """
        await self._channel.ask(api.RemoveSessionPath(**self._which, path=path, user=user))

    async def watch(
        self, path: PathLike = "", *, recursive: bool = False, user: str | None = None
    ) -> AsyncWatch:
        """Start to note the changes in a folder. It misses none that is made after this returns.

        Args:
            path: The folder. Defaults to `/work`.
            recursive: Whether to include its subfolders, even those that are made later.
            user: On an image, who to act as.
        """
        asked = api.StartWatch(**self._which, path=path, recursive=recursive, user=user)
        return AsyncWatch(self._channel, self._which | {"id": await self._channel.ask(asked)})
