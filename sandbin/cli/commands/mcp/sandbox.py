"""The workspace behind the tools. It gets a live session once a tool needs one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin.cli.support.own_workspace import SESSION_S, keep_open
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.events import CommandResult
from sandbin.model.operations.workspaces import ReadFile


class Sandbox:
    def __init__(self, workspace: AsyncWorkspace) -> None:
        self.workspace = workspace
        self._session: AsyncSession | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._earlier: list[int] = []  # the commit before each call that changed something

    async def session(self) -> AsyncSession | None:
        """Returns the live session, unless there is none, or it has ended."""
        if self._session:
            try:
                await self._session.info()
            except NotFound:
                await self.end_session()
        return self._session

    async def open_session(self) -> AsyncSession:
        if not (session := await self.session()):
            session = self._session = await self.workspace.open_session(SESSION_S)
            self._renewing = asyncio.create_task(keep_open(session))
        return session

    async def end_session(self) -> None:
        """Commits it, or drops what cannot be committed."""
        session, self._session = self._session, None
        if session and self._renewing:
            self._renewing.cancel()
            with contextlib.suppress(NotFound):
                try:
                    await session.commit()
                except Conflict:
                    await session.discard()

    async def checkpoint(self) -> None:
        """Commits the session's files, so that they last and the shell sees them."""
        if session := await self.session():
            await session.commit(keep_open=True)

    @contextlib.asynccontextmanager
    async def changing(self, warnings: list[str]) -> AsyncIterator[None]:
        """Encloses one tool call that may change files, and makes it a step that can be undone."""
        async with self._turn:
            before = (await self.workspace.info()).head
            try:
                yield
            finally:
                try:
                    await self.checkpoint()
                except SandbinError as error:
                    warnings.append(f"[the files are not saved yet: {error}]")
                if (await self.workspace.info()).head != before:
                    self._earlier.append(before)

    async def undo(self) -> str:
        async with self._turn:
            if not self._earlier:
                raise BadRequest("there is nothing to undo")
            had_session = bool(await self.session())
            await self.end_session()
            head = (await self.workspace.info()).head
            changes = await self.workspace.diff(self._earlier[-1], head)
            await self.workspace.restore(self._earlier[-1])
            self._earlier.pop()
        paths = " ".join(f"/work/{change.path}" for change in changes[:50]) or "installed software"
        ended = " Background processes have ended, and cells' variables are gone." * had_session
        return f"Undid the changes to {paths}.{ended}"

    async def bash(
        self, script: str, words: Sequence[str] = (), *, stdin: str = "", timeout_s: float
    ) -> CommandResult:
        session = await self.session()
        run = session.exec if session else self.workspace.run_command
        return await run("sh", bash_arguments(script, words), timeout=timeout_s, stdin=stdin)

    async def files(self, path: str) -> AsyncSession | AsyncWorkspace:
        """Returns what can reach a path. Only a session has those outside /work."""
        is_outside = ".." in path.split("/") or (
            not f"{path}/".startswith("/work/") and path[:1] == "/"
        )
        session = await (self.open_session() if is_outside else self.session())
        return session or self.workspace

    async def read(self, path: str, offset: int, length: int) -> bytes:
        """Returns part of a file, and never holds more of it."""
        if isinstance(files := await self.files(path), AsyncSession):
            return await files.read(path, offset=offset, length=length)
        part, position = bytearray(), 0

        def keep(piece: bytes) -> None:
            nonlocal position
            part.extend(piece[max(0, offset - position) :][: length - len(part)])
            position += len(piece)

        await files._channel.ask(ReadFile(name=files.name, path=path), sink=keep)
        return bytes(part)


def bash_arguments(script: str, words: Sequence[str] = ()) -> list[str]:
    """Returns arguments for `sh` that run a script in bash, unless an image lacks that."""
    choosing = 'command -v bash > /dev/null && exec bash -c "$@"; exec sh -c "$@"'
    return ["-c", choosing, "sh", script, "bash", *words]
