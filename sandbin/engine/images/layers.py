"""Gives sandboxes the layers that they need, unpacking those that the cache lacks."""

import asyncio
import base64
import hashlib
import io
import tarfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sandbin._errors import BadRequest, StoreError
from sandbin.engine.engine import Engine
from sandbin.engine.images.cache import LayerCache
from sandbin.engine.images.unpacker import Unpacker
from sandbin.model.wire import Json

_ATTEMPTS = 3


class Layer(NamedTuple):
    """A tar archive, perhaps compressed, of changes to the layers below it."""

    tenant: str  # tenants share no unpacked layer, except those of the operator's images
    sha256: bytes
    size: int
    read: Callable[[], Iterator[bytes]]  # which blocks
    label: str = ""  # for errors, if its hash would mean nothing to the caller


def built_in_layer(folders: Mapping[str, int], texts: Mapping[str, str]) -> Layer:
    """Returns a layer of sandbin's own, with these folders and their modes, and these files."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path, mode in folders.items():
            member = tarfile.TarInfo(path)
            member.type, member.mode = tarfile.DIRTYPE, mode
            archive.addfile(member)
        for path, text in texts.items():
            member = tarfile.TarInfo(path)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    data = buffer.getvalue()
    return Layer("", hashlib.sha256(data).digest(), len(data), lambda: iter([data]))


def _keys(layers: Sequence[Layer]) -> list[str]:
    """Names each layer together with all below it, since those decide what it unpacks to."""
    keys, digest = [], hashlib.sha256()
    for layer in layers:
        digest.update(b"%b/%b" % (layer.tenant.encode(), layer.sha256))
        keys.append(base64.urlsafe_b64encode(digest.digest()[:15]).decode())
    return keys


class HeldLayers:
    """Unpacked layers that stay in the cache until `close`."""

    def __init__(self, cache: LayerCache, chains: Sequence[Sequence[Layer]]) -> None:
        self.keys = [_keys(chain) for chain in chains]  # each from the bottom up
        self.states: dict[str, Json] = {}
        self._cache = cache
        self._mutex = threading.Lock()
        self._closed = False

    def lock_cached(self) -> None:
        """Takes the layers that are in the cache. It blocks."""
        for key in (key for keys in self.keys for key in keys if key not in self.states):
            if state := self._cache.lock(key):
                with self._mutex:
                    self.states[key] = state
                    if self._closed:  # its caller was cancelled meanwhile
                        self._cache.unlock(key)

    def folders(self, keys: Sequence[str]) -> list[Path]:
        """Returns where these layers' files are, from the top down."""
        return [self._cache.folder / key / "f" for key in reversed(keys)]

    def __enter__(self) -> "HeldLayers":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            for key in () if self._closed else self.states:
                self._cache.unlock(key)
            self._closed = True


class Layers:
    def __init__(self, engine: Engine, data_dir: Path, cache_bytes: int) -> None:
        """Opens the cache, which blocks."""
        if uid_allocator := engine.host.uid_allocator:
            uid_allocator.check_images()
        self.cache = LayerCache(
            data_dir, cache_bytes, uid_allocator.layer_uid if uid_allocator else 0
        )
        self.unpacker = Unpacker(engine, self.cache)
        self._unpacking = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def hold(self, *chains: Sequence[Layer], most_bytes: int = 1 << 60) -> HeldLayers:
        """Holds chains of layers, each from the bottom up.

        Raises BadRequest for a bad layer, or if a chain unpacks to more than `most_bytes`.
        """
        held = HeldLayers(self.cache, chains)
        try:
            await asyncio.to_thread(held.lock_cached)
            for chain, keys in zip(chains, held.keys, strict=True):
                room_bytes = most_bytes
                for n, key in enumerate(keys):
                    if key not in held.states:
                        await self._add(held, chain[n], key, keys[:n], room_bytes)
                    if (room_bytes := room_bytes - held.states[key]["bytes"]) < 0:
                        raise BadRequest("the image unpacks to more than image_bytes allows")
        except BaseException as error:
            held.close()
            if isinstance(error, OSError):
                raise StoreError(f"the data folder failed: {error.strerror or error}") from None
            raise
        return held

    async def _add(
        self, held: HeldLayers, layer: Layer, key: str, below: list[str], room_bytes: int
    ) -> None:
        async with self._unpacking.setdefault(key, asyncio.Lock()):
            added_bytes = 0
            for _ in range(_ATTEMPTS):  # another process may evict it at once
                await asyncio.to_thread(held.lock_cached)
                if key in held.states:
                    return await asyncio.to_thread(self.cache.review, added_bytes)
                added_bytes = await self._unpack(layer, key, below, room_bytes)
        raise StoreError("an unpacked layer keeps vanishing; raise image_cache_bytes")

    async def _unpack(self, layer: Layer, key: str, below: list[str], room_bytes: int) -> int:
        job = {"work": "unpack", "mostBytes": room_bytes}
        try:
            async with self.unpacker.run(layer.tenant, job, below, pieces=layer.read()) as (
                state,
                draft,
            ):
                state |= {"tenant": layer.tenant, "sha256": layer.sha256.hex()}
                await asyncio.to_thread(draft.publish, key, state)
        except BadRequest as why:
            label = layer.label or f"the layer sha256:{layer.sha256.hex()[:12]}"
            raise BadRequest(f"{label} was refused: {why}") from None
        return int(state["bytes"])
