"""Finds the handler of each workspace operation, for the HTTP routes and the library alike."""

from typing import Any

from sandbin.workspace.operations.commands import CommandOperations
from sandbin.workspace.operations.files import FileOperations
from sandbin.workspace.operations.registry import RegistryOperations
from sandbin.workspace.operations.session_files import SessionFileOperations
from sandbin.workspace.operations.sessions import SessionOperations
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService


class Operations:
    runs_elsewhere = False

    def __init__(self, service: WorkspaceService, higher: Handlers | None = None) -> None:
        """The shell, images and interpreters are higher layers, so their handlers are passed in."""
        self.service = service
        self.commands = CommandOperations(service)
        groups = (
            RegistryOperations(service),
            FileOperations(service),
            self.commands,
            SessionOperations(service),
            SessionFileOperations(service),
        )
        self._handlers = {kind: it for group in groups for kind, it in group.handlers.items()}
        self._handlers |= higher or {}

    async def perform(self, call: OperationCall[Any]) -> Reply:
        return await self._handlers[type(call.operation)](call)
