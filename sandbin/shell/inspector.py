"""The inspector, for a host application."""

from collections.abc import Callable
from typing import TypeVar

from sandbin.shell.inspection import ChangeFeed, FileContent, FileVersion, Inspection
from sandbin.shell.store import Scope, Store, check_pair
from sandbin.workspace.registry.stores import Stores

T = TypeVar("T")


class Inspector:
    """One scope's files for people and pages. It changes nothing, and follows no link."""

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
        """What is in a folder, and never any content."""
        return await self._look(lambda it: it.tree(path, recursive=recursive, deleted=deleted))

    async def read(self, path: str, version: int | None = None) -> FileContent:
        return await self._look(lambda it: it.read(path, version))

    async def history(
        self, path: str, *, limit: int = 1000, before: int | None = None
    ) -> list[FileVersion]:
        """The newest first, deletions too."""
        return await self._look(lambda it: it.history(path, limit, before))

    async def diff(self, path: str, old: int | None = None, new: int | None = None) -> str | None:
        """Between two versions, by default the last two. None unless both are small text."""
        return await self._look(lambda it: it.diff(path, old, new))

    async def changes(self, cursor: str | None = None, *, limit: int = 1000) -> ChangeFeed:
        """The versions made since a cursor, in order. With none, it starts from now."""
        return await self._look(lambda it: it.changes(cursor, limit))


def create_inspector(store: Store, scope: Scope) -> Inspector:
    return Inspector(store, scope)
