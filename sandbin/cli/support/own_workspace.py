"""For commands that keep to one workspace: makes it if need be, and keeps a session open on it."""

import argparse
import asyncio
import contextlib

from sandbin._errors import BadRequest, NotFound, SandbinError
from sandbin.cli.support.actions import add_policy, read_words_or_json
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.session import AsyncSession
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.images import read_image_name

SESSION_S = 60  # how long a server keeps the session after this process has died
_RENEW_S = 10


def add_workspace_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image", metavar="NAME", help="a stored image, for a new workspace")
    add_policy(parser.add_argument)


async def open_workspace(
    workspaces: AsyncWorkspaces, name: str, arguments: argparse.Namespace
) -> AsyncWorkspace:
    policy = read_words_or_json("--policy", arguments.policy)
    try:
        workspace = await workspaces.get(name)
    except NotFound:
        return await workspaces.create(name, image=arguments.image, policy=policy, keep_home=True)
    image = (await workspace.info()).image
    if arguments.image and read_image_name("--image", arguments.image) != image:
        software = image or "the host's software"
        raise BadRequest(f"{name} is on {software}; for another image, name a new workspace")
    if policy:
        await workspace.update(policy=policy)
    return workspace


async def keep_open(session: AsyncSession, timeout_s: float = SESSION_S) -> None:
    while True:
        await asyncio.sleep(min(_RENEW_S, timeout_s / 3))
        with contextlib.suppress(SandbinError):
            await session.extend(timeout_s)
