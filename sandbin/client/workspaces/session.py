"""A live session, for async code."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from sandbin._errors import BadRequest, NotFound
from sandbin.client.workspaces.arguments import (
    CommandOptions,
    PathLike,
    Seconds,
    command_fields,
    milliseconds,
)
from sandbin.client.workspaces.command import AsyncCommand, ResourceRef, run, start
from sandbin.client.workspaces.values import Policy, SessionInfo, read
from sandbin.model.events import CommandResult


class AsyncSession:
    """A sandbox that stays up, and has its workspace to itself.

    Leaving its `with` block commits, or after an exception ends it as its expiry would. One that
    was only attached to stays open.
    """

    def __init__(self, workspace: ResourceRef, opened: SessionInfo, *, owned: bool) -> None:
        self.id = opened.id
        self._place = workspace.within(session=opened.id)
        self._on_expiry = opened.on_expiry
        self._owned = owned

    def __repr__(self) -> str:
        return f"<session {self.id}>"

    async def info(self) -> SessionInfo:
        return read(SessionInfo, await self._place.ask("session"))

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
        """Runs a process to its end. Nothing is committed."""
        return await run(
            self._place, command_fields(command, args, cwd, env, timeout, policy, options)
        )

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
        """`terminal` gives it one, of so many columns and rows."""
        fields = command_fields(command, args, cwd, env, timeout, policy, options)
        if terminal is not None:
            if not isinstance(terminal, tuple | list) or len(terminal) != 2:
                raise BadRequest("terminal must be its columns and rows, as in (80, 24)")
            fields["terminal"] = {"columns": terminal[0], "rows": terminal[1]}
        return await start(self._place, fields)

    async def extend(self, timeout: Seconds) -> SessionInfo:
        """It then expires so long from now."""
        changed = await self._place.ask("change_session", timeoutMs=milliseconds(timeout))
        return read(SessionInfo, changed)

    async def set_policy(self, policy: Policy) -> SessionInfo:
        """For all of its processes that have none of their own, at once."""
        return read(SessionInfo, await self._place.ask("change_session", policy=policy))

    async def url(self, port: int) -> str:
        """Whoever has this address reaches the port, until the session ends."""
        return str((await self._place.ask("url", port=port))["url"])

    async def commit(self, *, keep_open: bool = False) -> int:
        """Returns the commit's number. If it fails, the session stays open."""
        number = int((await self._place.ask("commit", keepOpen=keep_open))["commit"])
        self._owned &= keep_open
        return number

    async def discard(self) -> None:
        """Ends it, and drops what it changed since its last commit."""
        await self._place.ask("discard")
        self._owned = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if self._owned and kind is None:
            await self.commit()
        elif self._owned:
            with contextlib.suppress(NotFound):
                await (self.commit() if self._on_expiry == "commit" else self.discard())
