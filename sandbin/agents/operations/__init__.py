"""Finds the handler of each operation on agent sessions and connections."""

from typing import Any

from sandbin.agents.operations.changes import ChangeOperations
from sandbin.agents.operations.connections import ConnectionOperations
from sandbin.agents.operations.sessions import SessionOperations
from sandbin.agents.operations.turns import TurnOperations
from sandbin.agents.service import AgentService
from sandbin.workspace.operations import Operations
from sandbin.workspace.service import Handlers, OperationCall, Reply


class AgentOperations:
    def __init__(self, agents: AgentService, workspaces: Operations) -> None:
        self._handlers: Handlers = {}
        for group in (SessionOperations, TurnOperations, ChangeOperations, ConnectionOperations):
            self._handlers |= group(agents, workspaces).handlers()

    async def perform(self, call: OperationCall[Any]) -> Reply:
        return await self._handlers[type(call.operation)](call)
