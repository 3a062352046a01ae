"""Makes an image of a workspace's root."""

import json

from sandbin._errors import BadRequest
from sandbin.images.documents import Descriptor, add_layer
from sandbin.images.job import Job
from sandbin.images.storing import add_record, store_image
from sandbin.workspace.registry.images import STEP_PREFIX, ImageRecord, NamedImage, StoredLayer


async def own_layers(job: Job, record: ImageRecord) -> list[StoredLayer]:
    """Returns an image's layers. Those of a shared one are first copied into the tenant's store."""
    if record.tenant == job.tenant.name:
        return record.layers
    key = f"from {record.facts['id']}"
    if not (copy := await job.in_thread(job.stores.images.find_step, job.tenant.name, key)):
        copy = (
            await job.in_thread(add_record, job, STEP_PREFIX + key, {}, record.layers, {})
        ).record
    return copy.layers


async def save(job: Job, name: str, source: str, commit: int | None) -> NamedImage:
    images = job.stores.images
    workspace = await job.in_thread(job.stores.registry.find, job.tenant.name, source)
    if "image" not in workspace.settings:
        raise BadRequest(f"{source} is on the host's software; only one with an image can be saved")
    record, own = await job.in_thread(images.layers_of, workspace, commit)
    config = json.loads(await job.in_thread(images.config, record))
    for layer in own:
        add_layer(config, layer.sha256, "saved from a workspace")
    layers = [Descriptor(it.sha256, it.size) for it in (*await own_layers(job, record), *own)]
    return await store_image(job, name, json.dumps(config).encode(), layers, {})
