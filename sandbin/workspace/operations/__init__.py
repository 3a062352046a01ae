"""Carries out each of `_operations`, whichever door it came through."""

from collections.abc import Awaitable, Callable

from sandbin.model.operations import OPERATIONS
from sandbin.submission.values import check_object
from sandbin.workspace.operations.commands import CommandOperations
from sandbin.workspace.operations.files import FileOperations
from sandbin.workspace.operations.registry import RegistryOperations
from sandbin.workspace.service import OperationCall, Reply, WorkspaceService


class Operations:
    runs_elsewhere = False

    def __init__(self, service: WorkspaceService, *from_above: object) -> None:
        """`from_above` has the operations that higher layers carry out, as its methods."""
        self.service = service
        self.commands = CommandOperations(service)
        groups = RegistryOperations(service), FileOperations(service), self.commands, *from_above
        self._handlers: dict[str, Callable[[OperationCall], Awaitable[Reply]]] = {
            name: getattr(group, name)
            for name in OPERATIONS
            for group in groups
            if hasattr(group, name)
        }

    async def perform(self, name: str, call: OperationCall) -> Reply:
        """A misspelt `policy` must not pass for none, so an unknown field is refused."""
        operation = OPERATIONS[name]
        check_object("the request", call.fields, (*operation.fields, *operation.places, ""))
        return await self._handlers[name](call)
