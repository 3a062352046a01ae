"""Finds the images that runs name, and gives them to the engine."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from sandbin.model.images import ImageName
from sandbin.workspace.registry.images import NamedImage, no_such_image
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.threads import Once, Threads

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine
    from sandbin.engine.images.layers import Layers
    from sandbin.engine.images.runtimes import Image, ImageRuntimes
    from sandbin.engine.languages.catalog import Language
    from sandbin.engine.runtime import Runtime

# A name is remembered this long, so that few runs wait for the database. A change to a name waits
# as long before it is acknowledged, so no process then has the old image.
_REMEMBERED_S = 0.25


class RunImages:
    def __init__(
        self,
        stores: Callable[[], Awaitable[Stores | None]],
        threads: Threads,
        engine: Callable[[], Awaitable["Engine"]],
        layers: Callable[[], Awaitable["Layers"]],
    ) -> None:
        """`stores` returns None if nothing was ever stored."""
        self._stores = stores
        self._threads = threads
        self._engine = engine
        self._layers = layers
        self._runtimes: Once[ImageRuntimes] = Once(lambda: asyncio.create_task(self._open()))
        self._remembered: dict[ImageName, tuple[float, tuple[Stores, NamedImage]]] = {}

    async def _open(self) -> "ImageRuntimes":
        from sandbin.engine.images.runtimes import ImageRuntimes  # which needs the native helper

        engine = await self._engine()
        runtimes = ImageRuntimes(engine, await self._layers(), self._find)
        engine.on_close.append(runtimes.evict_idle)
        return runtimes

    async def _look_up(self, name: ImageName) -> tuple[Stores, NamedImage]:
        asked_at, found = self._remembered.get(name, (0.0, None))
        if found and time.monotonic() < asked_at + _REMEMBERED_S:
            return found
        asked_at = time.monotonic()
        if not (stores := await self._stores()):
            raise no_such_image(name.name)
        found = stores, await self._threads(stores.images.find, name)
        if len(self._remembered) > 1000:
            self._remembered.clear()
        self._remembered[name] = asked_at, found
        return found

    async def names(self, tenant: str) -> list[str]:
        """Returns the names of the tenant's images and of the shared ones."""
        if not (stores := await self._stores()):
            return []
        return [image.name for image in await self._threads(stores.images.all, tenant)]

    async def check(self, name: ImageName) -> None:
        """Raises NotFound if there is no such image."""
        await self._look_up(name)

    async def _find(self, name: ImageName) -> "Image":
        from sandbin.engine.images.runtimes import Image
        from sandbin.workspace.execution.image_root import readable

        stores, found = await self._look_up(name)
        record = found.record
        return Image(
            f"{record.tenant}/{record.facts['id']}",
            lambda: readable(stores, record.layers),
            record.env,
            found.is_trusted,
        )

    async def take(
        self, name: ImageName, language: "Language"
    ) -> tuple["Runtime", Callable[[], None]]:
        """Returns the language's runtime on an image, and a function to call when done with it."""
        from sandbin.engine.images.runtimes import image_failures

        with image_failures():
            return await (await self._runtimes()).take(name, language)

    async def forget(self) -> None:
        """Waits until no process remembers what a name was, and lets go of idle images."""
        await asyncio.sleep(_REMEMBERED_S)
        if runtimes := self._runtimes.made:
            await runtimes.evict_idle()
