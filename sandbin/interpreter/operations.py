"""Carries out the operations on interpreters, for the HTTP routes and the library alike."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from sandbin.model.operations import cells as api
from sandbin.model.operations.workspaces import OnSession
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService

if TYPE_CHECKING:
    from sandbin.interpreter.contexts import Contexts
    from sandbin.workspace.execution.session import LiveSession

_BRIEF_S = 0.05  # most cells end sooner, and then need no second request
_QUIET_S = 20  # after this long, reply with no events, before a proxy times the request out


class InterpreterOperations:
    """The modules that do the work need the native helper, so each is imported when used."""

    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._contexts: dict[str, Contexts] = {}  # by session
        self.handlers: Handlers = {
            api.CreateContext: self.create,
            api.ListContexts: self.list,
            api.CloseContext: self.close,
            api.ForkContext: self.fork,
            api.RestartContext: self.restart,
            api.InterruptContext: self.interrupt,
            api.RunCell: self.run,
            api.ReadCell: self.read,
            api.CancelCell: self.cancel,
        }

    async def _of(self, call: OperationCall[OnSession[Any]]) -> "Contexts":
        return self.of_session(await self._service.session(call))

    def of_session(self, session: "LiveSession") -> "Contexts":
        session.check_open()
        if session.id not in self._contexts:
            from sandbin.interpreter.contexts import Contexts

            self._contexts[session.id] = Contexts(session)
            session.on_end.append(lambda: self._contexts.pop(session.id))
        return self._contexts[session.id]

    async def create(self, call: OperationCall[api.CreateContext]) -> Reply:
        contexts, asked = await self._of(call), call.operation
        from sandbin.interpreter.context import ContextSpec

        spec = ContextSpec(asked.language, asked.cwd, asked.env or {}, asked.user)
        return call.answer((await contexts.create(spec)).info())

    async def list(self, call: OperationCall[api.ListContexts]) -> Reply:
        return call.answer([context.info() for context in (await self._of(call)).all.values()])

    async def close(self, call: OperationCall[api.CloseContext]) -> Reply:
        (contexts := await self._of(call)).close(contexts.find(call.operation.context))
        return call.answer(None)

    async def fork(self, call: OperationCall[api.ForkContext]) -> Reply:
        contexts = await self._of(call)
        return call.answer((await contexts.fork(contexts.find(call.operation.context))).info())

    async def restart(self, call: OperationCall[api.RestartContext]) -> Reply:
        (await self._of(call)).find(call.operation.context).restart()
        return call.answer(None)

    async def interrupt(self, call: OperationCall[api.InterruptContext]) -> Reply:
        (await self._of(call)).find(call.operation.context).interrupt()
        return call.answer(None)

    async def run(self, call: OperationCall[api.RunCell]) -> Reply:
        asked, given = call.operation, call.operation.timeout_ms
        timeout_ms = None if given is None else self._service.reader.timeout_ms(call.tenant, given)
        contexts = await self._of(call)
        cell = contexts.run(contexts.find(asked.context), asked.code, timeout_ms)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if asked.wait else _BRIEF_S):
                await cell.ended.wait()
        return call.answer(cell.page(None if asked.wait else 0))

    async def read(self, call: OperationCall[api.ReadCell]) -> Reply:
        cell, after = (await self._of(call)).cell(call.operation.id), call.operation.after
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_QUIET_S):
                await cell.wait_for_news(after)
        return call.answer(cell.page(after))

    async def cancel(self, call: OperationCall[api.CancelCell]) -> Reply:
        (cell := (await self._of(call)).cell(call.operation.id)).stop("interrupted")
        await cell.ended.wait()
        return call.answer(None)
