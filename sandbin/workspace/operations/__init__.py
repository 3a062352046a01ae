"""Finds the handler of each workspace operation, for the HTTP routes and the library alike."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from sandbin.model.operations import OPERATIONS
from sandbin.submission.values import check_object
from sandbin.workspace.operations.commands import CommandOperations
from sandbin.workspace.operations.files import FileOperations
from sandbin.workspace.operations.registry import RegistryOperations
from sandbin.workspace.service import OperationCall, Reply, WorkspaceService

Handler = Callable[[OperationCall], Awaitable[Reply]]


class HandlerGroup(Protocol):
    handlers: dict[str, Handler]


class Operations:
    runs_elsewhere = False

    def __init__(self, service: WorkspaceService, shell: HandlerGroup | None = None) -> None:
        """The shell is a higher layer, so its operations are passed in."""
        self.service = service
        self.commands = commands = CommandOperations(service)
        registry, files = RegistryOperations(service), FileOperations(service)
        self._handlers: dict[str, Handler] = {
            "create": registry.create,
            "list": registry.list,
            "get": registry.get,
            "update": registry.update,
            "delete": registry.delete,
            "fork": registry.fork,
            "bootstrap": registry.bootstrap,
            "delete_setup": registry.delete_setup,
            "issue_token": registry.issue_token,
            "tenants": registry.tenants,
            "revoke": registry.revoke,
            "entries": files.entries,
            "read": files.read,
            "write": files.write,
            "remove": files.remove,
            "download": files.download,
            "upload": files.upload,
            "history": files.history,
            "diff": files.diff,
            "restore": files.restore,
            "compact": files.compact,
            "start": commands.start,
            "commands": commands.commands,
            "command": commands.command,
            "cancel": commands.cancel,
            "events": commands.events,
            "tell": commands.tell,
            "open_session": commands.open_session,
            "session": commands.session,
            "change_session": commands.change_session,
            "discard": commands.discard,
            "commit": commands.commit,
            "url": commands.url,
            **(shell.handlers if shell else {}),
        }

    async def perform(self, name: str, call: OperationCall) -> Reply:
        """Runs one operation. Unknown fields are refused, so a misspelt `policy` is not ignored."""
        operation = OPERATIONS[name]
        check_object("the request", call.fields, (*operation.fields, *operation.places, ""))
        return await self._handlers[name](call)
