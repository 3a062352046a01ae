"""E2B's templates and their tags, which are images and their builds."""

import asyncio
import contextlib
import os
import secrets
import tarfile
import uuid
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import IO

from sandbin._errors import BadRequest, Conflict, NotFound, SandbinError
from sandbin._settings import Settings
from sandbin._units import MIB, quote
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.dockerfile import write_dockerfile
from sandbin.api.compat.e2b.sandbox import perform
from sandbin.api.compat.e2b.sandboxes import Sandboxes
from sandbin.api.replies import reply
from sandbin.http.messages import Request, Response
from sandbin.model.images import ImageInfo
from sandbin.model.operations import images as api
from sandbin.model.operations.workspaces import DeleteWorkspace
from sandbin.model.values import check_list, check_object, check_text
from sandbin.model.wire import Json
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.uploads import UploadTarget
from sandbin.workspace.versions.holders import now_ms

_KEPT_S = 3600  # a build that waits for its files, or has ended
_MAX_BUILDS = 64  # for a tenant
_MAX_LOG_LINES = 2000


def _image_name(name: object, tag: object = None) -> str:
    """Returns an image's full name. E2B's tag `default` is Docker's `latest`."""
    text = check_text("name", name)
    if tag is not None:
        text = f"{_split(text)[0]}:{check_text('tags', tag)}"
    return api.GetImage.from_fields({"name": text.removesuffix(":default")}).name


def _split(name: str) -> tuple[str, str]:
    base, colon, tag = name.rpartition(":")
    return (base, tag) if colon and "/" not in tag else (name, "")


def _build_id(image: ImageInfo) -> str:
    return str(uuid.UUID(image.id[-32:]))


async def _as_tar(files: Mapping[str, IO[bytes]]) -> AsyncIterator[bytes]:
    for name, file in files.items():
        entry = tarfile.TarInfo(f"{name}.tar")
        entry.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        yield entry.tobuf()
        while piece := await asyncio.to_thread(file.read, MIB):
            yield piece
        yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


class _Build:
    def __init__(self, tenant: Tenant, template: str, images: list[str]) -> None:
        self.id = str(uuid.uuid4())
        self.secret = secrets.token_hex(16)  # in the address of its uploads, which take no key
        self.tenant = tenant
        self.template = template
        self.images = images
        self.status = "waiting"
        self.reason = ""
        self.files: dict[str, IO[bytes]] = {}
        self.lines: deque[Json] = deque(maxlen=_MAX_LOG_LINES)
        self.logged = 0
        self.task: asyncio.Task[None] | None = None

    def log(self, text: str) -> None:
        for line in text.splitlines()[-_MAX_LOG_LINES:]:
            entry = {"timestamp": wire.as_time(now_ms()), "level": "info", "message": line[:500]}
            self.lines.append(entry)
            self.logged += 1

    def close_files(self) -> None:
        while self.files:
            self.files.popitem()[1].close()


