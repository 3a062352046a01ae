"""Carries out the operations on images, for the HTTP routes and the library alike."""

import asyncio
import contextlib
import io
from collections.abc import Awaitable, Callable
from typing import IO, Any

from sandbin._errors import Conflict, NotFound, Refused
from sandbin._units import quote
from sandbin.images.export import export
from sandbin.images.job import Job
from sandbin.model.images import ImageName
from sandbin.model.operations import images as api
from sandbin.model.operations.workspaces import Received
from sandbin.workspace.registry.images import NamedImage
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.uploads import UploadTarget

_MAX_RUNNING = 8  # for a tenant
_KEPT_S = 600  # a finished job's answer
_MAX_KEPT = 256
_NEWS_S = 0.2
_Work = Callable[[Job], Awaitable[NamedImage]]


class ImageOperations:
    """The modules that do a job's work need the native helper, so each is imported when used."""

    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._threads = service.threads
        self._jobs: dict[str, Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        service.on_end_work.append(self._cancel_all)
        self.handlers: Handlers = {
            api.ListImages: self.list,
            api.GetImage: self.get,
            api.UpdateImage: self.update,
            api.RemoveImage: self.remove,
            api.PruneImages: self.prune,
            api.ExportImage: self.export,
            api.UploadForImage: self.upload,
            api.PullImage: self.pull,
            api.ImportImage: self.import_,
            api.BuildImage: self.build,
            api.SaveImage: self.save,
            api.GetImageJob: self.news,
            api.CancelImageJob: self.cancel,
        }

    async def _find(self, call: OperationCall[api.OnImage[Any]]) -> tuple[Stores, NamedImage]:
        stores, name = (
            await self._service.stores(),
            ImageName(call.tenant.name, call.operation.name),
        )
        return stores, await self._threads(stores.images.find, name)

    async def list(self, call: OperationCall[api.ListImages]) -> Reply:
        images = await self._threads((await self._service.stores()).images.all, call.tenant.name)
        return call.answer([image.info() for image in images])

    async def get(self, call: OperationCall[api.GetImage]) -> Reply:
        return call.answer((await self._find(call))[1].info())

    async def update(self, call: OperationCall[api.UpdateImage]) -> Reply:
        if call.tenant.grants is not None:
            raise Refused("only the operator may share or trust an image", "forbidden")
        asked, mark = call.operation, (await self._service.stores()).images.mark
        image = await self._threads(mark, asked.name, shared=asked.shared, trusted=asked.trusted)
        await self._service.run_images.forget()
        return call.answer(image.info())

    async def _sweep(self, stores: Stores) -> None:
        await self._service.run_images.forget()
        await self._threads(stores.images.sweep)

    async def remove(self, call: OperationCall[api.RemoveImage]) -> Reply:
        stores, name = await self._service.stores(), call.operation.name
        await self._threads(stores.images.remove, ImageName(call.tenant.name, name))
        await self._sweep(stores)
        return call.answer(name)

    async def prune(self, call: OperationCall[api.PruneImages]) -> Reply:
        stores = await self._service.stores()
        count = await self._threads(stores.images.prune, call.tenant.name, everything=True)
        await self._sweep(stores)
        return call.answer(count)

    async def export(self, call: OperationCall[api.ExportImage]) -> Reply:
        stores, image = await self._find(call)
        return self._service.bulk.stream(call.tenant.name, export(stores.images, image))

    def _target(self, call: OperationCall[Any]) -> UploadTarget:
        return UploadTarget(
            call.tenant.name, None, self._service.settings.image_bytes, "image_bytes"
        )

    async def upload(self, call: OperationCall[api.UploadForImage]) -> Reply:
        await self._service.stores()
        uploads, target, content = self._service.uploads, self._target(call), call.content
        file = await uploads.append(target, call.operation.upload, content)
        return call.answer(Received(upload=uploads.keep(target, file)))

    async def _take_upload(self, call: OperationCall[Any], upload: str) -> IO[bytes]:
        await self._service.stores()
        return self._service.uploads.take(self._target(call), upload)

    async def _start(
        self, call: OperationCall[api.MakesImage], work: _Work, file: IO[bytes] | None = None
    ) -> Reply:
        """Starts a job, which then owns `file`."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(file or io.BytesIO())
            job = Job(self._service, await self._service.stores(), call.tenant)
            self._service.check_open()
            running = [it.tenant.name for it in self._jobs.values() if not it.ended.is_set()]
            if call.tenant.grants is not None and running.count(call.tenant.name) >= _MAX_RUNNING:
                raise Conflict(f"this tenant has {_MAX_RUNNING} jobs on images unfinished", "quota")
            self._jobs[job.id] = job
            self._tasks.add(
                task := asyncio.create_task(self._carry_out(job, work, stack.pop_all()))
            )
            task.add_done_callback(self._tasks.discard)
        if not call.operation.wait:
            return call.answer(job.news(0))
        await job.ended.wait()
        job.news(1 << 62)  # raises its error, whatever it has printed
        return call.answer(job.news(0))

    async def _carry_out(self, job: Job, work: _Work, stack: contextlib.ExitStack) -> None:
        with stack:
            await job.carry_out(work)
        asyncio.get_running_loop().call_later(_KEPT_S, self._jobs.pop, job.id, None)
        for old in [it for it in self._jobs.values() if it.ended.is_set()][:-_MAX_KEPT]:
            del self._jobs[old.id]

    async def pull(self, call: OperationCall[api.PullImage]) -> Reply:
        from sandbin.images.pull import pull

        return await self._start(call, lambda job: pull(job, call.operation.name, call.operation))

    async def import_(self, call: OperationCall[api.ImportImage]) -> Reply:
        from sandbin.images.archives import import_archive

        file, name = await self._take_upload(call, call.operation.upload), call.operation.name
        return await self._start(call, lambda job: import_archive(job, name, file), file)

    async def build(self, call: OperationCall[api.BuildImage]) -> Reply:
        from sandbin.images.build.builder import Builder
        from sandbin.images.build.dockerfile import parse

        asked = call.operation
        file = await self._take_upload(call, asked.upload) if asked.upload else None

        async def build(job: Job) -> NamedImage:
            return await Builder(job, asked, await job.in_thread(parse, asked.dockerfile)).build(
                file
            )

        return await self._start(call, build, file)

    async def save(self, call: OperationCall[api.SaveImage]) -> Reply:
        from sandbin.images.save import save

        asked = call.operation
        return await self._start(
            call, lambda job: save(job, asked.name, asked.workspace, asked.commit)
        )

    def _job(self, call: OperationCall[api.OnImageJob[Any]]) -> Job:
        job = self._jobs.get(call.operation.id)
        if not job or job.tenant.name != call.tenant.name:
            why = "it ended long ago, or its process has stopped"
            raise NotFound(f"there is no job {quote(call.operation.id)}; {why}")
        return job

    async def news(self, call: OperationCall[api.GetImageJob]) -> Reply:
        job = self._job(call)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(job.ended.wait(), _NEWS_S)
        return call.answer(job.news(call.operation.after))

    async def cancel(self, call: OperationCall[api.CancelImageJob]) -> Reply:
        (job := self._job(call)).cancel()
        await job.ended.wait()
        return call.answer(None)

    async def _cancel_all(self, tenant: str | None = None) -> None:
        for job in [it for it in self._jobs.values() if tenant in (None, it.tenant.name)]:
            job.cancel()
            await job.ended.wait()
