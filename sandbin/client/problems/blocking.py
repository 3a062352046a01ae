"""The blocking version of the class for problems. Wrapped methods keep their async docstrings."""

from sandbin.client.handles import sync_method
from sandbin.client.opening import Opener
from sandbin.client.problems.asynchronous import AsyncProblems


class Problems(Opener[AsyncProblems]):
    """Stores, checks and removes one tenant's problems.

    Calling this class opens the problems in this process, with no server. A client's `problems` has
    the same methods for a server's. An `on_check` function is called on another thread.

    Args:
        data_dir: The folder that holds the problems. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

    _kind = AsyncProblems
    add = sync_method(AsyncProblems.add)
    list = sync_method(AsyncProblems.list)
    get = sync_method(AsyncProblems.get)
    update = sync_method(AsyncProblems.update)
    remove = sync_method(AsyncProblems.remove)
    verify = sync_method(AsyncProblems.verify)