class Templates:
    def __init__(self, settings: Settings, operations: Operations, sandboxes: Sandboxes) -> None:
        self._settings = settings
        self._operations = operations
        self._sandboxes = sandboxes
        self._builds: dict[str, _Build] = {}
        operations.service.on_end_work.append(self._drop_all)

    def _drop(self, build: _Build) -> None:
        if self._builds.pop(build.id, None):
            build.close_files()

    async def _drop_all(self, tenant: str | None) -> None:
        for build in [it for it in self._builds.values() if tenant in (None, it.tenant.name)]:
            if build.task:
                build.task.cancel()
                await asyncio.wait([build.task])
            self._drop(build)

    def _drop_later(self, build: _Build) -> None:
        def drop() -> None:
            if build.status != "building":
                self._drop(build)

        asyncio.get_running_loop().call_later(_KEPT_S, drop)

    def _target(self, tenant: Tenant) -> UploadTarget:
        return UploadTarget(tenant.name, None, self._settings.image_bytes, "image_bytes")

    async def request_build(self, request: Request, tenant: Tenant) -> Response:
        body = wire.read_body(request)
        name, own_tag = _split(check_text("name", body.get("name") or body.get("alias")))
        tags = [own_tag] * bool(own_tag) + check_list("tags", body.get("tags") or [], 16)
        images = [_image_name(name, tag) for tag in tags or ["default"]]
        own = [it for it in self._builds.values() if it.tenant.name == tenant.name]
        if len(own) >= _MAX_BUILDS:
            if not (idle := [it for it in own if it.status != "building"]):
                raise Conflict(f"this tenant has {_MAX_BUILDS} builds unfinished", "quota")
            self._drop(idle[0])
        build = _Build(tenant, name, images)
        self._builds[build.id] = build
        self._drop_later(build)
        names = {"names": [name], "aliases": [name], "tags": tags or ["default"]}
        return reply(202, {"templateID": name, "buildID": build.id, "public": False, **names})

    def _find(self, tenant: Tenant, build_id: str) -> _Build:
        build = self._builds.get(build_id)
        if not build or build.tenant.name != tenant.name:
            raise NotFound(f"there is no build {quote(build_id)}, or it ended long ago")
        return build

    def _waiting(self, tenant: str, template: str) -> list[_Build]:
        wanted = tenant, template, "waiting"
        return [
            it for it in self._builds.values() if (it.tenant.name, it.template, it.status) == wanted
        ]

    async def upload_link(self, request: Request, tenant: Tenant, name: str, own: str) -> Response:
        if not (waiting := self._waiting(tenant.name, name)):
            raise NotFound(f"no build of {quote(name)} waits for files")
        if not (own.isascii() and own.isalnum() and len(own) <= 64):
            raise BadRequest(f"the hash is {quote(own)}; it must be up to 64 letters and digits")
        is_secure = self._settings.tls_cert or request.lists("x-forwarded-proto", "https")
        origin = f"{'https' if is_secure else 'http'}://{request.headers.get('host')}"
        url = f"{origin}/template-files/{waiting[-1].secret}/{own}"
        return reply(201, {"present": False, "url": url})

    async def upload(self, request: Request, secret: str, own: str) -> Response:
        assert request.pieces
        known = {
            build.secret: build for build in self._builds.values() if build.status == "waiting"
        }
        if not (build := known.get(secret)):
            raise NotFound("no build waits for files at this address")
        uploads = self._operations.service.uploads
        file = await uploads.collect(self._target(build.tenant), request.pieces)
        if build.id in self._builds and build.status == "waiting" and own not in build.files:
            build.files[own] = file
        else:
            file.close()
        return reply(200, {})

    async def start_build(
        self, request: Request, tenant: Tenant, _: str, build_id: str
    ) -> Response:
        body, build = wire.read_body(request), self._find(tenant, build_id)
        if build.status != "waiting":
            raise Conflict("this build has already started", "busy")
        build.status = "building"
        build.task = asyncio.create_task(self._carry_out(build, body))
        return reply(202, {})

    async def _carry_out(self, build: _Build, template: Json) -> None:
        build.reason = "the build was cut short"
        try:
            await self._build(build, template)
            build.reason = ""
        except SandbinError as error:
            build.reason = str(error)
        finally:
            build.status = "error" if build.reason else "ready"
            build.close_files()
            self._drop_later(build)

    async def _base(self, tenant: Tenant, template: Json) -> str:
        if not template.get("fromTemplate"):
            return check_text("fromImage", template.get("fromImage"))
        name = check_text("fromTemplate", template["fromTemplate"])
        if not (image := await self._sandboxes.image(tenant, name)):
            raise BadRequest(f"{name} is the host's software here; build from an image")
        return image.name

    async def _build(self, build: _Build, template: Json) -> None:
        tenant, uploads = build.tenant, self._operations.service.uploads
        base = await self._base(tenant, template)
        text, hashes = write_dockerfile(
            template, base, is_template=bool(template.get("fromTemplate"))
        )
        # The SDK names no build when it uploads, so another of this template may have the files.
        files = {
            k: v for it in self._waiting(tenant.name, build.template) for k, v in it.files.items()
        }
        files |= build.files
        if missing := {*hashes} - files.keys():
            raise BadRequest(f"the files with the hash {missing.pop()} were not uploaded")
        is_forced = template.get("force") or any(
            it.get("force") for it in template.get("steps") or ()
        )
        fields = {"dockerfile": text, "policy": "allow-all", "cache": not is_forced}
        if login := check_object("fromImageRegistry", template.get("fromImageRegistry") or {}):
            if login.get("type") != "registry":
                raise BadRequest("fromImageRegistry may only hold a username and a password")
            registry = _image_name(base).partition("/")[0]
            fields["logins"] = {registry: {key: login.get(key) for key in ("username", "password")}}
        if hashes:
            folder = _as_tar({name: files[name] for name in hashes})
            target = self._target(tenant)
            fields["upload"] = uploads.keep(target, await uploads.collect(target, folder))
        asked = api.BuildImage.from_fields(fields | {"name": build.images[0]})
        job = await perform(self._operations, tenant, asked)
        while True:
            build.log(job.log)
            if job.image:
                break
            job = await perform(
                self._operations, tenant, api.GetImageJob(id=job.id, after=job.next)
            )
        await self._copy(tenant, build.images[0], build.images[1:])

    async def _copy(self, tenant: Tenant, image: str, names: list[str]) -> None:
        for name in names:
            asked = api.BuildImage(name=name, dockerfile=f"FROM {image}", wait=True)
            await perform(self._operations, tenant, asked)

    async def status(self, request: Request, tenant: Tenant, _: str, build_id: str) -> Response:
        build = self._find(tenant, build_id)
        seen = wire.read_whole("logsOffset", wire.read_query(request).get("logsOffset", "0"))
        # A caller counts the lines that it got, so a placeholder stands for each that was dropped.
        dropped = max(0, build.logged - len(build.lines) - seen)
        lines = (
            [{**build.lines[0], "message": "…"}] * min(dropped, _MAX_LOG_LINES) if dropped else []
        )
        lines = lines or [*build.lines][seen - (build.logged - len(build.lines)) :]
        reason = {"reason": {"message": build.reason}} if build.status == "error" else {}
        facts = {"templateID": build.template, "buildID": build.id, "status": build.status}
        return reply(200, facts | reason | {"logs": [], "logEntries": lines})

    async def exists(self, _: Request, tenant: Tenant, name: str) -> Response:
        if not await self._sandboxes.snapshots(tenant, name):
            with contextlib.suppress(NotFound):
                await self._tagged(tenant, name)
                return reply(200, {"templateID": name, "public": False})
            await self._sandboxes.image(tenant, name)
        return reply(200, {"templateID": name, "public": False})

    async def _tagged(self, tenant: Tenant, name: str) -> list[ImageInfo]:
        """Returns a template's images: that of one tag, or of all if the name has none."""
        full = _image_name(name)
        found = [
            image
            for image in await perform(self._operations, tenant, api.ListImages())
            if image.name == full
            or (not _split(name)[1] and _split(image.name)[0] == _split(full)[0])
        ]
        if not found:
            raise NotFound(f"the template {quote(name)} was not found")
        return found

    async def delete(self, _: Request, tenant: Tenant, name: str) -> Response:
        snapshots = await self._sandboxes.snapshots(tenant, name)
        for workspace, __ in snapshots:
            await perform(self._operations, tenant, DeleteWorkspace(name=workspace.name))
        for image in [] if snapshots else await self._tagged(tenant, name):
            await perform(self._operations, tenant, api.RemoveImage(name=image.name))
        return wire.NO_CONTENT

    async def tags(self, _: Request, tenant: Tenant, name: str) -> Response:
        described = [
            {
                "tag": {"latest": "default"}.get(tag := _split(image.name)[1], tag),
                "buildID": _build_id(image),
                "createdAt": wire.as_time(image.created_at),
            }
            for image in await self._tagged(tenant, name)
        ]
        return reply(200, described)

    async def assign_tags(self, request: Request, tenant: Tenant) -> Response:
        body = wire.read_body(request)
        name, tags = _image_name(body.get("target")), check_list("tags", body.get("tags"), 16)
        image = await perform(self._operations, tenant, api.GetImage(name=name))
        await self._copy(tenant, name, [_image_name(name, tag) for tag in tags])
        return reply(201, {"tags": tags, "buildID": _build_id(image)})

    async def remove_tags(self, request: Request, tenant: Tenant) -> Response:
        body = wire.read_body(request)
        for tag in check_list("tags", body.get("tags"), 16):
            name = _image_name(body.get("name"), tag)
            await perform(self._operations, tenant, api.RemoveImage(name=name))
        return wire.NO_CONTENT
