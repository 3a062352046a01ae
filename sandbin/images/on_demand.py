"""Gives images to an engine that has no workspaces. The stores open when a run first names one."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbin._settings import WorkspaceSettings
from sandbin.model.images import ImageName

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine
    from sandbin.engine.languages.catalog import Language
    from sandbin.engine.runtime import Runtime
    from sandbin.workspace.run_images import RunImages


class ImagesOnDemand:
    def __init__(self, settings: WorkspaceSettings, engine: "Engine") -> None:
        self._settings = settings
        self._engine = engine

    @functools.cached_property
    def _images(self) -> "RunImages":
        from sandbin.workspace.service import WorkspaceService  # which is slow to import

        async def the_engine() -> "Engine":
            return self._engine

        service = WorkspaceService(self._settings, the_engine)
        self._engine.on_close.append(service.close)
        return service.run_images

    async def check(self, name: ImageName) -> None:
        await self._images.check(name)

    async def take(
        self, name: ImageName, language: "Language"
    ) -> tuple["Runtime", Callable[[], None]]:
        return await self._images.take(name, language)
