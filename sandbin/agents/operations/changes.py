"""Operations that read, approve, deliver and merge change sets."""

from collections.abc import Callable

from sandbin._errors import BadRequest, Conflict
from sandbin.agents.credentials.egress_policy import GITHUB
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.operations.base import OperationGroup, SessionCall, session_of
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.requests import read_change_set
from sandbin.agents.session.state import (
    describe,
    is_merged,
    is_pending,
    merge_blockers,
)
from sandbin.agents.session.turns import check_usable
from sandbin.agents.session.workspaces import FILES, PATCH, read_files, trusted_clone
from sandbin.model.agents import ChangeSetFiles
from sandbin.model.operations import agents as api
from sandbin.model.schema import from_json
from sandbin.model.values import read_prose
from sandbin.model.wire import Json
from sandbin.workspace.service import Download, Handlers, OperationCall, Reply

_MAX_BODY_CHARACTERS = 60_000  # GitHub's limit is 65,536


def _check_may_ship(state: Json) -> None:
    check_usable(state)
    if state["parent"]:
        raise BadRequest("a child only reports; approve, deliver and merge in the topmost session")
    if is_merged(state):
        raise Conflict("this session is merged; start another", "failed")


def _check_at_rest(state: Json) -> None:
    for step in ("delivery", "merge"):
        if is_pending(state[step]):
            raise Conflict(f"this session's {step} is under way; wait for it", "busy")


class ChangeOperations(OperationGroup):
    def handlers(self) -> Handlers:
        return {
            api.GetChangeSet: self.change_set,
            api.GetPatch: self.patch,
            api.Approve: self.approve,
            api.Withdraw: self.withdraw,
            api.Deliver: self.deliver,
            api.Merge: self.merge,
        }

    async def _kept(
        self, call: OperationCall[api.GetChangeSet | api.GetPatch], path: bytes
    ) -> tuple[Json, Download]:
        found = read_change_set(await self._state(call), call.operation.change_set)
        stores, tenant = await self._service.stores(), call.tenant.name
        workspace = await self._threads(
            stores.registry.find, tenant, trusted_clone(session_of(call))
        )
        pieces = await self._threads(stores.files.read, workspace, path, found["kept"])
        return found, self._service.bulk.stream(tenant, pieces)

    async def change_set(self, call: OperationCall[api.GetChangeSet]) -> Reply:
        found, pieces = await self._kept(call, FILES)
        listing = b"".join([piece async for piece in pieces])
        files = await self._threads(read_files, listing)
        return call.answer(from_json(ChangeSetFiles, found | {"files": files}))

    async def patch(self, call: OperationCall[api.GetPatch]) -> Reply:
        return (await self._kept(call, PATCH))[1]

    async def _step(self, call: SessionCall, change: Callable[[LockedJournal], None]) -> Reply:
        await self._change(call, change)
        return call.answer(describe(await self._state(call)))

    async def approve(self, call: OperationCall[api.Approve]) -> Reply:
        def change(journal: LockedJournal) -> None:
            _check_may_ship(journal.state)
            found = read_change_set(journal.state, call.operation.commit, "commit")
            journal.add("approved", commit=found["commit"], changeSet=found["id"])

        return await self._step(call, change)

    async def withdraw(self, call: OperationCall[api.Withdraw]) -> Reply:
        def change(journal: LockedJournal) -> None:
            _check_may_ship(journal.state)
            if journal.state["approval"]:
                journal.add("gate_closed", message="The approval was withdrawn.")

        return await self._step(call, change)

    async def deliver(self, call: OperationCall[api.Deliver]) -> Reply:
        asked = call.operation
        title, force = asked.title, asked.force
        body = read_prose("body", asked.body, _MAX_BODY_CHARACTERS) if asked.body else ""

        def change(journal: LockedJournal) -> None:
            _check_may_ship(state := journal.state)
            _check_at_rest(state)
            found = read_change_set(state, asked.change_set)
            if GITHUB not in state["connections"]:
                raise Conflict(
                    "this session began without a connection to github, so it cannot deliver; "
                    "take its patch, or connect and start another",
                    "failed",
                )
            if force and not state["pushed"]:
                raise Conflict("force is only for a branch that this session made", "failed")
            if state["approval"] and (force or state["approval"]["commit"] != found["commit"]):
                journal.add("gate_closed", message="A later push was asked for.")
            request = {"changeSet": found["id"], "commit": found["commit"], "force": force}
            request |= {"title": title or state["title"] or state["branch"], "body": body}
            cause = journal.add("delivery_requested", **request)
            jobs.add(journal, "deliver", cause)

        return await self._step(call, change)

    async def merge(self, call: OperationCall[api.Merge]) -> Reply:
        method = call.operation.method

        def change(journal: LockedJournal) -> None:
            _check_may_ship(state := journal.state)
            _check_at_rest(state)
            if reasons := merge_blockers(state):
                raise Conflict(f"the gate is shut: {'; '.join(reasons)}", "gate")
            cause = journal.add(
                "merge_requested", commit=state["approval"]["commit"], method=method
            )
            jobs.add(journal, "merge", cause)

        return await self._step(call, change)
