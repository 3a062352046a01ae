"""All of one tenant's workspaces, for async code."""

import builtins
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from sandbin._settings import WorkspacesKeywords
from sandbin.client.images.asynchronous import AsyncImages
from sandbin.client.problems.asynchronous import AsyncProblems
from sandbin.client.workspaces.arguments import (
    Setup,
    WorkspaceOptions,
    setup_fields,
    workspace_fields,
)
from sandbin.client.workspaces.channel import Channel
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.operations import workspaces as api
from sandbin.model.wire import Json
from sandbin.model.workspaces import WorkspaceInfo


class AsyncWorkspaces:
    """Creates, finds and deletes one tenant's workspaces, for async code.

    Calling this class opens the workspaces in this process, with no server. A client's `workspaces`
    has the same methods for a server's.

    Args:
        data_dir: The folder that holds the workspaces. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Unpack[WorkspacesKeywords],
    ) -> None:
        from sandbin.client.workspaces.embedded import EmbeddedChannel  # clients never load it

        self._channel: Channel = EmbeddedChannel.open(
            {"data_dir": data_dir, **settings}, config, tenant
        )

    @classmethod
    def _over(cls, channel: Channel) -> Self:
        workspaces = cls.__new__(cls)
        workspaces._channel = channel
        return workspaces

    @property
    def images(self) -> AsyncImages:
        """The same tenant's images, in the same store. Closing either closes both."""
        return AsyncImages._over(self._channel)

    @property
    def problems(self) -> AsyncProblems:
        """The same tenant's problems, in the same store. Closing either closes both."""
        return AsyncProblems._over(self._channel)

    async def create(
        self,
        name: str | None = None,
        *,
        image: str | None = None,
        setup: Setup = None,
        **options: Unpack[WorkspaceOptions],
    ) -> AsyncWorkspace:
        """Create a workspace and return it.

        Args:
            name: Up to 100 letters, digits, `.`, `-` and `_`. Defaults to a random name.
            image: A stored image for its root, in place of the host's software.
            setup: A command whose result the workspace starts from, as in `bootstrap`. Defaults to
                the `workspace_setup` setting. With False, the workspace starts empty.
            **options: `policy`, `env`, `quota_bytes` and the other keys of `WorkspaceOptions`.

        Raises:
            NotFound: There is no such image.
            Conflict: The name is taken, the tenant has too many workspaces, or the setup failed.
        """
        fields: Json = workspace_fields(options) | {"image": image}
        asked = api.CreateWorkspace(name=name, setup=setup_fields(setup), **fields)
        return AsyncWorkspace(self._channel, (await self._channel.ask(asked)).name)

    async def get(self, name: str) -> AsyncWorkspace:
        """Return the existing workspace called `name`.

        Raises:
            NotFound: There is no such workspace.
        """
        await self._channel.ask(api.GetWorkspace(name=name))
        return AsyncWorkspace(self._channel, name)

    async def list(self) -> builtins.list[WorkspaceInfo]:
        """List the tenant's workspaces."""
        return await self._channel.ask(api.ListWorkspaces())

    async def delete(self, name: str) -> None:
        """Erase the workspace called `name`, with its history. Forks keep their files.

        Raises:
            NotFound: There is no such workspace.
            Conflict: A command or session holds the workspace.
        """
        await self._channel.ask(api.DeleteWorkspace(name=name))

    async def bootstrap(self, setup: Mapping[str, Any] | None = None) -> bool:
        """Run a setup command now, so that the first `create` that uses it need not wait.

        Args:
            setup: Its `command`, `args`, `env`, `policy` and `limits`. Defaults to the
                `workspace_setup` setting.

        Returns:
            True if it ran, and False if its result was already stored.

        Raises:
            Conflict: The setup failed.
        """
        return (await self._channel.ask(api.MakeSetup(setup=setup_fields(setup)))).created

    async def delete_setup(self, setup: Mapping[str, Any] | None = None) -> bool:
        """Erase a setup's stored result, so that its next use runs it again.

        Args:
            setup: Its `command`, `args`, `env`, `policy` and `limits`. Defaults to the
                `workspace_setup` setting.

        Returns:
            False if no result was stored.
        """
        return (await self._channel.ask(api.DeleteSetup(setup=setup_fields(setup)))).deleted

    async def issue_token(
        self, tenant: str, credentials: Sequence[str] | Mapping[str, Any] | None = None
    ) -> str:
        """Issue a new token for a tenant, and return it. Only the operator may.

        Args:
            tenant: The tenant's name.
            credentials: The credentials that the tenant may use: their names, or a mapping from
                each name to the `methods` and `paths` allowed. If given, they replace earlier
                grants.
        """
        return (await self._channel.ask(api.IssueToken(name=tenant, credentials=credentials))).token

    async def tenants(self) -> dict[str, Json]:
        """Map each tenant's name to the credentials that it was granted. Only the operator may."""
        return {each.name: each.credentials for each in await self._channel.ask(api.ListTenants())}

    async def revoke(self, tenant: str) -> None:
        """End a tenant's tokens, grants and commands, but keep its workspaces.

        Only the operator may.

        Args:
            tenant: The tenant's name.
        """
        await self._channel.ask(api.RevokeTenant(name=tenant))

    async def close(self) -> None:
        """Stop and commit what is still running, and close the stores.

        For a client's `workspaces`, this does nothing.
        """
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
