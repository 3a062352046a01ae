"""Finds languages inside images, and keeps the recently used images ready for runs."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sandbin._errors import NotFound, SandbinError
from sandbin._units import quote
from sandbin.engine.engine import Engine
from sandbin.engine.images.cache import EMPTY
from sandbin.engine.images.layers import Layer, Layers, built_in_layer
from sandbin.engine.images.unpacker import lower_layers
from sandbin.engine.languages.catalog import Language, LanguageConfig, built_in_programs
from sandbin.engine.languages.search_path import SearchPath
from sandbin.engine.languages.toolchains import ImageToolchain
from sandbin.engine.runtime import Runtime
from sandbin.engine.sandbox.rootfs import IMAGE_FOLDER, TEXTS, Roots
from sandbin.model.images import ImageName
from sandbin.model.verdict import Failure

_IDLE_S = 120
_MAX_IDLE_IMAGES = 16
_MOUNT_POINTS = ("dev", "proc", "sys", ".sandbin", "work", "tmp", "var", "var/tmp")
_TOP = built_in_layer(dict.fromkeys(_MOUNT_POINTS, 0o755), TEXTS)
# Variables that are lists. sandbin's own item goes before the image's.
_SEPARATORS = {"PYTHONPATH": ":", "LD_PRELOAD": ":", "RUBYOPT": " ", "PERL5OPT": " "}


class Image(NamedTuple):
    id: str
    layers: Callable[[], Sequence[Layer]]
    env: Mapping[str, str]  # which always has PATH
    is_trusted: bool = False


@dataclass(frozen=True, eq=False)
class _ImageLanguage(Language):
    @functools.cached_property
    def search_path(self) -> SearchPath:
        return SearchPath(self.entry.env["PATH"], ())


@contextlib.contextmanager
def image_failures() -> Iterator[None]:
    """Turns an error about an image into a run's failure. Its own message says what to do."""
    try:
        yield
    except SandbinError as error:
        failure = Failure("setup_failed", str(error))
        failure.judgement = failure.judgement._replace(message=f"The run could not start: {error}.")
        raise failure from None


def _with_image(
    own: Mapping[str, str], image: Mapping[str, str], *, all_of: bool
) -> dict[str, str]:
    merged = {**own, **{name: text for name, text in image.items() if all_of or name in own}}
    for name in _SEPARATORS.keys() & own.keys() & image.keys():
        merged[name] = own[name] + _SEPARATORS[name] + image[name] if image[name] else own[name]
    return merged


def _entry_for(entry: LanguageConfig, image: Image) -> LanguageConfig:
    # A brace would otherwise start a placeholder.
    env = {name: text.replace("{", "{brace}") for name, text in image.env.items()}
    return replace(
        entry,
        env=_with_image(entry.env, env, all_of=True),
        live_env=_with_image(entry.live_env, env, all_of=False),
        compile_env={**env, **entry.compile_env},
        # A template is privileged, so it loads only what the operator vouches for.
        warm="park" if entry.warm == "fork" and not image.is_trusted else entry.warm,
        preload=entry.preload if entry.image else (),
        shortcuts=False,
    )


def _candidates(language: Language, search_path: str) -> list[str]:
    programs = [*language.entry.program]
    if not language.entry.image:  # a path in the settings is the host's
        programs = [*built_in_programs(language.name), *map(os.path.basename, programs), *programs]
    folders = [folder for folder in search_path.split(":") if folder.startswith("/")]
    return list(dict.fromkeys(os.path.join(at, name) for name in programs for at in folders))


class _OpenImage:
    def __init__(self, keys: list[str], roots: Roots, close: Callable[[], None]) -> None:
        self.keys = keys
        self.roots = roots
        self.close = close
        self.runtimes: dict[str, Runtime | None] = {}  # by language; None if it lacks that
        self.users = 0
        self.timer: asyncio.TimerHandle | None = None


class ImageRuntimes:
    def __init__(
        self, engine: Engine, layers: Layers, find: Callable[[ImageName], Awaitable[Image]]
    ) -> None:
        self._find = find
        self._engine = engine
        self._layers = layers
        self._open: dict[tuple[str, bool], _OpenImage] = {}  # the least recently used first
        self._opening = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._closing: set[asyncio.Task[None]] = set()

    async def take(self, name: ImageName, language: Language) -> tuple[Runtime, Callable[[], None]]:
        """Returns the language's runtime on an image, and a function to call when done with it."""
        image = await self._find(name)
        key = image.id, image.is_trusted
        if key not in self._open or language.name not in self._open[key].runtimes:
            async with self._opening.setdefault(image.id, asyncio.Lock()):
                await self._prepare(key, image, language)
        release = self._use(key)
        if not (runtime := self._open[key].runtimes[language.name]):
            release()
            program = os.path.basename(_candidates(language, "/")[0])
            raise NotFound(f"the image {quote(name.name)} has no {program} on its PATH")
        return runtime, release

    async def _prepare(self, key: tuple[str, bool], image: Image, language: Language) -> None:
        if key not in self._open:
            held = await self._layers.hold(image.layers(), [_TOP])
            keys = [*held.keys[0], *held.keys[1]]
            mount = "image", IMAGE_FOLDER, lower_layers([EMPTY, *keys])
            roots = self._engine.roots.for_images(self._layers.cache.folder, mount)
            self._open[key] = _OpenImage(keys, roots, held.close)
        opened, release = self._open[key], self._use(key)
        try:
            if language.name not in opened.runtimes:
                opened.runtimes[language.name] = await self._find_language(opened, image, language)
        finally:
            release()

    async def _find_language(
        self, opened: _OpenImage, image: Image, language: Language
    ) -> Runtime | None:
        job = {"work": "find_program", "paths": _candidates(language, image.env["PATH"])}
        async with self._layers.unpacker.run("", job, opened.keys) as (found, _):
            if not found:
                return None
        toolchain = ImageToolchain(found["path"], (), image.id, found["real"])
        limits = language.limits, language.compile_limits
        inside = _ImageLanguage(
            language.name, _entry_for(language.entry, image), toolchain, *limits
        )
        return self._engine.make_runtime(inside, opened.roots)

    def _use(self, key: tuple[str, bool]) -> Callable[[], None]:
        opened = self._open[key] = self._open.pop(key)
        opened.users += 1
        if opened.timer:
            opened.timer.cancel()

        def release() -> None:
            opened.users -= 1
            if not opened.users and key in self._open:
                self._open[key] = self._open.pop(key)
                opened.timer = asyncio.get_running_loop().call_later(_IDLE_S, self._evict, key)
                idle = [other for other, it in self._open.items() if not it.users]
                for other in idle[:-_MAX_IDLE_IMAGES]:
                    self._evict(other)

        return release

    def _evict(self, key: tuple[str, bool]) -> None:
        if (opened := self._open.pop(key)).timer:
            opened.timer.cancel()
        self._closing.add(task := asyncio.create_task(self._close(opened)))
        task.add_done_callback(self._closing.discard)

    async def _close(self, opened: _OpenImage) -> None:
        try:
            await self._engine.stop_using(opened.roots, filter(None, opened.runtimes.values()))
        finally:
            opened.close()

    async def evict_idle(self) -> None:
        """Lets go of every image that no run is using, so that a removed one can be erased."""
        for key in [key for key, opened in self._open.items() if not opened.users]:
            self._evict(key)
        if self._closing:
            await asyncio.wait(self._closing)
