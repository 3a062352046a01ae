"""Gives images and problems to an engine with no workspaces. The stores open on first use."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbin._settings import WorkspaceSettings
from sandbin.model.images import ImageName

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine
    from sandbin.engine.languages.catalog import Catalog, Language
    from sandbin.engine.request import RunRequest
    from sandbin.engine.runtime import Runtime
    from sandbin.workspace.service import WorkspaceService


class StoresOnDemand:
    def __init__(self, settings: WorkspaceSettings, engine: "Engine") -> None:
        self._settings = settings
        self._engine = engine

    @functools.cached_property
    def _service(self) -> "WorkspaceService":
        from sandbin.workspace.service import WorkspaceService  # which is slow to import

        async def the_engine() -> "Engine":
            return self._engine

        service = WorkspaceService(self._settings, the_engine)
        self._engine.on_close.append(service.close)
        return service

    async def check(self, name: ImageName) -> None:
        await self._service.run_images.check(name)

    async def take(
        self, name: ImageName, language: "Language"
    ) -> tuple["Runtime", Callable[[], None]]:
        return await self._service.run_images.take(name, language)

    async def find(self, request: "RunRequest", catalog: "Catalog") -> "RunRequest":
        return await self._service.run_problems.find(request, catalog)

    async def apply(self, request: "RunRequest", catalog: "Catalog") -> "RunRequest":
        return await self._service.run_problems.apply(request, catalog)
