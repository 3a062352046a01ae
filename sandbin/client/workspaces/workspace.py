"""One workspace, for async code."""

import asyncio
import os
import stat
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Any, Literal, Unpack, overload

from sandbin.client.workspaces import transfer
from sandbin.client.workspaces.arguments import (
    CommandOptions,
    PathLike,
    Seconds,
    WorkspaceOptions,
    as_file,
    command_fields,
    limit_fields,
    milliseconds,
    octal_mode,
    workspace_fields,
)
from sandbin.client.workspaces.channel import Channel, WorkspaceAddress
from sandbin.client.workspaces.command import (
    AsyncCommand,
    run,
    start,
    undone_if_cancelled,
)
from sandbin.client.workspaces.session import AsyncSession
from sandbin.model.events import CommandResult
from sandbin.model.limits import LimitValues
from sandbin.model.operations import workspaces as api
from sandbin.model.workspaces import (
    Change,
    CommandRecord,
    Commit,
    Entry,
    Policy,
    WorkspaceInfo,
)
from sandbin.shell.result import ShellResult


class AsyncWorkspace:
    """A persistent folder that commands can run in, with a numbered commit for every change.

    Each method that changes files returns its commit's number. Paths start at the workspace's root,
    which both `/` and `/work` name. Get one from `create`, `get` or `fork`.
    """

    def __init__(self, root: Channel, name: str) -> None:
        self.name = name
        """The workspace's name."""
        self._channel = root
        self._address = WorkspaceAddress(root, name)

    def __repr__(self) -> str:
        return f"<workspace {self.name}>"

    async def info(self) -> WorkspaceInfo:
        """Get the workspace's settings and current state."""
        return await self._channel.ask(api.GetWorkspace(name=self.name))

    async def update(self, **options: Unpack[WorkspaceOptions]) -> WorkspaceInfo:
        """Replace the settings that are given, and return the workspace's new state.

        Args:
            **options: `policy`, `env`, `quota_bytes` and the other keys of `WorkspaceOptions`.
        """
        fields = workspace_fields(options)
        return await self._channel.ask(api.UpdateWorkspace(name=self.name, **fields))

    async def delete(self) -> None:
        """Erase the workspace, with its history and records. Forks keep their files.

        Raises:
            Conflict: A command or session holds the workspace.
        """
        await self._channel.ask(api.DeleteWorkspace(name=self.name))

    async def fork(
        self, name: str, commit: int | None = None, **options: Unpack[WorkspaceOptions]
    ) -> "AsyncWorkspace":
        """Create a new workspace that starts with this one's files. No content is copied.

        Args:
            name: The new workspace's name.
            commit: The commit to start from. Defaults to the latest.
            **options: `policy`, `env`, `quota_bytes` and the other keys of `WorkspaceOptions`.
                Those that are left out are the same as this workspace's.

        Raises:
            Conflict: A workspace with that name exists.
        """
        fields = workspace_fields(options)
        await self._channel.ask(api.Fork(name=self.name, to=name, commit=commit, **fields))
        return AsyncWorkspace(self._channel, name)

    async def entries(
        self, path: PathLike = "", commit: int | None = None, *, recursive: bool = False
    ) -> list[Entry]:
        """List what is in a folder.

        Args:
            path: The folder. Defaults to the root.
            commit: The commit to read from. Defaults to the latest.
            recursive: Whether to include what is in its subfolders.

        Raises:
            NotFound: There is no such path or commit.
        """
        asked = api.ListEntries(name=self.name, path=path, commit=commit, recursive=recursive)
        return (await self._channel.ask(asked)).entries

    async def read(self, path: PathLike, commit: int | None = None) -> bytes:
        """Return a file's content. Links are followed, but never out of the workspace.

        Args:
            path: The file.
            commit: The commit to read from. Defaults to the latest.

        Raises:
            NotFound: There is no such file or commit.
        """
        pieces: list[bytes] = []
        asked = api.ReadFile(name=self.name, path=path, commit=commit)
        await self._channel.ask(asked, sink=pieces.append)
        return b"".join(pieces)

    async def write(self, path: PathLike, content: str | bytes, mode: int | None = None) -> int:
        """Write a file, and create the folders that it needs.

        Args:
            path: The file.
            content: Bytes, or text to store as UTF-8.
            mode: Its permission bits, up to 0o777. By default an existing file keeps its own.

        Returns:
            The commit's number.

        Raises:
            Conflict: A command or session holds the workspace, or the quota would be exceeded.
        """
        return await self._write(path, as_file(content), mode)

    async def _write(self, path: PathLike, content: IO[bytes], mode: int | None) -> int:
        asked = api.WriteFile(name=self.name, path=path, mode=octal_mode(mode))
        return (await self._channel.ask(asked, content)).commit

    async def remove(self, path: PathLike) -> int:
        """Remove a file, or a folder with everything in it.

        Args:
            path: The file or folder.

        Returns:
            The commit's number.

        Raises:
            NotFound: There is no such path.
            Conflict: A command or session holds the workspace.
        """
        return await self._channel.ask(api.RemovePath(name=self.name, path=path))

    async def upload(self, source: PathLike, path: PathLike = "") -> int:
        """Copy a local file, or a local folder's contents, into the workspace in one commit.

        Args:
            source: The file or folder on this machine.
            path: Where to put it. Defaults to the root. A file keeps its name if this ends in `/`.

        Returns:
            The commit's number.

        Raises:
            BadRequest: `source` cannot be read.
            Conflict: A command or session holds the workspace, or the quota would be exceeded.
        """
        source, path = os.fspath(source), os.fspath(path)
        with transfer.local_errors("read", source):
            if stat.S_ISDIR(mode := os.stat(source).st_mode):
                with tempfile.TemporaryFile() as archive:
                    await asyncio.to_thread(transfer.pack, source, archive)
                    return await self._upload(archive, path)
            if path.rpartition("/")[2] in ("", "."):
                path = os.path.join(path, os.path.basename(source))
            with open(source, "rb") as file:
                return await self._write(path, file, mode & 0o777)

    async def _upload(self, archive: IO[bytes], path: str = "") -> int:
        return (await self._channel.ask(api.Upload(name=self.name, path=path), archive)).commit

    async def download(self, path: PathLike, to: PathLike, commit: int | None = None) -> None:
        """Copy a file, or a folder's contents, from the workspace to this machine.

        Args:
            path: The file or folder in the workspace.
            to: Where to put it. Links that are already inside it are replaced, never followed.
            commit: The commit to read from. Defaults to the latest.

        Raises:
            NotFound: There is no such path or commit.
            BadRequest: `to` cannot be written.
        """
        found = await self._channel.ask(api.ListEntries(name=self.name, path=path, commit=commit))
        folder, name = (to := os.fspath(to)), None
        if found.kind != "folder" and not os.path.isdir(to):
            folder, name = os.path.split(to)
        with transfer.local_errors("write", to), tempfile.TemporaryFile() as archive:
            sink = transfer.local_errors("write", to)(archive.write)
            asked = api.Download(name=self.name, path=path, commit=found.commit)
            await self._channel.ask(asked, sink=sink)
            await asyncio.to_thread(transfer.unpack, archive, folder or ".", name)

    async def history(
        self, path: PathLike = "", *, limit: int = 100, before: int | None = None
    ) -> list[Commit]:
        """List commits, newest first.

        Args:
            path: List only the commits that changed this path or something in it.
            limit: The most commits to return.
            before: Return only commits with a lower number than this.
        """
        asked = api.History(name=self.name, path=path, limit=limit, before=before)
        return await self._channel.ask(asked)

    async def diff(
        self,
        old: int | None = None,
        new: int | None = None,
        *,
        paths: Sequence[PathLike] = (),
        gitignore: bool = False,
    ) -> list[Change]:
        """List the paths that differ between two commits.

        Args:
            old: The older commit. Defaults to the one before `new`.
            new: The newer commit. Defaults to the latest.
            paths: Compare only these files and folders.
            gitignore: Leave out `.git`, and what the `.gitignore` files of `new` ignore.
        """
        only = [paths] if isinstance(paths, str | os.PathLike) else [*paths]
        asked = api.Diff(name=self.name, from_=old, to=new, paths=only or None)
        return (await self._channel.ask(asked.replace(gitignore=gitignore or None))).changes

    async def restore(self, commit: int) -> int:
        """Bring back an earlier commit's files as a new commit, so that no history is lost.

        Args:
            commit: The commit to restore.

        Returns:
            The new commit's number.

        Raises:
            Conflict: A command or session holds the workspace.
        """
        return await self._channel.ask(api.Restore(name=self.name, commit=commit))

    async def compact(self, keep_versions: int) -> int:
        """Remove old versions of files, except those that a fork needs.

        Commits that lose a version can no longer be read, forked or restored as a whole.

        Args:
            keep_versions: How many of each path's newest versions to keep.

        Returns:
            The number of versions removed.

        Raises:
            Conflict: A command or session holds the workspace.
        """
        return await self._channel.ask(api.Compact(name=self.name, keep_versions=keep_versions))

    async def shell(self, text: str, cwd: str = "/") -> ShellResult:
        """Interpret commands such as `ls`, `cat` and `grep` without starting a sandbox.

        Args:
            text: The commands. `help` lists those that are supported.
            cwd: The folder to start in.
        """
        return (await self._shell(text, cwd))[0]

    async def _shell(self, text: str, cwd: str, **more: Any) -> tuple[ShellResult, str]:
        answer = await self._channel.ask(api.RunShell(name=self.name, text=text, cwd=cwd, **more))
        return ShellResult(answer.ok, answer.exit_code, answer.stdout, answer.stderr), answer.cwd

    @overload
    async def run_command(
        self,
        command: str,
        args: Sequence[str] = (),
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Seconds | None = None,
        policy: Policy | None = None,
        *,
        detached: Literal[False] = False,
        **options: Unpack[CommandOptions],
    ) -> CommandResult: ...
    @overload
    async def run_command(
        self,
        command: str,
        args: Sequence[str] = (),
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Seconds | None = None,
        policy: Policy | None = None,
        *,
        detached: Literal[True],
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand: ...
    async def run_command(
        self,
        command: str,
        args: Sequence[str] = (),
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Seconds | None = None,
        policy: Policy | None = None,
        *,
        detached: bool = False,
        **options: Unpack[CommandOptions],
    ) -> CommandResult | AsyncCommand:
        """Run a command in a sandbox over the workspace, and commit its changes.

        The changes are committed however it ends. A workspace's commands run one at a time.

        Args:
            command: The program to run. It is not passed through a shell.
            args: Its arguments.
            cwd: Its working folder. Defaults to the workspace's root.
            env: Extra environment variables.
            timeout: Seconds, or text such as "10m". Defaults to the `wall_clock_ms` limit.
            policy: A network policy to use instead of the workspace's.
            detached: Whether to return at once instead of waiting.
            **options: `stdin`, `limits`, `on_stdout` and the other keys of `CommandOptions`.

        Returns:
            The result, once the changes are committed. If `detached`, the running command.

        Raises:
            BadRequest: An argument is invalid.
            Conflict: A session holds the workspace.
        """
        fields = command_fields(command, args, cwd, env, timeout, policy, options)
        return await (start if detached else run)(
            self._channel, api.StartCommand(name=self.name, **fields), options
        )

    async def commands(self, *, limit: int = 100) -> list[CommandRecord]:
        """List the records of commands, newest first, without their output.

        Args:
            limit: The most records to return.
        """
        return await self._channel.ask(api.ListCommands(name=self.name, limit=limit))

    async def command(self, command_id: str) -> AsyncCommand:
        """Return the command with this id, which was started earlier or by another client.

        Raises:
            NotFound: There is no record of that command.
        """
        record = await self._channel.ask(api.GetCommand(name=self.name, id=command_id))
        return AsyncCommand(self._address, record.id)

    async def open_session(
        self,
        timeout: Seconds | None = None,
        *,
        policy: Policy | None = None,
        limits: LimitValues | None = None,
        on_expiry: Literal["commit", "discard"] = "commit",
    ) -> AsyncSession:
        """Start a sandbox that stays up between commands, and has exclusive use of the workspace.

        Args:
            timeout: When it expires: seconds, or text such as "30m". Defaults to 15 minutes.
            policy: A network policy to use instead of the workspace's.
            limits: The limits that all of its processes share.
            on_expiry: What happens to its changes when it expires.

        Raises:
            Conflict: A command or session holds the workspace.
        """
        asked = api.OpenSession(
            name=self.name,
            timeout_ms=milliseconds(timeout),
            policy=policy,
            limits=limit_fields(limits),
            on_expiry=on_expiry,
        )

        async def open_session() -> AsyncSession:
            return AsyncSession(self._address, await self._channel.ask(asked), owned=True)

        async with undone_if_cancelled(open_session(), AsyncSession.discard) as session:
            return session

    async def attach_session(self, session_id: str | None = None) -> AsyncSession:
        """Return the workspace's open session, whoever opened it.

        Args:
            session_id: If given, the open session must have this id.

        Raises:
            NotFound: No such session is open.
        """
        found = await self._channel.ask(api.GetSession(name=self.name, session=session_id))
        return AsyncSession(self._address, found, owned=False)
