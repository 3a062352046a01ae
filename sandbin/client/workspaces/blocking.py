"""The same classes for ordinary code."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

from sandbin.client.handles import Handle, giving, waiting
from sandbin.client.workspaces.arguments import CommandOptions, PathLike, Seconds
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.values import Policy
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.engine.events import Chunk, CommandResult


class Command(Handle[AsyncCommand]):
    __doc__ = AsyncCommand.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    def logs(self) -> Iterator[Chunk]:
        """Its output from the start, and then as it comes, until it ends."""
        batches = self._inner._batches()
        while (batch := self._worker.wait(lambda: anext(batches, None))) is not None:
            yield from (event for event in batch if isinstance(event, Chunk))

    wait = waiting(AsyncCommand.wait)
    record = waiting(AsyncCommand.record)
    cancel = waiting(AsyncCommand.cancel)
    send = waiting(AsyncCommand.send)
    close_stdin = waiting(AsyncCommand.close_stdin)
    signal = waiting(AsyncCommand.signal)
    resize = waiting(AsyncCommand.resize)


class Session(Handle[AsyncSession]):
    __doc__ = AsyncSession.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    info = waiting(AsyncSession.info)
    exec = waiting(AsyncSession.exec)
    start_process = giving(lambda: Command, AsyncSession.start_process)
    extend = waiting(AsyncSession.extend)
    set_policy = waiting(AsyncSession.set_policy)
    url = waiting(AsyncSession.url)
    commit = waiting(AsyncSession.commit)
    discard = waiting(AsyncSession.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._worker.wait(lambda: self._inner.__aexit__(kind))


class Workspace(Handle[AsyncWorkspace]):
    __doc__ = AsyncWorkspace.__doc__

    @property
    def name(self) -> str:
        return self._inner.name

    info = waiting(AsyncWorkspace.info)
    update = waiting(AsyncWorkspace.update)
    delete = waiting(AsyncWorkspace.delete)
    fork = giving(lambda: Workspace, AsyncWorkspace.fork)
    entries = waiting(AsyncWorkspace.entries)
    read = waiting(AsyncWorkspace.read)
    write = waiting(AsyncWorkspace.write)
    remove = waiting(AsyncWorkspace.remove)
    upload = waiting(AsyncWorkspace.upload)
    download = waiting(AsyncWorkspace.download)
    history = waiting(AsyncWorkspace.history)
    diff = waiting(AsyncWorkspace.diff)
    restore = waiting(AsyncWorkspace.restore)
    compact = waiting(AsyncWorkspace.compact)
    shell = waiting(AsyncWorkspace.shell)
    commands = waiting(AsyncWorkspace.commands)
    command = giving(lambda: Command, AsyncWorkspace.command)
    open_session = giving(lambda: Session, AsyncWorkspace.open_session)
    attach_session = giving(lambda: Session, AsyncWorkspace.attach_session)

    # fmt: off
    @overload
    def run_command(
        self, command: str, args: Sequence[str] = (), cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None, timeout: Seconds | None = None,
        policy: Policy | None = None, *, detached: Literal[False] = False,
        **options: Unpack[CommandOptions],
    ) -> CommandResult: ...
    @overload
    def run_command(
        self, command: str, args: Sequence[str] = (), cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None, timeout: Seconds | None = None,
        policy: Policy | None = None, *, detached: Literal[True],
        **options: Unpack[CommandOptions],
    ) -> Command: ...
    # fmt: on
    @functools.wraps(AsyncWorkspace.run_command)
    def run_command(self, *args: Any, **kwargs: Any) -> Any:
        answer = self._worker.wait(lambda: self._inner.run_command(*args, **kwargs))
        is_handle = isinstance(answer, AsyncCommand)
        return Command._around(answer, self._worker, self._owner) if is_handle else answer


class Workspaces(Handle[AsyncWorkspaces]):
    __doc__ = AsyncWorkspaces.__doc__

    _stop: Callable[[], None] | None = None

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        from sandbin.client.workspaces.embedded import EmbeddedChannel  # a client does without

        channel = EmbeddedChannel.open({"data_dir": data_dir, **settings}, config, tenant)
        self._inner, self._worker = AsyncWorkspaces._over(channel), channel.worker
        self._owner, self._stop = None, channel.stop

    create = giving(lambda: Workspace, AsyncWorkspaces.create)
    get = giving(lambda: Workspace, AsyncWorkspaces.get)
    list = waiting(AsyncWorkspaces.list)
    delete = waiting(AsyncWorkspaces.delete)
    bootstrap = waiting(AsyncWorkspaces.bootstrap)
    delete_setup = waiting(AsyncWorkspaces.delete_setup)
    issue_token = waiting(AsyncWorkspaces.issue_token)
    tenants = waiting(AsyncWorkspaces.tenants)
    revoke = waiting(AsyncWorkspaces.revoke)

    def close(self) -> None:
        """With no server, this ends and commits what still runs."""
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
