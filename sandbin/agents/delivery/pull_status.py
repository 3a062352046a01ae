"""Records what people have done to a session's pull request on GitHub."""

from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import github_of
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.state import is_merged
from sandbin.model.wire import Json


def _note_pull(journal: LockedJournal, pull: Json) -> None:
    state = journal.state
    if is_merged(state) or (state["pullRequest"] or {}).get("number") != pull["number"]:
        return
    if pull["merged"]:
        # If others pushed on top of it, the session's own commit is still what it gave.
        own = pull["head"]["sha"] if pull["head"]["sha"] in state["sent"] else state["pushed"]
        journal.add("merged_elsewhere", commit=own, mergeCommit=str(pull["merge_commit_sha"]))
    elif (is_closed := pull["state"] != "open") != bool(state.get("isPullClosed")):
        journal.add("pull_request_closed" if is_closed else "pull_request_reopened")


async def look_at_pull(claim: Claim) -> Json:
    """Returns the session's state, after noting whether its pull request was merged or closed."""
    state = await claim.state()
    if not state["pullRequest"] or is_merged(state):
        return state
    pull = await github_of(claim, state).pull(state["pullRequest"]["number"])
    await claim.write(lambda journal: _note_pull(journal, pull))
    return await claim.state()
