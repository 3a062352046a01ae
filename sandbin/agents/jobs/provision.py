"""Creates a session's trusted clone and agent workspace.

The files come from cloning the repository or, for a child session, from its parent's change set.
"""

from collections.abc import Callable

from sandbin.agents.credentials.egress_policy import AgentEgressPolicy
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import open_trusted_clone
from sandbin.agents.jobs.queue import Deferred, PermanentError
from sandbin.agents.service import wait_briefly
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.turns import finish_turn
from sandbin.agents.session.workspaces import agent_workspace, trusted_clone
from sandbin.model.wire import Json
from sandbin.workspace.registry.tenants import OPERATOR
from sandbin.workspace.registry.workspaces import DEFAULT_OPTIONS
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_IN_THE_CLONE = "sh", "-c", 'cd repo && exec "$@"', "sh"
# `!diff` stops a .gitattributes file from marking text as binary, which would hide it from review.
_CLONE = """
base=$1 commit=$2 branch=$3
fail() { echo "$1" >&2; exit 1; }
rm -rf repo
git clone --quiet --template= --no-checkout ${base:+"--branch=$base"} -- "$REMOTE" repo
cd repo
ref=$(git symbolic-ref --quiet HEAD) || fail "the base $base is a tag, and no branch"
base=${ref#refs/heads/}
git rev-parse --quiet --verify HEAD >/dev/null || fail "the repository has no commit yet"
git merge-base --is-ancestor "${commit:-HEAD}" HEAD 2>/dev/null ||
    fail "the branch $base has no commit $commit"
commit=$(git rev-parse --verify "${commit:-HEAD}^{commit}")
mkdir -p .git/info
echo '* !diff' >.git/info/attributes
git config gc.auto 0
git checkout --quiet --force -B "$branch" "$commit" --
printf '%s\\n' "$base" "$commit"
"""
# Delete the work tree first, so that no file outside the commit remains or affects the checkout.
_SWITCH = """
rm -f patch files
cd repo
find . -mindepth 1 -maxdepth 1 ! -name .git -exec rm -rf {} +
rm -f .git/index
git checkout --quiet --force -B "$2" "$1" --
"""


async def _create(
    claim: Claim,
    name: str,
    source: WorkspaceRow | None,
    at: int | None,
    options: Json,
    also: Callable[[LockedJournal], object],
) -> None:
    await claim.threads(
        claim.stores.registry.create,
        claim.job.tenant,
        name,
        DEFAULT_OPTIONS | options,
        claim.agents.settings.workspace_bytes,
        None,
        source=source,
        commit=at,
        also=lambda sql: also(jobs.fenced(sql, claim.job)),
    )


async def _fill(claim: Claim, state: Json) -> tuple[str, str]:
    """Check out the session's branch in the trusted clone. Returns the base branch and commit."""
    base, commit, branch = state["base"], state["baseCommit"], state["branch"]
    async with open_trusted_clone(claim, state, "none" if state["parent"] else "read") as git:
        if state["parent"]:
            await git.run(_SWITCH, commit, branch)
        else:
            base, commit = await git.run(_CLONE, base or "", commit or "", branch)
        if base == branch:
            raise PermanentError(
                f"branch is {base}, which is the base; it needs a branch of its own"
            )
        await git.session.commit(keep_open=False)
    return base, commit


async def _set_up(claim: Claim, state: Json, conclude: Callable[[LockedJournal], object]) -> None:
    """Run the session's setup in the agent's clone. It gets none of the session's connections."""
    reader, workspace = (
        claim.agents.workspaces.reader,
        await claim.find(agent_workspace(state["id"])),
    )
    request = reader.setup(OPERATOR, state["setup"]).command  # its limits were checked at the start
    written = state["setup"].get("policy") or state["policy"]
    egress_policy = AgentEgressPolicy(written, reader.services, [], state)
    limits = state["limits"] | (state["setup"].get("limits") or {})
    timeout_ms = limits.pop("wallClockMs", None) or state["timeoutMs"]
    async with claim.sandbox(workspace, egress_policy, limits, timeout_ms, "discard") as session:
        argv = [*_IN_THE_CLONE, *request.argv]
        command = await claim.start(session, workspace, argv, request.env, timeout_ms)
        while not (result := command.result):
            await wait_briefly(command.finished)
            await claim.check_held()
        if claim.stopping:
            raise Deferred("sandbin was stopping")
        if result.verdict != "ok":
            tail = " ".join((result.stderr or result.stdout).split())[-500:]
            raise PermanentError(f"the setup failed. {result.message} {tail}".rstrip())
        session.guard = lambda sql, _: conclude(jobs.fenced(sql, claim.job))
        await session.commit(keep_open=False)


async def provision(claim: Claim) -> None:
    state, name = await claim.state(), trusted_clone(claim.job.session)
    if not await claim.threads(claim.stores.registry.find_or_none, claim.job.tenant, name):
        source = await claim.find(trusted_clone(state["parent"])) if state["parent"] else None
        await _create(claim, name, source, source and state["origin"]["kept"], {}, lambda _: None)
    base, commit = await _fill(claim, state)
    filled = await claim.find(name)
    facts = {"base": base, "baseCommit": commit, "provisioned": filled.head}

    def conclude(journal: LockedJournal) -> None:
        claim.conclude(journal, "session_provisioned", **facts)

    registry, own = claim.stores.registry, agent_workspace(state["id"])
    if earlier := await claim.threads(registry.find_or_none, claim.job.tenant, own):
        await claim.threads(registry.delete, earlier)  # its setup was cut short
    setup, options = (
        state.get("setup"),
        {key: state[key] for key in ("image", "env") if state.get(key)},
    )
    options |= {"keepHome": True} if setup else {}  # so that what it installs there lasts
    await _create(claim, own, filled, None, options, (lambda _: None) if setup else conclude)
    if setup:
        await _set_up(claim, state, conclude)


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    claim.conclude(journal, "session_failed", message=message)
    for turn in journal.state["turns"]:
        if turn["status"] == "queued":
            finish_turn(journal, turn["id"], "failed", message)
