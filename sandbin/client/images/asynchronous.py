"""One tenant's images, for async code."""

import asyncio
import builtins
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TypedDict, Unpack

from sandbin._errors import BadRequest, SandbinError
from sandbin._loop_thread import call_back
from sandbin.client.images import context
from sandbin.client.images.logins import find_logins
from sandbin.client.opening import AsyncOpener
from sandbin.client.workspaces import transfer
from sandbin.client.workspaces.arguments import PathLike, known_options, limit_fields
from sandbin.model.images import DOCKER_HUB, ImageInfo, ImageProgress, read_reference
from sandbin.model.limits import LimitValues
from sandbin.model.operations import images as api
from sandbin.model.wire import Json
from sandbin.model.workspaces import Policy

OnProgress = Callable[[ImageProgress], object]


class BuildOptions(TypedDict, total=False):
    """The further keyword arguments of a build."""

    args: Mapping[str, str] | None
    """Values for the Dockerfile's `ARG`s."""
    target: str | None
    """The stage to build. Defaults to the last."""
    policy: Policy | None
    """What each `RUN` may reach. Defaults to the services apk, apt, conda, npm and pypi."""
    limits: LimitValues | None
    """The limits of each `RUN`. They default to a workspace command's, with an hour's time."""
    cache: bool
    """Pass False to run every step again."""
    insecure: bool
    """Whether an image that has to be pulled may come by plain HTTP."""


