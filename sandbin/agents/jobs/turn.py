"""Runs one turn: a CLI or shell in a new sandbox on the agent's workspace, then a checkpoint.

The `turn_started` event is committed before the process starts, so a later attempt that finds the
turn already started does not run it again.
"""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from sandbin._errors import Conflict, NotFound, StoreUnreachable
from sandbin._units import format_bytes
from sandbin.agents.credentials.connections import Secret
from sandbin.agents.credentials.egress_policy import AgentEgressPolicy
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.harnesses.base import STATE
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.claim import Claim
from sandbin.agents.jobs.git import identity
from sandbin.agents.jobs.queue import ClaimLost
from sandbin.agents.jobs.transcriber import MAX_TURN_BYTES, Transcriber
from sandbin.agents.service import POLL_S, wait_briefly
from sandbin.agents.session.journal import MAX_BYTES, LockedJournal
from sandbin.agents.session.source import former_urls
from sandbin.agents.session.state import turn_at
from sandbin.agents.session.turns import finish_turn
from sandbin.agents.session.workspaces import agent_workspace
from sandbin.model.events import CommandResult
from sandbin.model.schema import to_json
from sandbin.model.wire import Json
from sandbin.store.database import Transaction
from sandbin.workspace.requests import read_size
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.workspace.execution.command import RunningCommand
    from sandbin.workspace.execution.executor import Committed
    from sandbin.workspace.execution.session import LiveSession

_MEND = "if [ -L $d ] || [ ! -d $d ]; then rm -f $d; mkdir $d; fi; chmod u+rwx $d"
_ENTER = ("sh", "-c", f'for d in {STATE} repo; do {_MEND}; done; cd repo && exec "$@"', "sh")
_SHELL = ("sh", "-c", 'exec "$(command -v bash || echo sh)" -i')
_BATCH_S = 0.03
_CUT_SHORT = "The process that ran it ended, so it was cut short. It is not run again."
_TOO_MUCH = (
    f"It printed more than the journal takes: {format_bytes(MAX_TURN_BYTES)} for a turn, and "
    f"{format_bytes(MAX_BYTES)} for a session."
)


