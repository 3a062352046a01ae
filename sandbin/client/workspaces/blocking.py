"""Blocking versions of the workspace classes. Wrapped methods keep their async docstrings."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

from sandbin._settings import WorkspacesKeywords
from sandbin.client.handles import Handle, sync_factory, sync_method
from sandbin.client.images.blocking import Images
from sandbin.client.problems.blocking import Problems
from sandbin.client.workspaces.arguments import CommandOptions, PathLike, Seconds
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.client.workspaces.context import AsyncContext
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.session_files import AsyncWatch
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.events import Chunk, CommandResult
from sandbin.model.workspaces import FileEvent, Policy


class Command(Handle[AsyncCommand]):
    """A command that was started in a workspace. It keeps running even if nobody follows it."""

    @property
    def id(self) -> str:
        """The command's id, which the workspace's `command` method takes."""
        return self._inner.id

    def logs(self) -> Iterator[Chunk]:
        """Yield the command's output from the start, and then live until it ends."""
        batches = self._inner._batches()
        while (batch := self._loop_thread.wait(lambda: anext(batches, None))) is not None:
            yield from (event for event in batch if isinstance(event, Chunk))

    wait = sync_method(AsyncCommand.wait)
    record = sync_method(AsyncCommand.record)
    cancel = sync_method(AsyncCommand.cancel)
    send = sync_method(AsyncCommand.send)
    close_stdin = sync_method(AsyncCommand.close_stdin)
    signal = sync_method(AsyncCommand.signal)
    resize = sync_method(AsyncCommand.resize)


