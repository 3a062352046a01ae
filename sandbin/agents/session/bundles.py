"""Copies an uploaded git bundle into a session's trusted clone. Every function blocks."""

from sandbin._errors import BadRequest
from sandbin.agents.session.source import BUNDLE_FILE
from sandbin.agents.session.workspaces import trusted_clone
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.workspaces import DEFAULT_OPTIONS
from sandbin.workspace.versions.contents import Staging
from sandbin.workspace.versions.workspace_row import commit


def take_bundle(stores: Stores, tenant: str, session: str, source: str, quota_bytes: int) -> None:
    """`source` names the workspace that has it. The trusted clone is made if it is missing."""
    path, name = BUNDLE_FILE.encode(), trusted_clone(session)
    entry = stores.registry.find(tenant, source).tree(stores.database).entry(path)
    if not entry or entry.kind != "file":
        raise BadRequest(f"the workspace {source} has no file {BUNDLE_FILE}")
    target = stores.registry.find_or_none(tenant, name)
    target = target or stores.registry.create(tenant, name, DEFAULT_OPTIONS, quota_bytes, None)
    with Staging(stores.contents, tenant) as staging, stores.database.transaction() as sql:
        staging.add_from(tenant, path, entry)
        locked = stores.leases.lock_unleased(sql, target)
        staging.settle(sql)
        commit(sql, locked, {path: entry._replace(mode=0o644, owner=0)}, "write")
