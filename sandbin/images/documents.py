"""Reads an image's index, manifest and configuration, as the OCI image format defines them."""

import hashlib
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import MIB, quote
from sandbin.model.values import (
    check_list,
    check_object,
    check_text,
    need_number,
    read_object,
    read_words,
)
from sandbin.model.wire import Json

MAX_DOCUMENT_BYTES = 4 * MIB
MAX_LAYERS = 127
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
ACCEPTED = (
    MANIFEST,
    INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_MAX_NESTING = 4


def architecture() -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine := os.uname().machine, machine)


class Descriptor(NamedTuple):
    sha256: bytes
    size: int

    @property
    def digest(self) -> str:
        return f"sha256:{self.sha256.hex()}"

    @classmethod
    def of(cls, data: bytes) -> "Descriptor":
        return cls(hashlib.sha256(data).digest(), len(data))

    @classmethod
    def read(cls, label: str, value: object, most_bytes: int = 1 << 50) -> "Descriptor":
        fields = check_object(label, value)
        size = need_number(f"the size of {label}", fields.get("size"), 0, most_bytes)
        return cls(read_digest(label, fields.get("digest")), size)

    def check(self, found: "Descriptor") -> None:
        if found != self:
            raise BadRequest(
                f"{self.digest[:19]} has the wrong digest: it should have {self.size} bytes, and "
                f"{found.size} came, as {found.digest[:19]}"
            )


def read_digest(label: str, value: object) -> bytes:
    if not (found := re.fullmatch("sha256:([0-9a-f]{64})", str(value))):
        raise BadRequest(f"the digest of {label} is {quote(value)}; it must be a SHA-256")
    return bytes.fromhex(found[1])


class Manifest(NamedTuple):
    config: Descriptor
    layers: list[Descriptor]


def _choose(manifests: list[Json], tag: str | None) -> Json:
    """Picks an index's entry for this machine. Where it has several images, `tag` decides."""
    platforms = [check_object("a platform", each.get("platform") or {}) for each in manifests]
    names = [f"{it.get('os')}/{it.get('architecture')}" if it else None for it in platforms]
    own = f"linux/{architecture()}"
    fitting = [each for each, name in zip(manifests, names, strict=True) if name in (own, None)]
    if not fitting:
        others = ", ".join(sorted({*map(str, names)} - {"unknown/unknown"}))[:200]
        raise BadRequest(f"the image is not made for {own}, but for {others or 'nothing'}")
    by_tag: dict[str, Json] = {}
    for each in sorted(fitting, key=lambda it: str((it.get("platform") or {}).get("variant", ""))):
        notes = check_object("annotations", each.get("annotations") or {})
        name = str(notes.get("org.opencontainers.image.ref.name", ""))
        by_tag.setdefault(name.rpartition(":")[2], each)  # the lowest variant runs everywhere
    if len(by_tag) > 1 and tag not in by_tag:
        raise BadRequest(f"it has several images; pick a tag of {quote(' '.join(sorted(by_tag)))}")
    return by_tag.get(tag or "") or next(iter(by_tag.values()))


def find_manifest(data: bytes, fetch: Callable[[Descriptor], bytes], tag: str | None) -> Manifest:
    """Follows indexes down to this machine's manifest. `fetch` gets a document, unchecked."""
    for _ in range(_MAX_NESTING):
        document = read_object(data, "the manifest")
        if "manifests" not in document:
            break
        listed = check_list("the index", document["manifests"], 1000)
        chosen = _choose([check_object("an entry of the index", each) for each in listed], tag)
        wanted = Descriptor.read("a manifest", chosen, MAX_DOCUMENT_BYTES)
        wanted.check(Descriptor.of(data := fetch(wanted)))
    if "config" not in document:
        raise BadRequest("the manifest is of no kind that sandbin knows, such as Docker's schema 1")
    layers = check_list("the list of layers", document.get("layers"), MAX_LAYERS)
    return Manifest(
        Descriptor.read("the configuration", document["config"], MAX_DOCUMENT_BYTES),
        [Descriptor.read("a layer", each) for each in layers],
    )


def blank_config() -> Json:
    return {
        "architecture": architecture(),
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": []},
    }


def read_config(data: bytes) -> tuple[Json, list[bytes]]:
    """Returns what sandbin keeps of a configuration, and its digests of the plain layers."""
    document = read_object(data, "the image's configuration")
    if "rootfs" not in document:
        raise BadRequest("it is no image, but another kind of artifact")
    platform = f"{document.get('os') or 'linux'}/{document.get('architecture') or architecture()}"
    if platform != (own := f"linux/{architecture()}"):
        raise BadRequest(f"the image is not made for {own}, but for {quote(platform)}")
    config = check_object("config", document.get("config") or {})
    pairs = (word.partition("=") for word in read_words("ENV", config.get("Env"), 512, 12 << 10))
    user, folder = (check_text(key, config.get(key) or "") for key in ("User", "WorkingDir"))
    read_words("USER and WORKDIR", [user, folder], 2, 4096)
    facts = {
        "id": Descriptor.of(data).digest,
        "env": {name: text for name, _, text in pairs if name and not name.startswith("SANDBIN_")},
        "user": user,
        "workingDir": folder,
    }
    listed = check_list(
        "diff_ids", check_object("rootfs", document["rootfs"]).get("diff_ids"), MAX_LAYERS
    )
    return facts, [read_digest("a layer", each) for each in listed]


def add_layer(config: Json, sha256: bytes | None, made_by: str) -> None:
    """Records a step in a configuration, with its plain layer if it made one."""
    diff_ids = config["rootfs"]["diff_ids"] = config["rootfs"].get("diff_ids") or []
    if not isinstance(config.get("history"), list):
        config["history"] = [{} for _ in diff_ids]
    config["history"].append(
        {"created_by": made_by[:1000]} | ({} if sha256 else {"empty_layer": True})
    )
    if sha256:
        diff_ids.append(f"sha256:{sha256.hex()}")
    if len(diff_ids) > MAX_LAYERS:
        raise BadRequest(f"an image may have up to {MAX_LAYERS} layers")