class AsyncImages(AsyncOpener):
    """Pulls, builds and removes one tenant's images, for async code.

    Calling this class opens the images in this process, with no server. A client's `images` has
    the same methods for a server's.

    Args:
        data_dir: The folder that holds the images. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

    async def _make(self, asked: api.MakesImage, on_progress: OnProgress | None) -> ImageInfo:
        job = await self._channel.ask(asked)
        try:
            while True:
                if on_progress:
                    sizes = {"done_bytes": job.done_bytes, "total_bytes": job.total_bytes}
                    await call_back(on_progress, ImageProgress(step=job.step, log=job.log, **sizes))
                if job.image:
                    return job.image
                job = await self._channel.ask(api.GetImageJob(id=job.id, after=job.next))
        except BaseException as error:
            if not isinstance(error, SandbinError):  # the caller has left, so nobody wants it
                with contextlib.suppress(SandbinError):
                    await self._channel.ask(api.CancelImageJob(id=job.id))
            raise

    async def _upload(self, file: IO[bytes]) -> str:
        return (await self._channel.ask(api.UploadForImage(), file)).upload

    async def pull(
        self,
        name: str,
        *,
        login: tuple[str, str] | None = None,
        insecure: bool = False,
        on_progress: OnProgress | None = None,
    ) -> ImageInfo:
        """Get an image from its registry. Layers that are stored already are not fetched again.

        Args:
            name: Such as "python:3.12", "ghcr.io/owner/name:tag" or "name@sha256:…".
            login: A user name and password. Defaults to the one in Docker's config file here.
            insecure: Whether the registry may speak plain HTTP. One on loopback always may.
            on_progress: Called a few times a second with an `ImageProgress`.

        Raises:
            NotFound: The registry has no such image.
            Refused: The registry wants a login, or a tenant may not reach its address.
            BadRequest: The image is damaged, too large, or for another kind of machine.
            Conflict: The registry kept failing, or the tenant's images have no room.
        """
        registry = read_reference("name", name).registry
        if login:
            logins = {registry: {"username": login[0], "password": login[1]}}
        else:
            logins = await asyncio.to_thread(find_logins, lambda other: other == registry)
        return await self._make(
            api.PullImage(name=name, logins=logins, insecure=insecure), on_progress
        )

    async def import_(
        self, source: PathLike, name: str, *, on_progress: OnProgress | None = None
    ) -> ImageInfo:
        """Make an image of a root file system, an OCI layout or the output of `docker save`.

        Args:
            source: A folder on this machine, or a tar file, which may be compressed with gzip.
            name: The image's name. If the source has several images, this picks one by its tag.
            on_progress: Called a few times a second with an `ImageProgress`.

        Raises:
            BadRequest: `source` cannot be read, or is damaged or too large.
        """
        read_reference("name", name)
        with (
            transfer.local_errors("read", path := os.fspath(source)),
            contextlib.ExitStack() as stack,
        ):
            if os.path.isdir(path):
                file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                await asyncio.to_thread(transfer.pack, path, file)
            else:
                file = stack.enter_context(open(path, "rb"))
            upload = await self._upload(file)
        return await self._make(api.ImportImage(name=name, upload=upload), on_progress)

    async def build(
        self,
        name: str,
        folder: PathLike | None = None,
        *,
        dockerfile: PathLike | None = None,
        base: str | None = None,
        apt: Sequence[str] = (),
        pip: Sequence[str] = (),
        npm: Sequence[str] = (),
        on_progress: OnProgress | None = None,
        **options: Unpack[BuildOptions],
    ) -> ImageInfo:
        """Build an image from a folder with a Dockerfile, or from a base image and packages.

        Args:
            name: The new image's name.
            folder: The folder on this machine that `COPY` reads from.
            dockerfile: The Dockerfile's path. Defaults to `Dockerfile` in `folder`.
            base: In place of a folder, the image to install packages on.
            apt: Debian or Ubuntu packages to install on `base`.
            pip: Python packages to install after those.
            npm: npm packages to install after those, globally.
            on_progress: Called a few times a second with an `ImageProgress`, which has the output.
            **options: `args`, `target`, `policy` and the other keys of `BuildOptions`.

        Raises:
            BadRequest: The Dockerfile has something that is wrong or not supported.
            Conflict: A `RUN` failed.
        """
        fields: Json = known_options(options, BuildOptions) | {
            "limits": limit_fields(options.get("limits"))
        }
        read_reference("name", name)
        if base and not (folder or dockerfile):
            text = context.write_dockerfile(base, apt, pip, npm)
        elif folder and not (base or apt or pip or npm):
            file = Path(dockerfile or Path(folder, "Dockerfile"))
            with transfer.local_errors("read", str(file)), tempfile.TemporaryFile() as archive:
                text = context.read_text(file)
                await asyncio.to_thread(context.pack_context, Path(folder), file, archive)
                fields["upload"] = await self._upload(archive)
        else:
            raise BadRequest("give either a folder with a Dockerfile, or a base image and packages")
        named = f"{DOCKER_HUB} {text} {fields.get('args')}".lower()
        logins = await asyncio.to_thread(find_logins, lambda registry: registry in named)
        asked = api.BuildImage(name=name, dockerfile=text, logins=logins, **fields)
        return await self._make(asked, on_progress)

    async def save(self, workspace: str, name: str, commit: int | None = None) -> ImageInfo:
        """Make an image of all that a workspace has outside `/work`.

        Args:
            workspace: The name of a workspace that is on an image.
            name: The new image's name.
            commit: The commit to take. Defaults to the latest.

        Raises:
            BadRequest: The workspace has no image.
        """
        return await self._make(api.SaveImage(name=name, workspace=workspace, commit=commit), None)

    async def list(self) -> builtins.list[ImageInfo]:
        """List the tenant's images, and those that the operator shares."""
        return await self._channel.ask(api.ListImages())

    async def get(self, name: str) -> ImageInfo:
        """Describe the image called `name`.

        Raises:
            NotFound: There is no such image.
        """
        return await self._channel.ask(api.GetImage(name=name))

    async def update(
        self, name: str, *, shared: bool | None = None, trusted: bool | None = None
    ) -> ImageInfo:
        """Change how an image is offered. Only the operator may.

        Args:
            name: The image.
            shared: Whether every caller may use it.
            trusted: Whether its Python may serve as a template, which runs with sandbin's own
                privileges. It is switched off again when the name gets other content.
        """
        return await self._channel.ask(api.UpdateImage(name=name, shared=shared, trusted=trusted))

    async def remove(self, name: str) -> None:
        """Remove the image called `name`. Workspaces that are on it keep it until they are deleted.

        Raises:
            NotFound: There is no such image.
        """
        await self._channel.ask(api.RemoveImage(name=name))

    async def prune(self) -> int:
        """Erase the cached steps of the tenant's builds, and return how many there were."""
        return await self._channel.ask(api.PruneImages())

    async def export(self, name: str, to: PathLike) -> None:
        """Write an image as an OCI layout, which skopeo and `docker load` read.

        Args:
            name: The image.
            to: A file for a tar of the layout; or a folder, if it exists or ends with a slash.

        Raises:
            NotFound: There is no such image.
            BadRequest: `to` cannot be written.
        """
        with (
            transfer.local_errors("write", path := os.fspath(to)),
            tempfile.TemporaryFile() as archive,
        ):
            sink = transfer.local_errors("write", path)(archive.write)
            await self._channel.ask(api.ExportImage(name=name), sink=sink)
            is_folder = path.endswith("/") or os.path.isdir(path)
            await asyncio.to_thread(transfer.unpack if is_folder else _copy_to, archive, path)


def _copy_to(archive: IO[bytes], path: str) -> None:
    archive.seek(0)
    with open(path, "wb") as file:
        shutil.copyfileobj(archive, file)
