"""Carries out each of `AGENT_OPERATIONS`."""

from collections.abc import Awaitable, Callable

from sandbin.agents.operations.base import AgentRequest
from sandbin.agents.operations.changes import ChangeOperations
from sandbin.agents.operations.connections import ConnectionOperations
from sandbin.agents.operations.sessions import SessionOperations
from sandbin.agents.operations.turns import TurnOperations
from sandbin.agents.service import AgentService
from sandbin.agents.session.idempotency import AgentIdempotencyKey
from sandbin.model.operations import AGENT_OPERATIONS
from sandbin.submission.values import check_object
from sandbin.workspace.operations import Operations
from sandbin.workspace.service import OperationCall, Reply


class AgentOperations:
    def __init__(self, agents: AgentService, workspaces: Operations) -> None:
        sessions = SessionOperations(agents, workspaces)
        turns = TurnOperations(agents, workspaces)
        changes = ChangeOperations(agents, workspaces)
        connections = ConnectionOperations(agents, workspaces)
        self._handlers: dict[str, Callable[[AgentRequest], Awaitable[Reply]]] = {
            "create": sessions.create,
            "sessions": sessions.sessions,
            "session": sessions.session,
            "close": sessions.close,
            "delete": sessions.delete,
            "events": sessions.events,
            "delegate": sessions.delegate,
            "send": turns.send,
            "open_terminal": turns.open_terminal,
            "turn": turns.turn,
            "cancel": turns.cancel,
            "screen": turns.screen,
            "type": turns.type,
            "change_set": changes.change_set,
            "patch": changes.patch,
            "approve": changes.approve,
            "withdraw": changes.withdraw,
            "deliver": changes.deliver,
            "merge": changes.merge,
            "harnesses": connections.harnesses,
            "connect": connections.connect,
            "connections": connections.connections,
            "rotate": connections.rotate,
            "validate": connections.validate,
            "revoke": connections.revoke,
        }

    async def perform(self, name: str, call: OperationCall) -> Reply:
        operation, key = AGENT_OPERATIONS[name], call.idempotency_key
        known = (*operation.fields, *operation.places, "")
        advice = f"; it takes {', '.join(operation.fields) or 'none'}"
        check_object("the request", call.fields, known, advice=advice)
        repeat = (
            None if key is None else AgentIdempotencyKey(call.tenant.name, key, name, call.fields)
        )
        return await self._handlers[name](AgentRequest(call.tenant, call.fields, repeat))
