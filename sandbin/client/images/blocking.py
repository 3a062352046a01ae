"""The blocking version of the class for images. Wrapped methods keep their async docstrings."""

from sandbin.client.handles import sync_method
from sandbin.client.images.asynchronous import AsyncImages
from sandbin.client.opening import Opener


class Images(Opener[AsyncImages]):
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

    _kind = AsyncImages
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
