"""Imports a root file system, an OCI layout or `docker save` output. The unpacker opens the tar."""

import contextlib
import json
import os
import posixpath
import stat
from pathlib import Path
from typing import IO

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.engine.execution.guest_files import open_file, open_folder
from sandbin.images.documents import (
    MAX_DOCUMENT_BYTES,
    MAX_LAYERS,
    Descriptor,
    add_layer,
    blank_config,
    find_manifest,
)
from sandbin.images.job import Job
from sandbin.images.storing import as_layer, describe_file, store_image
from sandbin.model.images import read_reference
from sandbin.model.values import check_list, check_object, check_text, read_object
from sandbin.workspace.registry.images import NamedImage

_MAX_LINKS = 8


class _Unpacked:
    """The files of an archive that holds an image. Every method blocks."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.files: dict[bytes, IO[bytes]] = {}
        self._stack = stack
        stack.callback(os.close, top := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        self._top = top

    def _open(self, path: str) -> IO[bytes]:
        """`docker save` links a layer that an image has twice, so links are followed inside."""
        with contextlib.suppress(OSError, ValueError):
            for _ in range(_MAX_LINKS):
                *folders, name = posixpath.normpath(f"/{path}").lstrip("/").split("/")
                with contextlib.ExitStack() as above:
                    folder = self._top
                    for each in folders:
                        folder = above.enter_context(open_folder(folder, each))
                    if not stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
                        return self._stack.enter_context(open_file(folder, name))
                    path = posixpath.join(*folders, os.readlink(name, dir_fd=folder))
        raise BadRequest(f"the archive lacks {quote(path)}")

    def _document(self, path: str) -> bytes:
        if len(data := self._open(path).read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
            raise BadRequest(f"{quote(path)} has more than {MAX_DOCUMENT_BYTES} bytes")
        return data

    def _layer(self, path: str) -> Descriptor:
        found = describe_file(file := self._open(path))
        self.files[found.sha256] = file
        return found

    def read(self, name: str) -> tuple[bytes, list[Descriptor]] | None:
        """Returns the image's configuration and layers, or None if this is a root file system."""
        names = os.listdir(self._top)
        if "oci-layout" in names:
            return self._from_layout(read_reference("name", name).tag)
        if "manifest.json" in names and not {"bin", "usr", "etc"} & {*names}:
            return self._from_docker(name)
        return None

    def _from_layout(self, tag: str | None) -> tuple[bytes, list[Descriptor]]:
        def path_of(wanted: Descriptor) -> str:
            return f"blobs/sha256/{wanted.sha256.hex()}"

        index = self._document("index.json")
        manifest = find_manifest(index, lambda wanted: self._document(path_of(wanted)), tag)
        manifest.config.check(Descriptor.of(config := self._document(path_of(manifest.config))))
        for wanted in dict.fromkeys(manifest.layers):
            wanted.check(self._layer(path_of(wanted)))
        return config, manifest.layers

    def _from_docker(self, name: str) -> tuple[bytes, list[Descriptor]]:
        wrapped = b'{"images": %b}' % self._document("manifest.json")
        listed = check_list("manifest.json", read_object(wrapped, "manifest.json")["images"], 1000)
        images = [check_object("an image", each) for each in listed]
        if len(images) != 1:
            tags = [check_list("RepoTags", each.get("RepoTags"), None) for each in images]
            images = [
                each
                for each, own in zip(images, tags, strict=True)
                if any(str(read_reference("a tag", tag)) == name for tag in own)
            ]
            if not images:
                names = " ".join(str(tag) for own in tags for tag in own)
                raise BadRequest(f"it has several images; pick a name of {quote(names)}")
        paths = check_list("Layers", images[0].get("Layers"), MAX_LAYERS)
        config = self._document(check_text("Config", images[0].get("Config")))
        return config, [self._layer(check_text("a layer's path", path)) for path in paths]


async def import_archive(job: Job, name: str, file: IO[bytes]) -> NamedImage:
    whole = await job.in_thread(describe_file, file)
    job.begin_step("reading the archive", whole.size)
    with contextlib.ExitStack() as stack:
        layer = as_layer(job, whole, file)._replace(label="the archive")
        held = stack.enter_context(await job.layers.hold([layer], most_bytes=job.most_bytes))
        [keys] = held.keys
        if not (state := held.states[keys[0]])["hasEnd"]:
            raise BadRequest("the archive was refused: it is cut short")
        unpacked = _Unpacked(held.folders(keys)[0], stack)
        if found := await job.in_thread(unpacked.read, name):
            return await store_image(job, name, *found, unpacked.files)
        add_layer(config := blank_config(), bytes.fromhex(state["diffId"]), "import")
        return await store_image(
            job, name, json.dumps(config).encode(), [whole], {whole.sha256: file}
        )
