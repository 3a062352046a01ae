"""The public API of the shell, for applications that embed it."""

from sandbin._errors import NotFound, SandbinError
from sandbin.shell.disk import ShellFileSystem
from sandbin.shell.errors import TRY_AGAIN, TimeBudget, format_error
from sandbin.shell.interpreter import interpret
from sandbin.shell.result import ShellResult
from sandbin.shell.store import Scope, Store, check_pair
from sandbin.workspace.registry.stores import Stores


class Shell:
    """Interprets commands such as `ls`, `cat` and `grep` over a workspace. It starts no process.

    It keeps only its working folder between calls, so it is cheap to create.
    """

    def __init__(self, store: Store, scope: Scope) -> None:
        check_pair(store, scope)
        self._store = store
        self._scope = scope
        self._names = scope.tenant, scope.workspace
        self._folders = "/", "/"  # the current and the previous working folder

    async def exec(self, text: str) -> ShellResult:
        """Interpret shell commands. Each one that writes makes a commit.

        Args:
            text: The commands. `help` lists those that are supported.

        Returns:
            The output and exit code. Errors are never raised: `stderr` says what to type instead.
        """
        try:
            return await self._store._perform(lambda stores: self._run(stores, text))
        except SandbinError as error:
            return ShellResult(False, 1, "", format_error("shell", str(error), TRY_AGAIN))

    def _run(self, stores: Stores, text: str, *, may_create: bool = True) -> ShellResult:
        before = self._folders
        disk = ShellFileSystem(stores, *self._names, *before, TimeBudget())
        try:
            result = interpret(text, disk)
        except NotFound:
            if not may_create:
                raise
            self._store._create(self._scope)
            return self._run(stores, text, may_create=False)
        # Save only after a change, so as not to undo a `cd` by a concurrent call.
        if (disk.cwd, disk.last_cwd) != before:
            self._folders = disk.cwd, disk.last_cwd
        return result


def create_shell(store: Store, scope: Scope) -> Shell:
    """Create a shell over a scope's files. Its workspace is created, empty, on first use.

    Args:
        store: Where the files are kept.
        scope: Whose files to use.

    Raises:
        BadRequest: `store` is not a `Store`, or `scope` is not a `Scope`.
    """
    return Shell(store, scope)
