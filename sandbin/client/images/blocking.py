"""The blocking version of the class for images. Wrapped methods keep their async docstrings."""

import os
from collections.abc import Callable
from typing import Self, Unpack

from sandbin._settings import WorkspacesKeywords
from sandbin.client.handles import Handle, sync_method
from sandbin.client.images.asynchronous import AsyncImages


class Images(Handle[AsyncImages]):
    """Pulls, builds and removes one tenant's images.

    Calling this class opens the images in this process, with no server. A client's `images` has
    the same methods for a server's. An `on_progress` function is called on another thread.

    Args:
        data_dir: The folder that holds the images. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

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
        self._inner, self._loop_thread = AsyncImages._over(channel), channel.loop_thread
        self._owner, self._stop = None, channel.stop

    pull = sync_method(AsyncImages.pull)
    import_ = sync_method(AsyncImages.import_)
    build = sync_method(AsyncImages.build)
    save = sync_method(AsyncImages.save)
    list = sync_method(AsyncImages.list)
    get = sync_method(AsyncImages.get)
    update = sync_method(AsyncImages.update)
    remove = sync_method(AsyncImages.remove)
    prune = sync_method(AsyncImages.prune)
    export = sync_method(AsyncImages.export)

    def close(self) -> None:
        """Cancel what is still in progress, and close the stores.

        For a client's or a `Workspaces`' `images`, this does nothing.
        """
        if self._stop:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
