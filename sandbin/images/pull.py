"""Gets an image from its registry."""

import asyncio
import contextlib
import tempfile
from typing import IO

from sandbin._errors import BadRequest, Refused
from sandbin._units import format_bytes, quote
from sandbin.images.distribution import Repository
from sandbin.images.documents import Descriptor, find_manifest, read_config
from sandbin.images.job import Job
from sandbin.images.storing import store_image
from sandbin.model.images import read_reference
from sandbin.model.operations.images import ReadsRegistries
from sandbin.workspace.egress.addresses import PrivateAddress
from sandbin.workspace.registry.images import NamedImage, StoredLayer
from sandbin.workspace.versions.contents import Damaged

_AT_ONCE = 3


async def pull(job: Job, name: str, options: ReadsRegistries) -> NamedImage:
    loop, reference = asyncio.get_running_loop(), read_reference("name", name)

    def find(host: str, port: int) -> list[tuple[str, int]]:
        finding = job.service.resolver.find(host, port, anywhere=job.tenant.grants is None)
        try:
            return asyncio.run_coroutine_threadsafe(finding, loop).result()
        except PrivateAddress:
            why = f"the address of {quote(host)} is not public; see egress_private"
            raise Refused(why, "forbidden") from None

    def read_documents() -> tuple[Repository, bytes, list[Descriptor]]:
        login = (options.logins or {}).get(reference.registry, {})
        source = Repository(job, reference, login, find, insecure=options.insecure)
        data = source.manifest(reference.digest or reference.tag or "")
        if reference.digest not in (None, found := Descriptor.of(data).digest):
            raise BadRequest(f"the manifest has the wrong digest, {found[:19]}")
        manifest = find_manifest(data, lambda wanted: source.manifest(wanted.digest), None)
        if sum(layer.size for layer in manifest.layers) > job.most_bytes:
            raise BadRequest(f"it has more than image_bytes, {format_bytes(job.most_bytes)}")
        read_config(config := source.config(manifest.config))
        return source, config, manifest.layers

    job.begin_step(f"asking {reference.registry}")
    source, config, layers = await job.in_thread(read_documents)
    stored = await job.in_thread(lambda: {each for each in layers if _is_stored(job, each)})
    try:
        return await _fetch(job, name, source, config, layers, stored)
    except Damaged:  # storing a layer again mends it
        return await _fetch(job, name, source, config, layers, set())


def _is_stored(job: Job, wanted: Descriptor) -> bool:
    return job.stores.images.has_layer(StoredLayer(job.tenant.name, *wanted))


async def _fetch(
    job: Job,
    name: str,
    source: Repository,
    config: bytes,
    layers: list[Descriptor],
    stored: set[Descriptor],
) -> NamedImage:
    missing, slots = (
        [*dict.fromkeys(it for it in layers if it not in stored)],
        asyncio.Semaphore(_AT_ONCE),
    )
    if len({each.sha256 for each in layers}) != len({*layers}):
        raise BadRequest("the manifest gives one layer two sizes")

    async def download(wanted: Descriptor, file: IO[bytes]) -> None:
        async with slots:
            await job.in_thread(source.download, wanted, file)

    with contextlib.ExitStack() as stack:
        files: dict[bytes, IO[bytes]] = {
            each.sha256: stack.enter_context(tempfile.TemporaryFile(dir=job.stores.folder))
            for each in missing
        }
        job.begin_step("downloading", sum(each.size for each in missing))
        try:
            async with asyncio.TaskGroup() as downloads:
                for each in missing:
                    downloads.create_task(download(each, files[each.sha256]))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return await store_image(job, name, config, layers, files)