class Watch(Handle[AsyncWatch]):
    """Notes the changes in a folder of a live session. Iterate over it to get each as it comes."""

    read = sync_method(AsyncWatch.read)
    close = sync_method(AsyncWatch.close)

    def __iter__(self) -> Iterator[FileEvent]:
        while (events := self._loop_thread.wait(self._inner._more)) is not None:
            yield from events

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Context(Handle[AsyncContext]):
    """A set of variables in a live session, and the interpreter that runs cells on them.

    Leaving its `with` block closes it.
    """

    @property
    def id(self) -> str:
        """The context's id, which the session's `context` method takes."""
        return self._inner.id

    run_code = sync_method(AsyncContext.run_code)
    fork = sync_factory(lambda: Context, AsyncContext.fork)
    interrupt = sync_method(AsyncContext.interrupt)
    restart = sync_method(AsyncContext.restart)
    close = sync_method(AsyncContext.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session(Handle[AsyncSession]):
    """A sandbox that stays up between commands, and has exclusive use of its workspace.

    Leaving its `with` block commits. After an exception, it does what `on_expiry` says instead. A
    session from `attach_session` stays open.
    """

    @property
    def id(self) -> str:
        """The session's id, which `attach_session` takes."""
        return self._inner.id

    info = sync_method(AsyncSession.info)
    exec = sync_method(AsyncSession.exec)
    start_process = sync_factory(lambda: Command, AsyncSession.start_process)
    read = sync_method(AsyncSession.read)
    write = sync_method(AsyncSession.write)
    upload = sync_method(AsyncSession.upload)
    download = sync_method(AsyncSession.download)
    entries = sync_method(AsyncSession.entries)
    stat = sync_method(AsyncSession.stat)
    mkdir = sync_method(AsyncSession.mkdir)
    move = sync_method(AsyncSession.move)
    remove = sync_method(AsyncSession.remove)
    watch = sync_factory(lambda: Watch, AsyncSession.watch)
    run_code = sync_method(AsyncSession.run_code)
    context = sync_factory(lambda: Context, AsyncSession.context)
    create_context = sync_factory(lambda: Context, AsyncSession.create_context)
    contexts = sync_method(AsyncSession.contexts)
    fork = sync_factory(lambda: Workspace, AsyncSession.fork)
    pause = sync_method(AsyncSession.pause)
    resume = sync_method(AsyncSession.resume)
    extend = sync_method(AsyncSession.extend)
    set_policy = sync_method(AsyncSession.set_policy)
    url = sync_method(AsyncSession.url)
    commit = sync_method(AsyncSession.commit)
    discard = sync_method(AsyncSession.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._loop_thread.wait(lambda: self._inner.__aexit__(kind))


class Workspace(Handle[AsyncWorkspace]):
    """A persistent folder that commands can run in, with a numbered commit for every change.

    Each method that changes files returns its commit's number. Paths start at the workspace's root,
    which both `/` and `/work` name. Get one from `create`, `get` or `fork`.
    """

    @property
    def name(self) -> str:
        """The workspace's name."""
        return self._inner.name

    info = sync_method(AsyncWorkspace.info)
    update = sync_method(AsyncWorkspace.update)
    delete = sync_method(AsyncWorkspace.delete)
    fork = sync_factory(lambda: Workspace, AsyncWorkspace.fork)
    entries = sync_method(AsyncWorkspace.entries)
    read = sync_method(AsyncWorkspace.read)
    write = sync_method(AsyncWorkspace.write)
    remove = sync_method(AsyncWorkspace.remove)
    upload = sync_method(AsyncWorkspace.upload)
    download = sync_method(AsyncWorkspace.download)
    history = sync_method(AsyncWorkspace.history)
    diff = sync_method(AsyncWorkspace.diff)
    restore = sync_method(AsyncWorkspace.restore)
    compact = sync_method(AsyncWorkspace.compact)
    shell = sync_method(AsyncWorkspace.shell)
    commands = sync_method(AsyncWorkspace.commands)
    command = sync_factory(lambda: Command, AsyncWorkspace.command)
    open_session = sync_factory(lambda: Session, AsyncWorkspace.open_session)
    attach_session = sync_factory(lambda: Session, AsyncWorkspace.attach_session)

    @overload
    def run_command(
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
    def run_command(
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
    ) -> Command: ...
    @functools.wraps(AsyncWorkspace.run_command)
    def run_command(self, *args: Any, **kwargs: Any) -> Any:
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
        answer = self._loop_thread.wait(lambda: self._inner.run_command(*args, **kwargs))
        is_handle = isinstance(answer, AsyncCommand)
        return Command._around(answer, self._loop_thread, self._owner) if is_handle else answer


class Workspaces(Handle[AsyncWorkspaces]):
    """Creates, finds and deletes one tenant's workspaces.

    Calling this class opens the workspaces in this process, with no server. A client's `workspaces`
    has the same methods for a server's.

    Args:
        data_dir: The folder that holds the workspaces. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

    _stop: Callable[[], None] | None = None

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Unpack[WorkspacesKeywords],
    ) -> None:
        from sandbin.client.workspaces.embedded import EmbeddedChannel  # clients never load it

        channel = EmbeddedChannel.open({"data_dir": data_dir, **settings}, config, tenant)
        self._inner, self._loop_thread = AsyncWorkspaces._over(channel), channel.loop_thread
        self._owner, self._stop = None, channel.stop

    @property
    def images(self) -> Images:
        """The same tenant's images, in the same store."""
        return Images._around(self._inner.images, self._loop_thread, self)

    @property
    def problems(self) -> Problems:
        """The same tenant's problems, in the same store."""
        return Problems._around(self._inner.problems, self._loop_thread, self)

    create = sync_factory(lambda: Workspace, AsyncWorkspaces.create)
    get = sync_factory(lambda: Workspace, AsyncWorkspaces.get)
    list = sync_method(AsyncWorkspaces.list)
    delete = sync_method(AsyncWorkspaces.delete)
    bootstrap = sync_method(AsyncWorkspaces.bootstrap)
    delete_setup = sync_method(AsyncWorkspaces.delete_setup)
    issue_token = sync_method(AsyncWorkspaces.issue_token)
    tenants = sync_method(AsyncWorkspaces.tenants)
    revoke = sync_method(AsyncWorkspaces.revoke)

    def close(self) -> None:
        """Stop and commit what is still running, and close the stores.

        For a client's `workspaces`, this does nothing.
        """
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
