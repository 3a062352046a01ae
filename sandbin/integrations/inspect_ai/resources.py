"""Owns the connection, images, workspaces and sessions of an eval, and removes them at its end."""

import asyncio
import contextlib
import logging
import os
import secrets
from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import anyio

from sandbin import (
    AsyncClient,
    AsyncSession,
    AsyncWorkspace,
    AsyncWorkspaces,
    Conflict,
    ImageProgress,
    NotFound,
    SandbinError,
)
from sandbin.client.workspaces.command import undone_if_cancelled
from sandbin.integrations.inspect_ai.config import Service

T = TypeVar("T")
_log = logging.getLogger("sandbin")

_PREFIX = "sandbin-inspect-"  # of the workspaces and images that are made here
# A session is renewed while its sample runs, so that a server ends it if the eval is killed.
_SESSION_S = 3600
_RENEW_S = 60
_BUILD_LOG_CHARACTERS = 4000


async def cancel_once(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`. If the caller is cancelled, cancel it and wait for it to clean up.

    Inspect cancels through anyio, which also cancels every later await. That would interrupt the
    very request that stops a command or a build.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)
        raise


def _data_dir() -> Path | None:
    """sandbin's usual `./data` would often be a task's data set, or inside its build context."""
    if os.environ.get("SANDBIN_DATA_DIR") or os.environ.get("SANDBIN_CONFIG"):
        return None
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "sandbin-inspect")


async def _keep_alive(session: AsyncSession) -> None:
    while True:
        await asyncio.sleep(_RENEW_S)
        with contextlib.suppress(SandbinError):  # the next try may work, or a command reports it
            await session.extend(_SESSION_S)


class _OpenSession(NamedTuple):
    session: AsyncSession
    renewal: asyncio.Task[None]


class Resources:
    """What one eval has made: on the server in SANDBIN_SERVER, or else in this process."""

    def __init__(self) -> None:
        self._client = AsyncClient() if os.environ.get("SANDBIN_SERVER") else None
        self._workspaces = self._client.workspaces if self._client else AsyncWorkspaces(_data_dir())
        self._built: list[str] = []
        self._sessions: dict[str, _OpenSession | None] = {}  # by workspace; None while it opens

    async def prepare(self, service: Service) -> Service:
        """Build or pull the service's image. Returns it with its image and working folder set."""
        images = self._workspaces.images
        if build := service.build:
            log = ""

            def keep_log(progress: ImageProgress) -> None:
                nonlocal log
                log = (log + progress.log)[-_BUILD_LOG_CHARACTERS:]

            # A name of its own, so that another eval's build cannot replace it between samples.
            self._built.append(name := _PREFIX + secrets.token_hex(8))
            try:
                image = await images.build(
                    name,
                    build.folder,
                    dockerfile=build.dockerfile,
                    cache=build.cache,
                    on_progress=keep_log,
                )
            except Conflict as error:
                raise Conflict(f"{build.dockerfile}: {error}\n{log}", error.reason) from None
        elif service.image:
            try:
                image = await images.get(service.image)
            except NotFound:
                image = await images.pull(service.image)
        else:
            return replace(service, working_dir="/work")
        working_dir = service.working_dir or image.working_dir or "/"
        return replace(service, image=image.name, working_dir=working_dir)

    async def open(self, service: Service, task_name: str) -> tuple[str, AsyncSession]:
        """Start a sandbox for a prepared service. Returns its workspace's name, and its session."""
        self._sessions[name := _PREFIX + secrets.token_hex(8)] = None
        try:
            creating = self._workspaces.create(
                name,
                image=service.image,
                setup=False,
                policy="allow-all" if service.has_network else "deny-all",
                metadata={"task": task_name},
            )
            # A cancelled `create` goes on, and could finish after the `remove` below.
            async with undone_if_cancelled(creating, AsyncWorkspace.delete) as workspace:
                session = await workspace.open_session(
                    _SESSION_S, limits=service.limits, on_expiry="discard"
                )
            self._sessions[name] = _OpenSession(session, asyncio.create_task(_keep_alive(session)))
            if service.image and service.working_dir:  # Docker makes a missing one too
                await session.mkdir(service.working_dir, user="0")
        except BaseException:
            await self.remove(name)
            raise
        return name, session

    async def remove(self, name: str) -> None:
        """End a sandbox and delete its workspace. After a failure, `aclose` tries again."""
        try:
            if opened := self._sessions.get(name):
                opened.renewal.cancel()
                with contextlib.suppress(NotFound):
                    await opened.session.discard()
            with contextlib.suppress(NotFound):
                await self._workspaces.delete(name)
            self._sessions.pop(name, None)
        except SandbinError as error:
            _log.warning("the workspace %s was not removed: %s", name, error)

    async def keep_workspaces(self) -> list[str]:
        """Commit and end the open sessions. Returns their workspaces, which `aclose` leaves."""
        kept = []
        for name, opened in list(self._sessions.items()):
            if opened:
                try:
                    await opened.session.commit()
                except SandbinError as error:
                    _log.warning("the workspace %s could not be kept: %s", name, error)
                    continue
                opened.renewal.cancel()
                del self._sessions[name]
                kept.append(name)
        return kept

    async def remove_leftovers(self, only: str | None) -> None:
        """Delete what earlier evals left, or only one workspace. What is in use is left alone.

        Raises:
            NotFound: No eval left a workspace called `only`.
        """
        names = [it.name for it in await self._workspaces.list() if it.name.startswith(_PREFIX)]
        if only and only not in names:
            raise NotFound(f"no eval left a workspace called {only!r}")
        is_in_use = False
        for name in [only] if only else names:
            try:
                await self._workspaces.delete(name)
            except NotFound:
                pass  # its own eval has just removed it
            except Conflict as error:
                is_in_use = True
                print(f"Left {name}: {error}")
        if not only and not is_in_use:  # a running eval needs its images for its next samples
            stored = await self._workspaces.images.list()
            self._built += [image.name for image in stored if image.name.startswith(_PREFIX)]

    async def aclose(self) -> None:
        """Remove all that is left, and disconnect. The cached steps of builds stay."""
        try:
            await asyncio.gather(*map(self.remove, list(self._sessions)))
            for name in self._built:
                with contextlib.suppress(NotFound):  # its build failed
                    await self._workspaces.images.remove(name)
        finally:
            await (self._client or self._workspaces).close()
