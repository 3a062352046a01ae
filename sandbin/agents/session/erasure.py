"""Deletes a session and its descendants.

The database rows are deleted last, so an interrupted delete can be run again.
"""

from sandbin._errors import NotFound
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.turns import finish_turn
from sandbin.agents.session.workspaces import agent_workspace, trusted_clone
from sandbin.workspace.execution.checkouts import forget_checkouts
from sandbin.workspace.registry.stores import Stores

_WHY = "The session was deleted."


def stop_family(journal: LockedJournal) -> list[str]:
    """Stop the turns and jobs of a session and its descendants. Returns the sessions' IDs."""
    family = [journal.id]
    for child in journal.state["children"]:
        try:
            family += stop_family(LockedJournal(journal.sql, journal.tenant, child["id"]))
        except NotFound:
            continue
    journal = LockedJournal(
        journal.sql, journal.tenant, journal.id
    )  # reload: its children wrote to it
    for turn in journal.state["turns"]:
        if turn["status"] in ("queued", "running"):
            finish_turn(journal, turn["id"], "cancelled", _WHY)
    journal.add("session_failed", message=_WHY)
    journal.sql.rows("DELETE FROM jobs WHERE session = ?", journal.id)
    return family


def erase(stores: Stores, tenant: str, family: list[str]) -> None:
    """Delete the workspaces and database rows of the sessions in `family`. Blocks."""
    for name in (
        place(session) for session in reversed(family) for place in (agent_workspace, trusted_clone)
    ):
        try:
            stores.registry.delete(workspace := stores.registry.find(tenant, name))
        except NotFound:
            continue
        forget_checkouts(stores, workspace.id)
    with stores.database.transaction() as sql:
        LockedJournal(sql, tenant, family[0])  # only to take the lock
        ids = [(session,) for session in family]
        sql.many("DELETE FROM agent_sessions WHERE id = ?", ids)
        for table in ("journal", "agent_requests", "jobs"):
            sql.many(f"DELETE FROM {table} WHERE session = ?", ids)
    stores.images.sweep()
    stores.database.scrub()
