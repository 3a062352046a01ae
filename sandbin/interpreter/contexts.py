"""One live session's contexts and cells, within its bounds."""

import asyncio
import secrets
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, TypeVar, get_args

from sandbin._errors import Conflict, NotFound
from sandbin._units import MIB, quote
from sandbin.interpreter.cell import Cell
from sandbin.interpreter.context import Context, ContextSpec
from sandbin.model.cells import CellLanguage

if TYPE_CHECKING:
    from sandbin.workspace.execution.session import LiveSession

T = TypeVar("T")
_MAX_CONTEXTS = 256
_MAX_UNFINISHED = 512
_MAX_FINISHED = 256
_CELL_BYTES = 16 * MIB


class Contexts:
    def __init__(self, session: "LiveSession") -> None:
        self.all: dict[str, Context] = {}
        self.default_spec = ContextSpec("python")  # each default context has its own language
        self._session = session
        self._cell_bytes = min(_CELL_BYTES, session.output_bytes)
        self._unfinished: dict[str, Cell] = {}
        self._finished: dict[str, Cell] = {}  # the oldest first
        self._held_bytes = 0
        self._tasks: set[asyncio.Task[object]] = set()
        session.on_end.append(self._close)

    def _spawn(self, work: Coroutine[None, None, T]) -> Awaitable[T]:
        """Work on an interpreter goes on if its caller leaves, or an answer would stay unread."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _add(self, spec: ContextSpec, context_id: str = "") -> Context:
        self._session.check_running()
        if len(self.all) >= _MAX_CONTEXTS:
            raise Conflict(f"this session has {_MAX_CONTEXTS} contexts; close one", "quota")
        context = Context(self._session, context_id or secrets.token_hex(8), spec, self._cell_bytes)
        return self.all.setdefault(context.id, context)

    def find(self, context_id: str) -> Context:
        """Returns a context. A language's name stands for its default one, made on first use."""
        if context_id not in self.all:
            for language in get_args(CellLanguage):
                if language == context_id:
                    return self._add(self.default_spec._replace(language=language), language)
            raise NotFound(f"this session has no context {quote(context_id)}")
        return self.all[context_id]

    async def _started(self, context: Context, starting: Coroutine[None, None, None]) -> Context:
        try:
            await asyncio.shield(self._spawn(starting))
        except BaseException:
            self.close(context)
            raise
        return context

    async def create(self, spec: ContextSpec) -> Context:
        return await self._started(context := self._add(spec), context.start())

    async def fork(self, source: Context) -> Context:
        return await self._started(copy := self._add(source.spec), source.fork_into(copy))

    def close(self, context: Context) -> None:
        self.all.pop(context.id, None)
        context.close()

    def _close(self) -> None:
        for context in [*self.all.values()]:
            self.close(context)

    def _reserve(self, size: int) -> bool:
        """Makes room for more code or output, by forgetting the oldest finished cells."""
        most = self._session.output_bytes
        while self._finished and (
            self._held_bytes + size > most or len(self._finished) > _MAX_FINISHED
        ):
            self._held_bytes -= self._finished.pop(next(iter(self._finished))).held_bytes
        if fits := self._held_bytes + size <= most:
            self._held_bytes += size
        return fits

    def run(self, context: Context, code: str, timeout_ms: int | None) -> Cell:
        self._session.check_running()
        if len(self._unfinished) >= _MAX_UNFINISHED or not self._reserve(len(code)):
            raise Conflict("this session has too many cells waiting, or too large ones", "quota")
        timeout_ms = timeout_ms or self._session.limits.wall_clock_ms
        cell = Cell(code, timeout_ms, self._cell_bytes, self._reserve)
        self._unfinished[cell.id] = cell
        self._spawn(self._carry_out(context, cell, len(code)))
        return cell

    async def _carry_out(self, context: Context, cell: Cell, code_bytes: int) -> None:
        try:
            await context.run(cell)
        finally:
            self._held_bytes -= code_bytes
            self._finished[cell.id] = self._unfinished.pop(cell.id)

    def cell(self, cell_id: str) -> Cell:
        if not (cell := self._unfinished.get(cell_id) or self._finished.get(cell_id)):
            raise NotFound(f"this session has no cell {quote(cell_id)}, or no longer keeps it")
        return cell
