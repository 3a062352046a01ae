"""Looks at what has become of a session's base branch and its pull request."""

from sandbin.agents.delivery.pull_status import look_at_pull
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import Git, open_trusted_clone
from sandbin.agents.jobs.queue import Deferred, PermanentError, RetryableError
from sandbin.agents.jobs.rebase import fetch_base, merge_index
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.state import is_merged, judged_commit
from sandbin.model.wire import Json

_CHECK_OUT = """
git -C repo checkout --quiet --force --detach "$1"
git -C repo clean --quiet --force --force -d
"""


async def compare_with_base(git: Git, state: Json, commit: str | None) -> Json:
    """Tries a merge, in a sandbox whose changes must then be discarded."""
    latest, conflicts = await fetch_base(git, state), []
    if commit and latest != state["baseCommit"]:
        await git.run(_CHECK_OUT, commit)
        conflicts = await merge_index(git, state["baseCommit"], latest)
    return {"of": state["baseCommit"], "latest": latest, "commit": commit, "conflicts": conflicts}


async def refresh(claim: Claim) -> None:
    state, upstream = await claim.state(), None
    try:
        if not is_merged(state := await look_at_pull(claim)):
            async with open_trusted_clone(claim, state, "read") as git:
                upstream = await compare_with_base(git, state, judged_commit(state))
    except RetryableError as error:  # deliveries would wait behind its retries
        is_renamed = (await claim.state())["repository"] != state["repository"]
        raise (
            error if isinstance(error, Deferred) or is_renamed else PermanentError(error)
        ) from None
    await claim.write(lambda journal: claim.conclude(journal, "refreshed", upstream=upstream))


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    claim.conclude(journal, "refresh_failed", message=message)
