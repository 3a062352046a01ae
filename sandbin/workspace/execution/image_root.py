"""A writable root made of an image's layers and a workspace's own, and the layer that it gains."""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from sandbin._errors import Conflict
from sandbin.engine.execution.guest_files import names_in
from sandbin.engine.images.layers import HeldLayers, Layer, Layers, built_in_layer
from sandbin.engine.images.packing import Packer
from sandbin.engine.images.unpacker import lower_layers
from sandbin.engine.overlay import GIT_CONFIG
from sandbin.engine.sandbox.rootfs import TEXTS
from sandbin.model.wire import Json
from sandbin.workspace.registry.images import DEFAULT_PATH, StoredLayer, layer_path
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.entries import TreeEntry

_MAX_OWN_LAYERS = 16
# Below the image, for what it may lack.
_BOTTOM = built_in_layer({"tmp": 0o1777}, {GIT_CONFIG.name: GIT_CONFIG.content.decode()})


@functools.cache
def _middle(*, has_work: bool, has_users: bool) -> Layer:
    """Returns the layer that goes between an image and a workspace's own."""
    folders = ["dev", "proc", "sys", ".sandbin", *["work"] * has_work]
    texts = {name: TEXTS[name] for name in ("/etc/hosts", "/etc/hostname")}
    if not has_users:  # apt would fail to become a user of its own
        texts["/etc/apt/apt.conf.d/00sandbin"] = 'APT::Sandbox::User "root";\n'
    return built_in_layer(dict.fromkeys(folders, 0o755), texts)


def readable(stores: Stores, layers: Sequence[StoredLayer]) -> list[Layer]:
    return [Layer(*layer[:3], functools.partial(stores.images.read, layer)) for layer in layers]


def _first_to_merge(sizes: Sequence[int]) -> int:
    """Says from which layer up to merge. A large layer waits until those above add up to it."""
    if len(sizes) < _MAX_OWN_LAYERS:
        return len(sizes)
    half = len(sizes) // 2
    return next((n for n in range(half) if sizes[n] <= sum(sizes[n + 1 :])), half)


class ImageRoot:
    """Holds the layers until `close`."""

    def __init__(
        self,
        held: HeldLayers,
        layers: Layers,
        own: Sequence[StoredLayer],
        facts: Json,
    ) -> None:
        bottom, chain, middle = held.keys
        split = len(chain) - len(own)
        self._keys = [*bottom, *chain[:split], *middle, *chain[split:]]
        self._held = held
        self._own = own
        self.own_bytes = sum(layer.size for layer in own)
        self.close = held.close
        self.cache = layers.cache
        self.stack = lower_layers(self._keys)
        self.env: Mapping[str, str] = {"PATH": DEFAULT_PATH, **facts["env"]}
        self.user: str = facts["user"] or "0"
        self.owner: tuple[int, int] = tuple(facts["owner"]) if layers.cache.owner else (0, 0)

    @classmethod
    async def open(
        cls,
        layers: Layers,
        image: Sequence[Layer],
        own: Sequence[StoredLayer],
        stores: Stores,
        facts: Json,
        *,
        has_work: bool,
        most_bytes: int = 1 << 60,
    ) -> "ImageRoot":
        middle = _middle(has_work=has_work, has_users=bool(layers.cache.owner))
        held = await layers.hold(
            [_BOTTOM], [*image, *readable(stores, own)], [middle], most_bytes=most_bytes
        )
        return cls(held, layers, own, facts)

    def pack(
        self, upper: int, target: IO[bytes], check_size: Callable[[int], object], merged: int = 0
    ) -> tuple[bool, list[bytes]]:
        """Writes `upper` and the top `merged` layers as one. Blocks.

        Returns whether there was any change, and the paths that were left out.
        """
        folders = self._held.folders(self._keys)
        packer = Packer(target, has_owners=bool(self.cache.owner), check_size=check_size)
        return packer.pack(upper, folders[:merged], folders[merged:]), packer.skipped

    def changes(
        self, upper: int, staging: Staging, check_size: Callable[[int], object]
    ) -> tuple[dict[bytes, TreeEntry | None], list[bytes]]:
        """Returns the changes to the workspace's layers, and the paths left out. Blocks.

        `check_size` gets the size of all those layers, and raises Conflict if that is too much.
        """
        if not any(names_in(upper)):
            return {}, []
        first = _first_to_merge([layer.size for layer in self._own])
        try:
            return self._merge_from(first, upper, staging, check_size)
        except Conflict:
            if not first:
                raise
        return self._merge_from(0, upper, staging, check_size)  # which frees what was deleted

    def _merge_from(
        self, first: int, upper: int, staging: Staging, check_size: Callable[[int], object]
    ) -> tuple[dict[bytes, TreeEntry | None], list[bytes]]:
        kept_bytes, count = sum(layer.size for layer in self._own[:first]), len(self._own)
        changes: dict[bytes, TreeEntry | None]
        changes = dict.fromkeys(map(layer_path, range(first, count)))
        with tempfile.TemporaryFile(dir=self.cache.folder) as file:
            has_changes, skipped = self.pack(
                upper, file, lambda size: check_size(kept_bytes + size), count - first
            )
            if has_changes:
                file.seek(0)
                changes[layer_path(first)] = TreeEntry("file", 0o644, *staging.add(file))
        return changes, skipped
