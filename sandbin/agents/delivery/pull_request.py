"""The jobs that push a change set, open its pull request and merge it.

Each step first checks the current state on GitHub, so a retry does not repeat finished steps.
"""

from sandbin.agents.delivery.github import GitHub, GitHubError
from sandbin.agents.delivery.pull_status import look_at_pull
from sandbin.agents.delivery.refresh import compare_with_base
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import Git, github_of, open_trusted_clone
from sandbin.agents.jobs.queue import PermanentError, RetryableError
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.state import is_merged, merge_blockers, newer_work
from sandbin.model.wire import Json

_LOOK = """
git -C repo ls-remote "$REMOTE" "$1" >/tmp/refs
while read -r commit name; do [ "$name" != "$1" ] || echo "$commit"; done </tmp/refs
"""
_STILL_ON_THE_BASE = """
git -C repo fetch --quiet --no-tags "$REMOTE" "refs/heads/$1"
if git -C repo merge-base --is-ancestor "$2" FETCH_HEAD; then echo yes; fi
"""
_PUSH = 'git -C repo push --quiet "--force-with-lease=$1:$2" "$REMOTE" "$3:$1"'


async def _check_base(git: Git, state: Json) -> None:
    """Raise PermanentError if the base branch no longer contains the session's base commit.

    Otherwise the commits dropped from the base would come back, although no change set shows them.
    """
    if not await git.run(_STILL_ON_THE_BASE, state["base"], state["baseCommit"]):
        raise PermanentError(
            f"{state['base']} was rewritten, and no longer has {state['baseCommit'][:12]}; "
            "rebase the session"
        )


async def _push(claim: Claim, state: Json, request: Json) -> Json:
    """Returns how the commit stands with the base branch."""
    ref, commit = f"refs/heads/{state['branch']}", request["commit"]
    async with open_trusted_clone(claim, state, "push") as git:
        if (there := "".join(await git.run(_LOOK, ref))) != commit:
            if there and there not in state["sent"] and not request["force"]:
                way_out = (
                    "deliver with force to replace it"
                    if state["pushed"]
                    else "start a session on another"
                )
                raise PermanentError(
                    f"the branch {state['branch']} is at {there[:12]}, which this session did not "
                    f"push; {way_out}"
                )
            await _check_base(git, state)
            await _back_to_draft(claim, state)
            await claim.check_held()
            await git.run(_PUSH, ref, there, commit)
        if commit != there or commit != state["pushed"]:
            await claim.write(lambda journal: journal.add("branch_pushed", commit=commit))
        return await compare_with_base(git, state, commit)


async def _back_to_draft(claim: Claim, state: Json) -> None:
    """Turn the pull request back into a draft before a new commit is pushed.

    A failed merge may have left it marked ready for review, and the new commit is not ready.
    """
    if state["merge"]:
        pull = await (github := github_of(claim, state)).pull(state["pullRequest"]["number"])
        if pull["state"] == "open" and not pull["draft"]:
            await github.set_draft(pull, True)


async def _pull_request(github: GitHub, state: Json, request: Json) -> Json:
    """Return the branch's open pull request, opening a draft if there is none.

    A pull request that this same delivery opened is returned even if someone has since closed it.
    """
    mark = f"<!-- sandbin {state['id']} {request['cursor']} -->"
    async for pull in github.pulls_from(state["branch"]):
        is_open = (pull["state"], pull["base"]["ref"]) == ("open", state["base"])
        if is_open or mark in (pull["body"] or ""):
            return pull
    body = f"{request['body']}\n\n{mark}".lstrip("\n")
    try:
        return dict(await github.open_draft(state["branch"], state["base"], request["title"], body))
    except GitHubError as refusal:
        if "already exists" in refusal.text:  # the list did not include it yet
            raise RetryableError(str(refusal)) from None
        raise


async def deliver(claim: Claim) -> None:
    state, request = await look_at_pull(claim), await claim.cause()
    if is_merged(state):
        raise PermanentError("its pull request was merged; rebase the session, and deliver again")
    upstream = await _push(claim, state, request)
    pull = await _pull_request(github_of(claim, state), state, request)
    shown = {"number": int(pull["number"]), "url": str(pull["html_url"])}
    facts = {"pullRequest": shown, "upstream": upstream}
    await claim.write(lambda journal: claim.conclude(journal, "delivered", **facts))


async def _close_gate(claim: Claim) -> PermanentError:
    message = "the branch has had a later push, so the approval no longer holds"
    await claim.write(
        lambda journal: journal.add("gate_closed", message=f"{message.capitalize()}.")
    )
    return PermanentError(message)


async def _check_gate(claim: Claim, commit: str) -> None:
    if reasons := merge_blockers(state := await claim.state()):
        raise PermanentError(f"the gate was shut meanwhile: {'; '.join(reasons)}")
    if state["approval"]["commit"] != commit:
        raise PermanentError("another commit was approved meanwhile")
    if state["merge"].get("requireLatest") and (newer := newer_work(state)):
        raise PermanentError(newer)


async def _merge(claim: Claim, state: Json, request: Json) -> str:
    github, commit = github_of(claim, state), request["commit"]
    pull = await github.pull(state["pullRequest"]["number"])
    if pull["base"]["ref"] != state["base"]:
        raise PermanentError(f"the pull request is no longer against {state['base']}")
    if pull["merged"] and pull["head"]["sha"] != commit:
        raise await _close_gate(claim)
    if pull["merged"]:
        return str(pull["merge_commit_sha"])
    if pull["state"] != "open":
        await claim.write(lambda journal: journal.add("pull_request_closed"))
        raise PermanentError("the pull request was closed; deliver again to open another")
    async with open_trusted_clone(claim, state, "read") as git:
        if await git.run(_LOOK, f"refs/heads/{state['branch']}") != [commit]:
            raise await _close_gate(claim)
        await _check_base(git, state)
    if pull["head"]["sha"] != commit:
        raise RetryableError("the pull request does not show the last push yet")
    if pull["mergeable"] is None:
        raise RetryableError("GitHub is still working out whether it can be merged")
    if not pull["mergeable"]:
        raise PermanentError(f"it conflicts with {state['base']}; rebase the session")
    if pull["draft"]:
        await _check_gate(claim, commit)
        await github.set_draft(pull, False)
    await _check_gate(claim, commit)
    try:
        return await github.merge(pull["number"], commit, request["method"])
    except GitHubError as refusal:
        if refusal.status == 409:
            raise await _close_gate(claim) from None
        if "try the merge again" in refusal.text:  # the base moved in that instant
            raise RetryableError(str(refusal)) from None
        if "not mergeable" in refusal.text:
            way_out = f"if it conflicts with {state['base']}, rebase the session"
            raise PermanentError(f"{refusal}; {way_out}") from None
        raise


async def merge(claim: Claim) -> None:
    made = await _merge(claim, await claim.state(), await claim.cause())
    await claim.write(lambda journal: claim.conclude(journal, "merged", mergeCommit=made))


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    step = "merge" if claim.job.kind == "merge" else "delivery"
    claim.conclude(journal, f"{step}_failed", message=message)
