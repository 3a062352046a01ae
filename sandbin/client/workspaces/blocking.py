"""The same classes for ordinary code. Each call waits on the async one, in a worker's thread."""

import functools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from sandbin.client.worker import Worker
from sandbin.client.workspaces.arguments import CommandOptions, PathLike, Seconds
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.values import Policy
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.engine.events import Chunk, CommandResult

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer", bound="_Handle[Any]")


class _Handle(Generic[Inner]):
    _inner: Inner
    _worker: Worker
    _owner: object  # whose end would stop the worker

    @classmethod
    def _around(cls, inner: Inner, worker: Worker, owner: object) -> Self:
        handle = cls.__new__(cls)
        handle._inner, handle._worker, handle._owner = inner, worker, owner
        return handle

    def __repr__(self) -> str:
        return repr(self._inner)


def _waiting(
    method: Callable[Concatenate[Inner, P], Awaitable[T]],
) -> Callable[Concatenate[_Handle[Inner], P], T]:
    @functools.wraps(method)
    def call(self: _Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._worker.wait(lambda: method(self._inner, *args, **kwargs))

    return call


def _giving(
    kind: Callable[[], type[Outer]], method: Callable[Concatenate[Inner, P], Awaitable[Any]]
) -> Callable[Concatenate[_Handle[Inner], P], Outer]:
    @functools.wraps(method)
    def call(self: _Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> Outer:
        inner = self._worker.wait(lambda: method(self._inner, *args, **kwargs))
        return kind()._around(inner, self._worker, self._owner)

    return call


class Command(_Handle[AsyncCommand]):
    __doc__ = AsyncCommand.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    def logs(self) -> Iterator[Chunk]:
        """Its output from the start, and then as it comes, until it ends."""
        batches = self._inner._batches()
        while (batch := self._worker.wait(lambda: anext(batches, None))) is not None:
            yield from (event for event in batch if isinstance(event, Chunk))

    wait = _waiting(AsyncCommand.wait)
    record = _waiting(AsyncCommand.record)
    cancel = _waiting(AsyncCommand.cancel)
    send = _waiting(AsyncCommand.send)
    close_stdin = _waiting(AsyncCommand.close_stdin)
    signal = _waiting(AsyncCommand.signal)
    resize = _waiting(AsyncCommand.resize)


class Session(_Handle[AsyncSession]):
    __doc__ = AsyncSession.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    info = _waiting(AsyncSession.info)
    exec = _waiting(AsyncSession.exec)
    start_process = _giving(lambda: Command, AsyncSession.start_process)
    extend = _waiting(AsyncSession.extend)
    set_policy = _waiting(AsyncSession.set_policy)
    url = _waiting(AsyncSession.url)
    commit = _waiting(AsyncSession.commit)
    discard = _waiting(AsyncSession.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._worker.wait(lambda: self._inner.__aexit__(kind))


class Workspace(_Handle[AsyncWorkspace]):
    __doc__ = AsyncWorkspace.__doc__

    @property
    def name(self) -> str:
        return self._inner.name

    info = _waiting(AsyncWorkspace.info)
    update = _waiting(AsyncWorkspace.update)
    delete = _waiting(AsyncWorkspace.delete)
    fork = _giving(lambda: Workspace, AsyncWorkspace.fork)
    entries = _waiting(AsyncWorkspace.entries)
    read = _waiting(AsyncWorkspace.read)
    write = _waiting(AsyncWorkspace.write)
    remove = _waiting(AsyncWorkspace.remove)
    upload = _waiting(AsyncWorkspace.upload)
    download = _waiting(AsyncWorkspace.download)
    history = _waiting(AsyncWorkspace.history)
    diff = _waiting(AsyncWorkspace.diff)
    restore = _waiting(AsyncWorkspace.restore)
    compact = _waiting(AsyncWorkspace.compact)
    shell = _waiting(AsyncWorkspace.shell)
    commands = _waiting(AsyncWorkspace.commands)
    command = _giving(lambda: Command, AsyncWorkspace.command)
    open_session = _giving(lambda: Session, AsyncWorkspace.open_session)
    attach_session = _giving(lambda: Session, AsyncWorkspace.attach_session)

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


class Workspaces(_Handle[AsyncWorkspaces]):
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

    create = _giving(lambda: Workspace, AsyncWorkspaces.create)
    get = _giving(lambda: Workspace, AsyncWorkspaces.get)
    list = _waiting(AsyncWorkspaces.list)
    delete = _waiting(AsyncWorkspaces.delete)
    bootstrap = _waiting(AsyncWorkspaces.bootstrap)
    delete_setup = _waiting(AsyncWorkspaces.delete_setup)
    issue_token = _waiting(AsyncWorkspaces.issue_token)
    tenants = _waiting(AsyncWorkspaces.tenants)
    revoke = _waiting(AsyncWorkspaces.revoke)

    def close(self) -> None:
        """With no server, this ends and commits what still runs."""
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
