"""A live session, for async code."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self, Unpack

from sandbin._errors import BadRequest, NotFound
from sandbin.client.workspaces.arguments import (
    CommandOptions,
    PathLike,
    Seconds,
    WorkspaceOptions,
    command_fields,
    milliseconds,
    workspace_fields,
)
from sandbin.client.workspaces.channel import WorkspaceAddress
from sandbin.client.workspaces.command import AsyncCommand, run, start
from sandbin.client.workspaces.context import AsyncContext, CellCallbacks
from sandbin.client.workspaces.session_files import SessionFileMethods
from sandbin.model.cells import CellResult, ContextInfo
from sandbin.model.events import CommandResult
from sandbin.model.operations import cells
from sandbin.model.operations import workspaces as api
from sandbin.model.wire import Json
from sandbin.model.workspaces import Policy, SessionInfo

if TYPE_CHECKING:
    from sandbin.client.workspaces.workspace import AsyncWorkspace


class AsyncSession(SessionFileMethods):
    """A sandbox that stays up between commands, and has exclusive use of its workspace.

    Leaving its `with` block commits. After an exception, it does what `on_expiry` says instead. A
    session from `attach_session` stays open.
    """

    def __init__(self, workspace: WorkspaceAddress, opened: SessionInfo, *, owned: bool) -> None:
        self.id = opened.id
        """The session's id, which `attach_session` takes."""
        self._channel = workspace.channel
        self._which: Json = {"name": workspace.name, "session": opened.id}
        self._on_expiry = opened.on_expiry
        self._owned = owned

    def __repr__(self) -> str:
        return f"<session {self.id}>"

    async def info(self) -> SessionInfo:
        """Get the session's current state.

        Raises:
            NotFound: The session has ended.
        """
        return await self._channel.ask(api.GetSession(**self._which))

    async def exec(
        self,
        command: str,
        args: Sequence[str] = (),
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Seconds | None = None,
        policy: Policy | None = None,
        **options: Unpack[CommandOptions],
    ) -> CommandResult:
        """Run a process in the session, and return its result. Nothing is committed.

        Args:
            command: The program to run. It is not passed through a shell.
            args: Its arguments.
            cwd: Its working folder. Defaults to the workspace's root.
            env: Extra environment variables.
            timeout: Seconds, or text such as "10m". By default there is none.
            policy: A network policy to use instead of the session's.
            **options: `stdin`, `limits`, `on_stdout` and the other keys of `CommandOptions`.
        """
        fields = command_fields(command, args, cwd, env, timeout, policy, options)
        return await run(self._channel, api.StartCommand(**self._which, **fields), options)

    async def start_process(
        self,
        command: str,
        args: Sequence[str] = (),
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Seconds | None = None,
        policy: Policy | None = None,
        *,
        terminal: tuple[int, int] | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        """Start a process in the session, and return it without waiting.

        Args:
            command: The program to run. It is not passed through a shell.
            args: Its arguments.
            cwd: Its working folder. Defaults to the workspace's root.
            env: Extra environment variables.
            timeout: Seconds, or text such as "10m". By default there is none.
            policy: A network policy to use instead of the session's.
            terminal: Give the process a terminal of this many columns and rows, such as (80, 24).
            **options: `stdin`, `limits`, `on_stdout` and the other keys of `CommandOptions`.
        """
        fields = command_fields(command, args, cwd, env, timeout, policy, options)
        if terminal is not None:
            if not isinstance(terminal, tuple | list) or len(terminal) != 2:
                raise BadRequest("terminal must be its columns and rows, as in (80, 24)")
            fields["terminal"] = {"columns": terminal[0], "rows": terminal[1]}
        return await start(self._channel, api.StartCommand(**self._which, **fields), options)

    async def run_code(
        self,
        code: str,
        language: str = "python",
        *,
        timeout: Seconds | None = None,
        **callbacks: Unpack[CellCallbacks],
    ) -> CellResult:
        """Run a cell in the session's default context for a language, which keeps its variables.

        Args:
            code: The cell.
            language: "python", "javascript", "typescript" or "bash".
            timeout: Seconds, or text such as "10m". Defaults to that of a durable command.
            **callbacks: `on_stdout`, `on_stderr` and `on_result`.
        """
        context = await self.context(cells.read_language("language", language))
        return await context.run_code(code, timeout=timeout, **callbacks)

    async def context(self, context_id: str = "python") -> AsyncContext:
        """Return a handle for the context `context_id`. A language's name is its default one."""
        return AsyncContext(self._channel, self._which, context_id)

    async def create_context(
        self,
        language: str = "python",
        *,
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> AsyncContext:
        """Start another interpreter, with no variables.

        Args:
            language: "python", "javascript", "typescript" or "bash".
            cwd: Its working folder. Defaults to `/work`.
            env: Extra environment variables.
            user: On an image, who it runs as.

        Raises:
            Conflict: The session's software lacks that language.
        """
        fields: Json = {"language": language, "cwd": cwd, "env": env, "user": user}
        asked = cells.CreateContext(**self._which, **fields)
        return await self.context((await self._channel.ask(asked)).id)

    async def contexts(self) -> list[ContextInfo]:
        """List the session's contexts."""
        return await self._channel.ask(cells.ListContexts(**self._which))

    async def fork(self, name: str, **options: Unpack[WorkspaceOptions]) -> "AsyncWorkspace":
        """Create a workspace with the session's files as they are now. This needs cgroups.

        The session goes on, and nothing is committed to its own workspace.

        Args:
            name: The new workspace's name.
            **options: The keys of `WorkspaceOptions`. By default they are this workspace's.
        """
        from sandbin.client.workspaces.workspace import AsyncWorkspace  # which imports this module

        await self._channel.ask(
            api.ForkSession(**self._which, to=name, **workspace_fields(options))
        )
        return AsyncWorkspace(self._channel, name)

    async def pause(self) -> SessionInfo:
        """Freeze every process until `resume`, and return the new state. It still expires."""
        return await self._channel.ask(api.ChangeSession(**self._which, paused=True))

    async def resume(self) -> SessionInfo:
        """Let a paused session go on, and return its new state."""
        return await self._channel.ask(api.ChangeSession(**self._which, paused=False))

    async def extend(self, timeout: Seconds) -> SessionInfo:
        """Set when the session expires, and return its new state.

        Args:
            timeout: The time from now: seconds, or text such as "10m".
        """
        timeout_ms = milliseconds(timeout)
        return await self._channel.ask(api.ChangeSession(**self._which, timeout_ms=timeout_ms))

    async def set_policy(self, policy: Policy) -> SessionInfo:
        """Change the session's network policy at once, and return its new state.

        Args:
            policy: The new policy. It applies to every process that has none of its own.
        """
        return await self._channel.ask(api.ChangeSession(**self._which, policy=policy))

    async def url(self, port: int) -> str:
        """Get an address for a port in the session. Anyone can use it until the session ends.

        Args:
            port: The port. It must be in the workspace's `ports`.
        """
        return await self._channel.ask(api.GetPortUrl(**self._which, port=port))

    async def commit(self, *, keep_open: bool = False) -> int:
        """Commit the session's changes and end it. If the commit fails, the session stays open.

        Args:
            keep_open: Whether to keep the session running. This needs cgroups.

        Returns:
            The commit's number.

        Raises:
            Conflict: The commit was refused, for example because it would exceed the quota.
        """
        made = await self._channel.ask(api.CommitSession(**self._which, keep_open=keep_open))
        self._owned &= keep_open
        return made.commit

    async def discard(self) -> None:
        """End the session, and drop the changes made since its last commit."""
        await self._channel.ask(api.DiscardSession(**self._which))
        self._owned = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if self._owned and kind is None:
            await self.commit()
        elif self._owned:
            with contextlib.suppress(NotFound):
                await (self.commit() if self._on_expiry == "commit" else self.discard())
