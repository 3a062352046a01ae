"""The public API of the inspector, for applications that embed it."""

from collections.abc import Callable
from typing import TypeVar

from sandbin.model.workspaces import ChangeFeed, FileContent, FileVersion
from sandbin.shell.inspection import Inspection
from sandbin.shell.store import Scope, Store, check_pair
from sandbin.workspace.registry.stores import Stores

T = TypeVar("T")


class Inspector:
    """A read-only view of a scope's files and their history. It never follows links."""

    def __init__(self, store: Store, scope: Scope) -> None:
        check_pair(store, scope)
        self._store = store
        self._scope = scope

    async def _look(self, look: Callable[[Inspection], T]) -> T:
        def work(stores: Stores) -> T:
            found = stores.registry.find_or_none(self._scope.tenant, self._scope.workspace)
            return look(Inspection(stores, found))

        return await self._store._perform(work)

    async def tree(
        self, path: str = "/", *, recursive: bool = True, deleted: bool = False
    ) -> list[FileVersion]:
        """List the latest version of each path in a folder, without content.

        Args:
            path: The folder.
            recursive: Whether to include what is in its subfolders.
            deleted: Whether to include deleted paths.
        """
        return await self._look(lambda it: it.tree(path, recursive=recursive, deleted=deleted))

    async def read(self, path: str, version: int | None = None) -> FileContent:
        """Read one version of a file.

        Args:
            path: The file.
            version: The version's number. Defaults to the latest.

        Returns:
            The version with its `content`, or with a `url` and a `preview` if it is large.

        Raises:
            NotFound: There is no such file or version, or the version is a deletion.
            BadRequest: The path is a folder.
        """
        return await self._look(lambda it: it.read(path, version))

    async def history(
        self, path: str, *, limit: int = 1000, before: int | None = None
    ) -> list[FileVersion]:
        """List a path's versions, newest first, including deletions.

        Args:
            path: The path.
            limit: The most versions to return, up to 10,000.
            before: Return only versions with a lower number than this.
        """
        return await self._look(lambda it: it.history(path, limit, before))

    async def diff(self, path: str, old: int | None = None, new: int | None = None) -> str | None:
        """Compare two versions of a file.

        Args:
            path: The file.
            old: The older version. Defaults to the one before `new`.
            new: The newer version. Defaults to the latest.

        Returns:
            A unified diff. None unless both versions are small text, or if compaction left no
            version before `new`.

        Raises:
            NotFound: There is no such file or version.
        """
        return await self._look(lambda it: it.diff(path, old, new))

    async def changes(self, cursor: str | None = None, *, limit: int = 1000) -> ChangeFeed:
        """List the versions made since a cursor, oldest first.

        Args:
            cursor: The `cursor` of an earlier answer. Without one, the feed starts from now.
            limit: The most versions to return, up to 10,000.

        Raises:
            BadRequest: The cursor is malformed.
        """
        return await self._look(lambda it: it.changes(cursor, limit))


def create_inspector(store: Store, scope: Scope) -> Inspector:
    """Create a read-only view of a scope's files.

    Args:
        store: Where the files are kept.
        scope: Whose files to use.

    Raises:
        BadRequest: `store` is not a `Store`, or `scope` is not a `Scope`.
    """
    return Inspector(store, scope)
