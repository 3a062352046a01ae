"""Checks an image's layers by unpacking them, and then stores the image in one transaction."""

import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, cast

from sandbin._errors import BadRequest
from sandbin.engine.execution.guest_files import open_folder
from sandbin.engine.images.layers import Layer
from sandbin.engine.images.packing import MAX_NAMES
from sandbin.images.documents import Descriptor, read_config
from sandbin.images.job import Job
from sandbin.model.images import ImageName
from sandbin.model.wire import Json
from sandbin.store.blobs import PIECE_BYTES
from sandbin.workspace.execution.layer import UpperLayer
from sandbin.workspace.registry.images import CONFIG, NamedImage, StoredLayer, layer_path
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.entries import TreeEntry

Files = Mapping[bytes, IO[bytes]]  # the layers that are not stored yet, by their hashes


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    offset = 0
    while piece := os.pread(file.fileno(), PIECE_BYTES, offset):
        offset += len(piece)
        yield piece


def describe_file(file: IO[bytes]) -> Descriptor:
    """Hashes a file. It blocks."""
    file.seek(0)  # which also writes out its buffer
    digest = hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()
    return Descriptor(digest, file.tell())


def as_layer(job: Job, wanted: Descriptor, file: IO[bytes] | None) -> Layer:
    """Returns a layer that comes from `file`, or else from the store, and reports its progress."""

    def read() -> Iterator[bytes]:
        stored = StoredLayer(job.tenant.name, *wanted)
        for piece in pieces_of(file) if file else job.stores.images.read(stored):
            job.done_bytes += len(piece)
            yield piece

    return Layer(job.tenant.name, *wanted, read)


def copy_job(job: Job, sources: Sequence[str], destination: str, **options: object) -> Json:
    """Returns what the unpacker needs to copy files. `guest/copying.py` reads it."""
    defaults: Json = {"texts": [], "owner": None, "mode": None, "mostBytes": job.most_bytes}
    defaults |= dict.fromkeys(("groupIsUser", "keepsOwners", "extracts"), False)
    return {"work": "copy", "sources": sources, "destination": destination, **defaults, **options}


def add_record(
    job: Job,
    name: str,
    facts: Json,
    layers: Sequence[StoredLayer],
    files: Files,
    config: bytes | None = None,
    work: int | None = None,
) -> NamedImage:
    """Stores an image, or a build's step. `work` is a draft with what is in /work. It blocks."""
    stores, tenant = job.stores, job.tenant
    entries: dict[bytes, TreeEntry] = {}

    def check_count(_: int, count: int) -> None:
        job.check_wanted()
        if count > MAX_NAMES:
            raise BadRequest(f"the image has more than {MAX_NAMES} files in /work")

    with Staging(stores.contents, tenant.name) as staging:
        for n, layer in enumerate(layers):
            job.check_wanted()
            entries[layer_path(n)] = layer.entry
            if file := files.get(layer.sha256):
                file.seek(0)
                staging.add(file)
            else:
                staging.add_from(layer.tenant, layer_path(n), layer.entry)
        if config:
            entries[CONFIG] = TreeEntry("file", 0o644, *staging.add(config))
        if work is not None:
            owner = tuple(facts["owner"]) if job.layers.cache.owner else None
            with open_folder(work, "f") as upper:
                found = UpperLayer(upper, check_count, staging, image_owner=owner)
            entries |= {path: entry for path, entry in found.entries.items() if entry}
        job.check_wanted()
        listed = [[layer.sha256.hex(), layer.size, layer.compression] for layer in layers]
        most = (
            None if tenant.grants is None else (job.service.settings.max_workspaces, job.most_bytes)
        )
        return stores.images.add(
            ImageName(tenant.name, name), facts | {"layers": listed}, entries, staging, most
        )


async def store_image(
    job: Job, name: str, config: bytes, wanted: Sequence[Descriptor], files: Files
) -> NamedImage:
    """Every layer must be in `files`, with its digest checked, or be stored for this tenant."""
    facts, diff_ids = read_config(config)
    if len(diff_ids) != len(wanted):
        raise BadRequest(f"the image has {len(wanted)} layers, but lists {len(diff_ids)}")
    job.begin_step("unpacking", sum(each.size for each in wanted))
    chain = [as_layer(job, each, files.get(each.sha256)) for each in wanted]
    async with contextlib.AsyncExitStack() as stack:
        held = stack.enter_context(await job.layers.hold(chain, most_bytes=job.most_bytes))
        [keys], layers, work = held.keys, [], None
        for each, key, diff_id in zip(wanted, keys, diff_ids, strict=True):
            state = held.states[key]
            if state["diffId"] != diff_id.hex():
                raise BadRequest(f"{each.digest[:19]} unpacks to the wrong digest")
            if state["compression"] not in ("", "gzip", "zstd"):
                raise BadRequest(f"a layer is compressed with {state['compression']}; use gzip")
            layers.append(StoredLayer(job.tenant.name, *each, state["compression"]))
        job.begin_step("storing")
        run = functools.partial(job.layers.unpacker.run, job.tenant.name)
        async with run({"work": "describe", "user": facts["user"]}, keys) as (found, _):
            facts["owner"] = found["owner"]
        if found["hasWork"]:  # a workspace covers that folder, so it starts with a copy
            copying = run(copy_job(job, ["/work"], "/", keepsOwners=True), [], source=keys)
            work = (await stack.enter_async_context(copying))[1].fd
        return await job.in_thread(add_record, job, name, facts, layers, files, config, work)
