"""The part of `Images` and `Problems` that opens the stores in this process, and closes them."""

import os
from collections.abc import Callable
from typing import Generic, Self, TypeVar, Unpack

from sandbin._settings import WorkspacesKeywords
from sandbin.client.handles import Handle
from sandbin.client.workspaces.channel import Channel


class AsyncOpener:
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
        opened = cls.__new__(cls)
        opened._channel = channel
        return opened

    async def close(self) -> None:
        """Cancel what is still in progress, and close the stores.

        If this object came from a client, it does nothing.
        """
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


Inner = TypeVar("Inner", bound=AsyncOpener)


class Opener(Handle[Inner], Generic[Inner]):
    _kind: type[Inner]
    _stop: Callable[[], None] | None = None

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Unpack[WorkspacesKeywords],
    ) -> None:
        from sandbin.client.workspaces.embedded import EmbeddedChannel  # clients never load it

        channel = EmbeddedChannel.open({"data_dir": data_dir, **settings}, config, tenant)
        self._inner, self._loop_thread = self._kind._over(channel), channel.loop_thread
        self._owner, self._stop = None, channel.stop

    def close(self) -> None:
        """Cancel what is still in progress, and close the stores.

        If this object came from a client or from `Workspaces`, it does nothing.
        """
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
