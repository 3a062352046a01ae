"""One workspace, for async code."""

import asyncio
import io
import os
import stat
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Literal, Unpack, overload

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.client.workspaces import transfer
from sandbin.client.workspaces.arguments import (
    CommandOptions,
    PathLike,
    Seconds,
    WorkspaceOptions,
    command_fields,
    limit_fields,
    milliseconds,
    named_fields,
)
from sandbin.client.workspaces.command import (
    AsyncCommand,
    ResourceRef,
    run,
    start,
    undone_if_cancelled,
)
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.values import (
    Change,
    CommandRecord,
    Commit,
    Entry,
    Policy,
    SessionInfo,
    WorkspaceInfo,
    read,
)
from sandbin.engine.request import check_text
from sandbin.model.events import CommandResult
from sandbin.model.limits import LimitValues
from sandbin.shell.result import ShellResult


class AsyncWorkspace:
    """Files that last, and commands over them. Each change returns its commit's number."""

    def __init__(self, root: ResourceRef, name: str) -> None:
        self.name = name
        self._place = root.within(name=name)

    def __repr__(self) -> str:
        return f"<workspace {self.name}>"

    async def info(self) -> WorkspaceInfo:
        return read(WorkspaceInfo, await self._place.ask("get"))

    async def update(self, **traits: Unpack[WorkspaceOptions]) -> WorkspaceInfo:
        """Replaces those that are given."""
        fields = named_fields(traits, WorkspaceOptions.__optional_keys__)
        return read(WorkspaceInfo, await self._place.ask("update", **fields))

    async def delete(self) -> None:
        await self._place.ask("delete")

    async def fork(
        self, name: str, commit: int | None = None, **traits: Unpack[WorkspaceOptions]
    ) -> "AsyncWorkspace":
        """No content is copied. What is not given is as in this one."""
        fields = named_fields(traits, WorkspaceOptions.__optional_keys__)
        await self._place.ask("fork", to=name, commit=commit, **fields)
        return AsyncWorkspace(self._place, name)

    async def entries(
        self, path: PathLike = "", commit: int | None = None, *, recursive: bool = False
    ) -> list[Entry]:
        answer = await self._place.ask("entries", path=path, commit=commit, recursive=recursive)
        return [read(Entry, entry) for entry in answer["entries"]]

    async def read(self, path: PathLike, commit: int | None = None) -> bytes:
        pieces: list[bytes] = []
        await self._place.ask("read", None, pieces.append, path=path, commit=commit)
        return b"".join(pieces)

    async def write(self, path: PathLike, content: str | bytes, mode: int | None = None) -> int:
        """Makes the folders that it needs. A file that was there keeps its mode."""
        if isinstance(content, str):
            content = check_text("content", content).encode()
        elif not isinstance(content, bytes | bytearray | memoryview):
            raise BadRequest("content must be a string or bytes; for a file, use upload")
        return await self._write(path, io.BytesIO(content), mode)

    async def _write(self, path: PathLike, content: IO[bytes], mode: int | None) -> int:
        if mode is not None and (type(mode) is not int or not 0 <= mode <= 0o777):
            raise BadRequest(f"mode is {quote(mode)}; it must be from 0 to 0o777")
        octal = None if mode is None else f"{mode:03o}"
        return int((await self._place.ask("write", content, path=path, mode=octal))["commit"])

    async def remove(self, path: PathLike) -> int:
        """A folder goes with all that is in it."""
        return int((await self._place.ask("remove", path=path))["commit"])

    async def upload(self, source: PathLike, path: PathLike = "") -> int:
        """Puts a folder's contents into `path`, or a file at it, in one commit."""
        source, path = os.fspath(source), os.fspath(path)
        with transfer.local_errors("read", source):
            if stat.S_ISDIR(mode := os.stat(source).st_mode):
                with tempfile.TemporaryFile() as archive:
                    await asyncio.to_thread(transfer.pack, source, archive)
                    return int((await self._place.ask("upload", archive, path=path))["commit"])
            if path.rpartition("/")[2] in ("", "."):
                path = os.path.join(path, os.path.basename(source))
            with open(source, "rb") as file:
                return await self._write(path, file, mode & 0o777)

    async def download(self, path: PathLike, to: PathLike, commit: int | None = None) -> None:
        """Puts a folder's contents into `to`, or a file at it. No link there is followed."""
        found, to = await self._place.ask("entries", path=path, commit=commit), os.fspath(to)
        folder, name = to, None
        if found["kind"] != "folder" and not os.path.isdir(to):
            folder, name = os.path.split(to)
        with transfer.local_errors("write", to), tempfile.TemporaryFile() as archive:
            sink = transfer.local_errors("write", to)(archive.write)
            await self._place.ask("download", None, sink, path=path, commit=found["commit"])
            await asyncio.to_thread(transfer.unpack, archive, folder or ".", name)

    async def history(
        self, path: PathLike = "", *, limit: int = 100, before: int | None = None
    ) -> list[Commit]:
        """The newest first. With a path, those that changed it or something in it."""
        answer = await self._place.ask("history", path=path, limit=limit, before=before)
        return [read(Commit, commit) for commit in answer["commits"]]

    async def diff(self, old: int | None = None, new: int | None = None) -> list[Change]:
        """By default `new` is the latest commit, and `old` the one before `new`."""
        answer = await self._place.ask("diff", **{"from": old, "to": new})
        return [read(Change, change) for change in answer["changes"]]

    async def restore(self, commit: int) -> int:
        """Commits that state again, so no history is lost."""
        return int((await self._place.ask("restore", commit=commit))["commit"])

    async def compact(self, keep_versions: int) -> int:
        """Removes each path's older versions, unless a fork needs them. Returns how many."""
        return int((await self._place.ask("compact", keepVersions=keep_versions))["removed"])

    async def shell(self, text: str, cwd: str = "/") -> ShellResult:
        """Types into the shell that executes nothing. No sandbox is started."""
        return (await self._shell(text, cwd))[0]

    async def _shell(self, text: str, cwd: str) -> tuple[ShellResult, str]:
        answer = await self._place.ask("shell", text=text, cwd=cwd)
        return ShellResult(
            *(answer[key] for key in ("ok", "exitCode", "stdout", "stderr"))
        ), answer["cwd"]

    # fmt: off
    @overload
    async def run_command(
        self, command: str, args: Sequence[str] = (), cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None, timeout: Seconds | None = None,
        policy: Policy | None = None, *, detached: Literal[False] = False,
        **options: Unpack[CommandOptions],
    ) -> CommandResult: ...
    @overload
    async def run_command(
        self, command: str, args: Sequence[str] = (), cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None, timeout: Seconds | None = None,
        policy: Policy | None = None, *, detached: Literal[True],
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand: ...
    async def run_command(
        self, command: str, args: Sequence[str] = (), cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None, timeout: Seconds | None = None,
        policy: Policy | None = None, *, detached: bool = False,
        **options: Unpack[CommandOptions],
    ) -> CommandResult | AsyncCommand:
        """Returns once it has exited and its changes are committed, or if detached at once."""
        fields = command_fields(command, args, cwd, env, timeout, policy, options)
        return await (start(self._place, fields) if detached else run(self._place, fields))
    # fmt: on

    async def commands(self, *, limit: int = 100) -> list[CommandRecord]:
        """The newest first, without their output."""
        answer = await self._place.ask("commands", limit=limit)
        return [read(CommandRecord, record) for record in answer["commands"]]

    async def command(self, command_id: str) -> AsyncCommand:
        """One that was started before, or elsewhere."""
        return AsyncCommand(self._place, (await self._place.ask("command", id=command_id))["id"])

    async def open_session(
        self,
        timeout: Seconds | None = None,
        *,
        policy: Policy | None = None,
        limits: LimitValues | None = None,
        on_expiry: Literal["commit", "discard"] = "commit",
    ) -> AsyncSession:
        opening = self._place.ask(
            "open_session",
            timeoutMs=milliseconds(timeout),
            policy=policy,
            limits=limit_fields(limits),
            onExpiry=on_expiry,
        )
        async with undone_if_cancelled(
            opening, lambda opened: self._place.ask("discard", session=opened["id"])
        ) as opened:
            return AsyncSession(self._place, read(SessionInfo, opened), owned=True)

    async def attach_session(self, session_id: str | None = None) -> AsyncSession:
        """The one that is open, whoever opened it."""
        found = await self._place.ask("session", session=session_id)
        return AsyncSession(self._place, read(SessionInfo, found), owned=False)
