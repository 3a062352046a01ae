"""All of one tenant's workspaces, for async code."""

import builtins
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from sandbin.client.workspaces.arguments import Setup, WorkspaceOptions, named_fields, setup_fields
from sandbin.client.workspaces.channel import Channel
from sandbin.client.workspaces.command import ResourceRef
from sandbin.client.workspaces.values import WorkspaceInfo, read
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.wire import Json


class AsyncWorkspaces:
    """The workspaces in a data folder, with no server. A client's `workspaces` has a server's.

    With `tenant`, it acts as that tenant, and otherwise as the operator.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        from sandbin.client.workspaces.embedded import EmbeddedChannel  # a client does without

        self._root = ResourceRef(
            EmbeddedChannel.open({"data_dir": data_dir, **settings}, config, tenant), {}
        )

    @classmethod
    def _over(cls, channel: Channel) -> Self:
        workspaces = cls.__new__(cls)
        workspaces._root = ResourceRef(channel, {})
        return workspaces

    async def create(
        self, name: str, *, setup: Setup = None, **traits: Unpack[WorkspaceOptions]
    ) -> AsyncWorkspace:
        """It starts from `setup`, or else from the operator's. With False, it starts empty."""
        fields = named_fields(traits, WorkspaceOptions.__optional_keys__)
        await self._root.ask("create", name=name, setup=setup_fields(setup), **fields)
        return AsyncWorkspace(self._root, name)

    async def get(self, name: str) -> AsyncWorkspace:
        await self._root.ask("get", name=name)
        return AsyncWorkspace(self._root, name)

    async def list(self) -> builtins.list[WorkspaceInfo]:
        return [read(WorkspaceInfo, info) for info in (await self._root.ask("list"))["workspaces"]]

    async def delete(self, name: str) -> None:
        await self._root.ask("delete", name=name)

    async def bootstrap(self, setup: Mapping[str, Any] | None = None) -> bool:
        """Makes a setup ahead of its first use. Returns False if it was there already."""
        return bool((await self._root.ask("bootstrap", setup=setup_fields(setup)))["created"])

    async def delete_setup(self, setup: Mapping[str, Any] | None = None) -> bool:
        """Its next use runs it again. Returns False if there was none."""
        return bool((await self._root.ask("delete_setup", setup=setup_fields(setup)))["deleted"])

    async def issue_token(
        self, tenant: str, credentials: Sequence[str] | Mapping[str, Any] | None = None
    ) -> str:
        """For the operator. `credentials`, if given, replace those that the tenant was granted."""
        issued = await self._root.ask("issue_token", name=tenant, credentials=credentials)
        return str(issued["token"])

    async def tenants(self) -> dict[str, Json]:
        """For the operator: each, with the credentials that it was granted."""
        listed = (await self._root.ask("tenants"))["tenants"]
        return {tenant["name"]: tenant["credentials"] for tenant in listed}

    async def revoke(self, tenant: str) -> None:
        """For the operator: ends its tokens, grants and commands. Its workspaces stay."""
        await self._root.ask("revoke", name=tenant)

    async def close(self) -> None:
        """With no server, this ends and commits what still runs."""
        await self._root.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
