"""Runs sandbin's own git commands in a sandbox on the trusted clone."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Literal

from sandbin.agents.credentials.egress_policy import GITHUB, AgentEgressPolicy
from sandbin.agents.delivery.github import API_HOST, GitHub
from sandbin.agents.jobs.claim import Claim, SandboxTooSmall
from sandbin.agents.jobs.queue import Deferred, PermanentError, RetryableError
from sandbin.agents.service import wait_briefly
from sandbin.agents.session.requests import GITHUB_REPOSITORY
from sandbin.agents.session.source import GITHUB_HOST, is_on_github, url_of
from sandbin.agents.session.workspaces import trusted_clone
from sandbin.model.events import CommandResult
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import DENY_ALL, Credential
from sandbin.workspace.egress.services import CredentialBinding, Domain
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.workspace.execution.session import LiveSession

_TIMEOUT_MS = 900_000
_ROOM = ("memoryBytes", "tmpfsBytes", "fileSizeBytes")  # the session limits that also apply to git
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
_RETRYABLE = re.compile(
    r"(error:|response|code|HTTP) (5\d\d|429)\b|early EOF|unexpected disconnect|Empty reply"
    r"|Connection reset|Recv failure|timed out|TLS connection was non-properly|stale info"
)
_REFUSED = re.compile(r"could not read Username|Authentication failed|[Rr]epository .*not found")


class GitError(PermanentError):
    pass


def github_of(claim: Claim, state: Json) -> GitHub:
    async def credential() -> Credential:
        await claim.check_held()
        secrets = await claim.secrets(filter(None, [state["connections"].get(GITHUB)]))
        secret = secrets[0].text if secrets else ""
        return Credential(CredentialBinding(Domain(API_HOST, 443)), secret, ())

    return GitHub(claim.agents.upstream, state["repository"], credential)


def identity(state: Json) -> dict[str, str]:
    return {
        f"GIT_{role}_{name.upper()}": value
        for role in ("AUTHOR", "COMMITTER")
        for name, value in state["author"].items()
    }


class Git:
    def __init__(
        self, claim: Claim, state: Json, workspace: WorkspaceRow, session: "LiveSession"
    ) -> None:
        self._claim, self._state, self._workspace = claim, state, workspace
        self.session = session

    async def run(self, script: str, *arguments: str) -> list[str]:
        """Run a shell script and return its stdout's words. `$REMOTE` is the repository."""
        # The date is fixed so that the same tree always produces the same commit.
        date = f"@{self._state['createdAt'] // 1000} +0000"
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        command = await self._claim.start(
            self.session,
            self._workspace,
            ["sh", "-euc", script, "sh", *arguments],
            _ENVIRONMENT | identity(self._state) | dates | {"REMOTE": url_of(self._state)},
            _TIMEOUT_MS,
        )
        while not (result := command.result):
            await wait_briefly(command.finished)
            await self._claim.check_held()
        if result.verdict == "ok":
            return result.stdout.replace("\n", " ").split(" ")[:-1]
        raise self._error(result)

    def _error(self, result: CommandResult) -> Exception:
        text = " ".join(result.stderr.split())[-500:].removeprefix("fatal: ")
        if self._claim.stopping:
            return Deferred("sandbin was stopping")
        lacked_room = "Bytes" in result.message or result.verdict == "memory_limit"
        if self._claim.is_small and (lacked_room or "No space" in text):
            return SandboxTooSmall()
        if result.verdict != "error" or result.denied or lacked_room:
            return GitError(f"git: {text} {result.message}")
        if _REFUSED.search(text) and not is_on_github(self._state):
            fix = "`sandbin agent start --clone` uses your own git's login"
            return GitError(f"{self._state['repository']} is missing, or needs a login; {fix}")
        if _REFUSED.search(text):
            name = self._state["connections"].get(GITHUB)
            who = f"the connection {name}" if name else "a session with no connection to github"
            return GitError(
                f"{GITHUB_HOST} has no {self._state['repository']} that is open to {who}"
            )
        return (
            RetryableError(f"git: {text}") if _RETRYABLE.search(text) else GitError(f"git: {text}")
        )


async def _follow_rename(claim: Claim, state: Json) -> None:
    """GitHub redirects git to the new name, which the proxy denies until the session has it."""
    try:
        name = await github_of(claim, state).current_name()
    except (PermanentError, RetryableError):
        return
    if name.lower() != state["repository"].lower() and GITHUB_REPOSITORY.fullmatch(name):
        await claim.write(lambda journal: journal.add("repository_renamed", repository=name))
        raise RetryableError(f"the repository is now {name}")


@contextlib.asynccontextmanager
async def open_trusted_clone(
    claim: Claim, state: Json, access: Literal["none", "read", "push"]
) -> AsyncIterator[Git]:
    name = access != "none" and state["connections"].get(GITHUB)
    secrets = await claim.secrets([name] if name else [])
    egress_policy = AgentEgressPolicy(DENY_ALL, {}, secrets, state, pushes=access == "push")
    limits = {name: value for name, value in state["limits"].items() if name in _ROOM}
    workspace = await claim.find(trusted_clone(state["id"]))
    async with claim.sandbox(
        workspace, egress_policy, limits, 2 * _TIMEOUT_MS, "discard"
    ) as session:
        try:
            yield Git(claim, state, workspace, session)
        except GitError:
            if access != "none" and is_on_github(state):
                await _follow_rename(claim, state)
            raise
