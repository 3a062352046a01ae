"""Runs sandbin's own git commands in a sandbox on the trusted clone."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Literal

from sandbin.agents.credentials.egress_policy import GITHUB, AgentEgressPolicy
from sandbin.agents.delivery.github import HOST
from sandbin.agents.jobs.claim import Claim, SandboxTooSmall
from sandbin.agents.jobs.queue import Deferred, PermanentError, RetryableError
from sandbin.agents.service import wait_briefly
from sandbin.agents.session.workspaces import trusted_clone
from sandbin.model.events import CommandResult
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import DENY_ALL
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
        """Run a shell script and return its stdout, split into words."""
        # The date is fixed so that the same tree always produces the same commit.
        date = f"@{self._state['createdAt'] // 1000} +0000"
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        command = await self._claim.start(
            self.session,
            self._workspace,
            ["sh", "-euc", script, "sh", *arguments],
            _ENVIRONMENT | identity(self._state) | dates,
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
            return PermanentError(f"git: {text} {result.message}")
        if _REFUSED.search(text):
            name = self._state["connections"].get(GITHUB)
            who = f"the connection {name}" if name else "a session with no connection to github"
            return PermanentError(
                f"{HOST} has no {self._state['repository']} that is open to {who}"
            )
        return (
            RetryableError(f"git: {text}")
            if _RETRYABLE.search(text)
            else PermanentError(f"git: {text}")
        )


@contextlib.asynccontextmanager
async def open_trusted_clone(
    claim: Claim, state: Json, access: Literal["none", "read", "push"]
) -> AsyncIterator[Git]:
    name = access != "none" and state["connections"].get(GITHUB)
    secrets = await claim.secrets([name] if name else [])
    egress_policy = AgentEgressPolicy(
        DENY_ALL, {}, secrets, state["repository"], pushes=access == "push"
    )
    limits = {name: value for name, value in state["limits"].items() if name in _ROOM}
    workspace = await claim.find(trusted_clone(state["id"]))
    async with claim.sandbox(
        workspace, egress_policy, limits, 2 * _TIMEOUT_MS, "discard"
    ) as session:
        yield Git(claim, state, workspace, session)
