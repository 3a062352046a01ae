"""Opens the database and the blob store, and builds the objects that use them."""

import contextlib
import tempfile
from pathlib import Path

from sandbin._settings import WorkspaceSettings
from sandbin.store.backends import is_in_memory, open_blobs, open_database
from sandbin.store.blobs import make_durable_folder
from sandbin.workspace.registry.images import Images
from sandbin.workspace.registry.problems import Problems
from sandbin.workspace.registry.records import Records
from sandbin.workspace.registry.tenants import Tenants
from sandbin.workspace.registry.workspaces import Registry
from sandbin.workspace.versions.contents import Contents
from sandbin.workspace.versions.files import WorkspaceFiles
from sandbin.workspace.versions.holders import Holder
from sandbin.workspace.versions.leases import Leases


class Stores:
    def __init__(
        self, settings: WorkspaceSettings, pool: object = None, s3_client: object = None
    ) -> None:
        """Open the stores. `pool` and `s3_client` are a host application's own."""
        with contextlib.ExitStack() as stack:
            self.folder = settings.data_dir  # for data that is local to this machine
            if is_in_memory(settings):
                self.folder = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="sandbin"))
                )
            make_durable_folder(self.folder)
            self.database = database = open_database(settings, pool)
            stack.callback(database.close)
            self.holder = Holder(database, self.folder, settings.lease_ms)
            stack.callback(self.holder.close)
            blobs = open_blobs(settings, s3_client)
            self.contents = Contents(database, blobs, self.holder, settings.inline_threshold_bytes)
            self.contents.sweep()
            self.leases = Leases(database, self.holder)
            self.registry = Registry(database, self.contents, self.leases)
            self.images = Images(database, self.contents, self.registry, self.folder)
            self.problems = Problems(database, self.contents, self.registry, self.folder)
            self.files = WorkspaceFiles(database, self.contents, self.leases)
            self.records = Records(database, self.holder)
            self.tenants = Tenants(database)
            self.close = stack.pop_all().close
