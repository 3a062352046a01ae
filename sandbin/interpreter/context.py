"""A context: one interpreter process in a live session, which runs cells one at a time."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin.engine.languages.interpreters import CELLS_FOLDER
from sandbin.engine.sandbox.duplex import Duplex
from sandbin.engine.sandbox.session_process import SessionProcess
from sandbin.interpreter.cell import Cell
from sandbin.interpreter.connection import Connection
from sandbin.model.cells import CellLanguage, ContextInfo, Variables

if TYPE_CHECKING:
    from sandbin.workspace.execution.session import LiveSession

_INTERRUPT, _STOP = b"\3", b"\4"
_START_S = 60
_OBEY_S = 2  # for an interpreter to answer, once it was told to stop a cell
_FOLDER, _PACKAGE = os.path.split(CELLS_FOLDER)
_START_PYTHON = (
    f"__import__('sys').path[0] = {_FOLDER!r}; __import__('{_PACKAGE}.kernel').kernel.main()"
)
_COMMANDS = {
    "python": ("python3", "-c", _START_PYTHON),
    "javascript": ("node", f"{CELLS_FOLDER}/kernel.js"),
    "typescript": ("node", f"{CELLS_FOLDER}/kernel.js", "typescript"),
    "bash": ("bash", f"{CELLS_FOLDER}/kernel.sh"),
}
# So that `pip install` works in any session. It harms only that session's own files.
_VARIABLES = {"PIP_BREAK_SYSTEM_PACKAGES": "1"}
_OUTCOMES: dict[str | None, Variables] = {"done": "kept", "restored": "restored"}


class ContextSpec(NamedTuple):
    language: CellLanguage
    cwd: str = "/work"
    env: Mapping[str, str] = {}
    user: str | None = None


class Context:
    def __init__(self, session: "LiveSession", context_id: str, spec: ContextSpec, most_bytes: int):
        self.id = context_id
        self.spec = spec
        self._session = session
        self._most_bytes = most_bytes
        self._turn = asyncio.Lock()
        self._connection: Connection | None = None
        self._process: SessionProcess | None = None  # the first; Python's copies outlive it
        self._cell: Cell | None = None
        self._has_begun = False
        self._is_closed = False

    def info(self) -> ContextInfo:
        language, cwd = self.spec[:2]
        return ContextInfo(id=self.id, language=language, cwd=cwd, busy=self._cell is not None)

    @contextlib.asynccontextmanager
    async def _patience(self, seconds: float) -> AsyncIterator[None]:
        """Ends the interpreter if the block takes longer, not counting time that is frozen."""

        async def give_up() -> None:
            await asyncio.sleep(seconds)
            while self._session.running_s < seconds:
                await asyncio.sleep(seconds)
            self._end_process()

        watchdog = asyncio.create_task(give_up())
        try:
            yield
        finally:
            watchdog.cancel()

    async def _connect(self, duplex: Duplex) -> Connection:
        connection = self._connection = Connection(duplex, self._most_bytes)
        try:
            async with self._patience(_START_S):
                if self._is_closed or await connection.answer() != "ready":
                    why = connection.last_words or "it ended"
                    raise Conflict(
                        f"the {self.spec.language} interpreter did not start: {why}", "failed"
                    )
        except BaseException:
            self._end_process()
            raise
        return connection

    async def _connected(self) -> Connection:
        if self._is_closed:
            raise NotFound(f"the context {self.id} was closed")
        if self._connection and not self._connection.is_closed:
            return self._connection
        self._end_process()
        language, cwd, env, user = self.spec
        starting = self._session.start_duplex(_COMMANDS[language], cwd, _VARIABLES | {**env}, user)
        self._process, duplex = await starting
        return await self._connect(duplex)

    async def start(self) -> None:
        async with self._turn:
            await self._connected()

    async def run(self, cell: Cell) -> None:
        """Runs a cell after those before it. It always gives the cell a result."""
        cell.on_stop = lambda: cell.finish("kept")
        async with self._turn:
            await self._session.unpaused.wait()
            if cell.result:
                return
            cell.on_stop, self._cell, self._has_begun = lambda: None, cell, False
            cell.was_restarted = bool(self._connection and self._connection.is_closed)
            try:
                await self._execute(await self._connected(), cell)
            except SandbinError as error:
                cell.finish("lost", note=f" {str(error)[0].upper()}{str(error)[1:]}.")
            finally:
                self._cell = None

    async def _execute(self, connection: Connection, cell: Cell) -> None:
        oom_kills, stopping = self._session.oom_kills, asyncio.Event()
        cell.on_stop = stopping.set
        if cell.stopped_as:
            return cell.finish("kept")
        timer = asyncio.get_running_loop().call_later(cell.timeout_ms / 1000, cell.stop, "timeout")
        stopper = asyncio.create_task(self._stop_when(stopping))
        connection.attach(cell)
        cell.begin()
        try:
            await connection.send("run", cell.code)
            if (answer := await connection.answer()) == "began":
                self._has_begun = True
                if cell.stopped_as:
                    self._signal(_STOP)
                answer = await connection.answer()
        finally:
            timer.cancel()
            stopper.cancel()
            connection.attach(None)
        if answer not in _OUTCOMES:
            self._end_process()
        had_oom_kill = self._session.oom_kills > oom_kills
        return cell.finish(_OUTCOMES.get(answer, "lost"), had_oom_kill=had_oom_kill)

    async def _stop_when(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        self._signal(_STOP)
        async with self._patience(_OBEY_S):
            await asyncio.Event().wait()

    def _signal(self, byte: bytes) -> None:
        if not self._has_begun:
            return
        if self.spec.language == "python" and self._connection:
            self._connection.send_byte(byte)  # which its safety copy reads
        elif self._process:
            self._process.signal(signal.SIGINT)

    def interrupt(self) -> None:
        """Unlike stopping a cell, this lets it handle the interrupt, and keeps what it has done."""
        if self._cell and self._has_begun:
            self._cell.was_interrupted = True
            self._signal(_INTERRUPT)
        elif self._cell:
            self._cell.stop("interrupted")

    async def fork_into(self, copy: "Context") -> None:
        if self.spec.language != "python":
            raise BadRequest(
                f"only a Python context can be forked, and this is {self.spec.language}"
            )
        async with self._turn, copy._turn:
            if self._connection and self._connection.is_closed:
                raise Conflict("the interpreter has ended, and its variables are lost", "failed")
            connection = await self._connected()
            duplex, theirs = await self._session.open_duplex()
            try:
                async with self._patience(_START_S):
                    await connection.send("fork")
                    if await connection.answer() == "began":
                        connection.send_byte(b".", theirs)
                        await connection.answer()
            finally:
                for fd in theirs:
                    os.close(fd)
            await copy._connect(duplex)

    def _end_process(self) -> None:
        if self._connection:
            self._connection.close()
        if self._process:
            self._process.dispose()
        self._connection = self._process = None

    def restart(self) -> None:
        """Ends the interpreter and any cell in it. The next cell starts another."""
        if self._cell:
            self._cell.stop("interrupted")
        self._end_process()

    def close(self) -> None:
        self._is_closed = True
        self.restart()
