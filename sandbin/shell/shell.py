"""The shell, for a host application."""

from sandbin._errors import NotFound, SandbinError
from sandbin.shell.disk import Disk
from sandbin.shell.interpreter import interpret
from sandbin.shell.refusals import TRY_AGAIN, TimeBudget, teaching
from sandbin.shell.result import ShellResult
from sandbin.shell.store import Scope, Store, check_pair
from sandbin.workspace.registry.stores import Stores


class Shell:
    """It keeps only its working folder between calls, so it costs nothing to make."""

    def __init__(self, store: Store, scope: Scope) -> None:
        check_pair(store, scope)
        self._store = store
        self._scope = scope
        self._names = scope.tenant, scope.workspace
        self._folders = "/", "/"  # the working one, and the one before

    async def exec(self, text: str) -> ShellResult:
        """Never raises. Every refusal says, in `stderr`, what to type instead."""
        try:
            return await self._store._perform(lambda stores: self._run(stores, text))
        except SandbinError as error:
            return ShellResult(False, 1, "", teaching("shell", str(error), TRY_AGAIN))

    def _run(self, stores: Stores, text: str, *, may_create: bool = True) -> ShellResult:
        before = self._folders
        disk = Disk(stores, *self._names, *before, TimeBudget())
        try:
            result = interpret(text, disk)
        except NotFound:
            if not may_create:
                raise
            self._store._create(self._scope)
            return self._run(stores, text, may_create=False)
        if (disk.cwd, disk.last_cwd) != before:  # or it would undo a cd that ran meanwhile
            self._folders = disk.cwd, disk.last_cwd
        return result


def create_shell(store: Store, scope: Scope) -> Shell:
    """The scope's workspace is made, empty, when it is first needed."""
    return Shell(store, scope)
