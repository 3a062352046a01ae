"""The same classes for ordinary code."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

from sandbin.client.handles import Handle, sync_factory, sync_method
from sandbin.client.workspaces.arguments import CommandOptions, PathLike, Seconds
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.values import Policy
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.events import Chunk, CommandResult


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

    wait = sync_method(AsyncCommand.wait)
    record = sync_method(AsyncCommand.record)
    cancel = sync_method(AsyncCommand.cancel)
    send = sync_method(AsyncCommand.send)
    close_stdin = sync_method(AsyncCommand.close_stdin)
    signal = sync_method(AsyncCommand.signal)
    resize = sync_method(AsyncCommand.resize)


class Session(Handle[AsyncSession]):
    __doc__ = AsyncSession.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    info = sync_method(AsyncSession.info)
    exec = sync_method(AsyncSession.exec)
    start_process = sync_factory(lambda: Command, AsyncSession.start_process)
    extend = sync_method(AsyncSession.extend)
    set_policy = sync_method(AsyncSession.set_policy)
    url = sync_method(AsyncSession.url)
    commit = sync_method(AsyncSession.commit)
    discard = sync_method(AsyncSession.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._worker.wait(lambda: self._inner.__aexit__(kind))


class Workspace(Handle[AsyncWorkspace]):
    __doc__ = AsyncWorkspace.__doc__

    @property
    def name(self) -> str:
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
        """With no server, this ends and commits what still runs."""
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
