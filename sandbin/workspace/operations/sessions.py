"""Operations on live sessions."""

from sandbin.model.operations import workspaces as api
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService


class SessionOperations:
    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._reader = service.reader
        self.handlers: Handlers = {
            api.OpenSession: self.open_session,
            api.GetSession: self.session,
            api.ChangeSession: self.change_session,
            api.DiscardSession: self.discard,
            api.CommitSession: self.commit,
            api.GetPortUrl: self.url,
        }

    async def open_session(self, call: OperationCall[api.OpenSession]) -> Reply:
        reader, asked = self._reader, call.operation
        timeout_ms, policy = reader.session_ms(asked.timeout_ms), reader.policy(asked.policy)
        limits = reader.asked_limits(call.tenant, asked.limits)
        _, workspace = await self._service.find(call)
        command_registry = await self._service.command_registry()
        session = await command_registry.open_session(
            call.tenant, workspace, timeout_ms, policy, limits, asked.on_expiry
        )
        return call.answer(session.info())

    async def session(self, call: OperationCall[api.GetSession]) -> Reply:
        return call.answer((await self._service.session(call)).info())

    async def change_session(self, call: OperationCall[api.ChangeSession]) -> Reply:
        timeout = call.operation.timeout_ms
        timeout_ms = None if timeout is None else self._reader.session_ms(timeout)
        policy, session = (
            self._reader.policy(call.operation.policy),
            await self._service.session(call),
        )
        if policy:
            command_registry = await self._service.command_registry()
            session.follow(policy, command_registry.rules(call.tenant, policy))
        if timeout_ms:
            await session.extend(timeout_ms)
        if call.operation.paused is not None:
            await session.set_paused(call.operation.paused)
        return call.answer(session.info())

    async def commit(self, call: OperationCall[api.CommitSession]) -> Reply:
        committed = await (await self._service.session(call)).commit(
            keep_open=call.operation.keep_open
        )
        return call.answer(api.SessionCommit(commit=committed.number, skipped=committed.skipped))

    async def discard(self, call: OperationCall[api.DiscardSession]) -> Reply:
        await (session := await self._service.session(call)).discard()
        return call.answer(session.id)

    async def url(self, call: OperationCall[api.GetPortUrl]) -> Reply:
        (_, workspace), session = await self._service.find(call), await self._service.session(call)
        return call.answer(
            session.url(call.operation.port, workspace.settings["ports"], call.known_as)
        )
