"""Writes an image as a tar of an OCI layout, which `docker load` reads too. It blocks."""

import json
import tarfile
from collections.abc import Generator, Iterable, Iterator

from sandbin.images.documents import INDEX, MANIFEST, Descriptor
from sandbin.model.images import read_reference
from sandbin.model.wire import Json
from sandbin.workspace.registry.images import Images, NamedImage

_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"


def _member(path: str, size: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    member = tarfile.TarInfo(path)
    member.size = size
    yield member.tobuf(tarfile.PAX_FORMAT)
    yield from filter(None, pieces)
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)


def _entry(kind: str, blob: Descriptor) -> Json:
    return {"mediaType": kind, "digest": blob.digest, "size": blob.size}


def _path(sha256: bytes) -> str:
    return f"blobs/sha256/{sha256.hex()}"


def export(images: Images, image: NamedImage) -> Generator[bytes, None, None]:
    reference, layers = read_reference("name", image.name), image.record.layers
    config = Descriptor.of(config_data := images.config(image.record))
    listed = [
        _entry("+".join(filter(None, (_LAYER, it.compression))), Descriptor(it.sha256, it.size))
        for it in layers
    ]
    head = {"schemaVersion": 2, "mediaType": MANIFEST}
    manifest_data = json.dumps(
        head | {"config": _entry(_CONFIG, config), "layers": listed}
    ).encode()
    manifest = Descriptor.of(manifest_data)
    full_name = f"{reference.registry}/{reference.repository}:{reference.tag}"
    notes = {
        "org.opencontainers.image.ref.name": reference.tag,
        "io.containerd.image.name": full_name,
    }
    index = head | {
        "mediaType": INDEX,
        "manifests": [_entry(MANIFEST, manifest) | {"annotations": notes}],
    }
    paths = [_path(layer.sha256) for layer in layers]
    for_docker = [{"Config": _path(config.sha256), "RepoTags": [full_name], "Layers": paths}]
    documents = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps(index).encode(),
        "manifest.json": json.dumps(for_docker).encode(),
        _path(manifest.sha256): manifest_data,
        _path(config.sha256): config_data,
    }
    for path, data in documents.items():
        yield from _member(path, len(data), [data])
    for layer in dict.fromkeys(layers):
        yield from _member(_path(layer.sha256), layer.size, images.read(layer))
    yield bytes(2 * tarfile.BLOCKSIZE)