class _Turn:
    def __init__(self, claim: Claim, state: Json, request: Json, workspace: WorkspaceRow) -> None:
        self._claim, self._state, self._request, self._workspace = claim, state, request, workspace
        self._number: int = request["turn"]
        self._harness = HARNESSES[state["harness"]]()
        self._secrets: list[Secret] = []
        self._stopped: tuple[str, str | None] | None = None  # the outcome, and why

    async def _renew_secrets(self) -> bool:
        """Reload the session's secrets. Returns whether any of them changed."""
        earlier = self._secrets
        self._secrets = await self._claim.secrets(self._state["connections"].values())
        return self._secrets != earlier

    def _egress_policy(self) -> AgentEgressPolicy:
        services = self._claim.agents.workspaces.reader.services
        return AgentEgressPolicy(self._state["policy"], services, self._secrets, self._state)

    def _resumable(self) -> str | None:
        """Return the ID of the conversation to resume, or None if none was saved. Blocks.

        A CLI that was stopped early may have reported an ID without saving the conversation.
        """
        if not (wanted := self._state["conversation"]):
            return None
        saved = self._workspace.tree(self._claim.stores.database).below(b"state")
        return wanted if any(self._harness.holds(path, wanted) for path in saved) else None

    def _checkpoint(self, sql: Transaction, committed: "Committed") -> None:
        jobs.fenced(sql, self._claim.job).add(
            "checkpoint_saved",
            turn=self._number,
            conversation=self._harness.conversation or self._state["conversation"],
            skipped=committed.skipped,
        )

    async def _start(self, session: "LiveSession") -> "RunningCommand":
        claim, state, size = self._claim, self._state, self._request["terminal"]
        resumed = None if size else await claim.threads(self._resumable)
        argv, env = self._harness.launch(state, resumed)
        await claim.write(lambda e: e.add("turn_started", turn=self._number, resumed=bool(resumed)))
        session.guard = self._checkpoint
        command = await claim.start(
            session,
            self._workspace,
            [*_ENTER, *(_SHELL if size else argv)],
            {**identity(state), **former_urls(state), **env},
            state["timeoutMs"],
            self._request["text"] or "",
            size and read_size(size),
        )
        if size:
            opened = {"turn": self._number, "process": command.id}
            await claim.write(lambda journal: journal.add("terminal_opened", **opened))
        return command

    async def _apply_updates(self, session: "LiveSession", command: "RunningCommand") -> None:
        """Apply cancellations and changes to secrets, whichever process they were made in."""
        try:
            if await self._claim.is_cancelled():
                self._stopped = "cancelled", None
            elif await self._renew_secrets():
                with contextlib.suppress(NotFound):  # the sandbox session has just ended
                    await self._claim.follow(session, self._egress_policy())
        except ClaimLost:
            raise
        except Conflict as error:
            self._stopped = "cancelled", f"It was stopped: {error}."
        if self._stopped:
            command.cancel()

    async def _supervise(self, session: "LiveSession", command: "RunningCommand") -> None:
        claim, is_terminal = self._claim, self._request["terminal"]
        transcriber = (
            None if is_terminal else Transcriber(claim, self._number, self._harness, command)
        )
        while True:
            await wait_briefly(transcriber.arrived if transcriber else command.finished)
            try:
                if not (is_over := bool(command.result)):
                    await self._apply_updates(session, command)
                if transcriber:
                    await transcriber.flush()
                if is_over:
                    break
                if transcriber and (transcriber.is_behind or command.result):
                    transcriber.arrived.set()
                else:
                    await asyncio.sleep(_BATCH_S)
            except StoreUnreachable:
                if claim.stopping:
                    raise
                await asyncio.sleep(POLL_S)
        if transcriber and transcriber.overflowed:
            self._stopped = "failed", _TOO_MUCH

    def _outcome(self, session: "LiveSession", result: CommandResult) -> tuple[str, str | None]:
        is_shell_exit = self._request["terminal"] and result.verdict == "error"
        if session.loss:
            return "failed", f"Its files could not be kept: {session.loss}."
        if self._stopped:
            return self._stopped
        if result.reason == "cancelled":
            return "cancelled", None
        if result.reason == "shutdown":
            return "interrupted", "sandbin was stopped, so it was cut short. It is not run again."
        if self._harness.failure:
            return "failed", self._harness.failure[:1000]
        if result.verdict == "ok" or is_shell_exit:
            return "completed", None
        return "failed", result.message

    async def run(self) -> None:
        claim, state = self._claim, self._state
        await self._renew_secrets()
        room = state["limits"], state["timeoutMs"]
        async with claim.sandbox(
            self._workspace, self._egress_policy(), *room, "commit"
        ) as session:
            await self._supervise(session, command := await self._start(session))
            await session.expire("cancelled")
        result = command.result
        assert result
        ending = self._number, *self._outcome(session, result), self._harness.answer
        facts = {"exitCode": result.exit_code, "denied": to_json([*result.denied])}
        await claim.write(lambda journal: finish_turn(journal, *ending, **facts))


async def take_turn(claim: Claim) -> None:
    state, request = await claim.state(), await claim.cause()
    if turn_at(state, claim.job.cause)["status"] == "queued":
        await _Turn(claim, state, request, await claim.find(agent_workspace(state["id"]))).run()
    else:
        await claim.write(lambda e: finish_turn(e, request["turn"], "interrupted", _CUT_SHORT))


def give_up(claim: Claim, journal: LockedJournal, message: str) -> None:
    finish_turn(journal, turn_at(journal.state, claim.job.cause)["id"], "failed", message)
