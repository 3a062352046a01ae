"""Operations that read, approve, deliver, merge and rebase change sets."""

from collections.abc import Callable

from sandbin._errors import BadRequest, Conflict
from sandbin.agents.credentials.egress_policy import GITHUB
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.operations.base import OperationGroup, SessionCall, session_of
from sandbin.agents.session.journal import MAX_BYTES, LockedJournal
from sandbin.agents.session.requests import (
    choose_connections,
    read_change_set,
    read_current_change_set,
)
from sandbin.agents.session.source import BUNDLE_URL, is_on_github
from sandbin.agents.session.state import (
    STEPS,
    describe,
    is_merged,
    is_pending,
    merge_blockers,
    newer_work,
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


def _check_is_topmost(state: Json) -> None:
    check_usable(state)
    if state["parent"]:
        raise BadRequest("a child only reports; approve, deliver and merge in the topmost session")


def _check_may_ship(state: Json) -> None:
    _check_is_topmost(state)
    if is_merged(state):
        raise Conflict("this session is merged; to go on, rebase it or send a message", "failed")


def _check_has_clone(state: Json) -> None:
    _check_is_topmost(state)
    if not state["provisioned"]:
        raise Conflict("this session has no clone yet; wait for it", "busy")


def _connect_to_github(journal: LockedJournal, name: str | None, held: list[Json]) -> None:
    """A session may begin with no connection, and take one when it first delivers."""
    if not is_on_github(journal.state):
        ways = "take its patch, or make a branch with `sandbin agent branch`"
        raise Conflict(f"only a repository on GitHub can get a pull request; {ways}", "failed")
    if (own := journal.state["connections"].get(GITHUB)) and not name:
        return
    if not (chosen := choose_connections([name] if name else [], [GITHUB], held).get(GITHUB)):
        raise Conflict("a delivery needs a connection: sandbin agent connect github", "failed")
    if name and chosen != name.lower():
        raise BadRequest(f"the connection {name} is not for github")
    if chosen != own:
        journal.add("connection_added", service=GITHUB, name=chosen)


def _check_at_rest(state: Json) -> None:
    for step in STEPS:
        if is_pending(state.get(step)):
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
            api.Rebase: self.rebase,
            api.Refresh: self.refresh,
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
            found = read_current_change_set(journal.state, call.operation.commit, "commit")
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
        held = await self._threads((await self._agents.connections()).all, call.tenant.name)

        def change(journal: LockedJournal) -> None:
            _check_may_ship(state := journal.state)
            _check_at_rest(state)
            found = read_current_change_set(state, asked.change_set)
            _connect_to_github(journal, asked.connection, held)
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
        request = {"method": call.operation.method, "requireLatest": call.operation.require_latest}

        def change(journal: LockedJournal) -> None:
            _check_may_ship(state := journal.state)
            _check_at_rest(state)
            if reasons := merge_blockers(state):
                raise Conflict(f"the gate is shut: {'; '.join(reasons)}", "gate")
            if request["requireLatest"] and (newer := newer_work(state)):
                raise Conflict(f"nothing was merged: {newer}", "gate")
            cause = journal.add("merge_requested", commit=state["approval"]["commit"], **request)
            jobs.add(journal, "merge", cause)

        return await self._step(call, change)

    async def rebase(self, call: OperationCall[api.Rebase]) -> Reply:
        def check(state: Json) -> None:
            _check_has_clone(state)
            _check_at_rest(state)
            if state["closed"]:
                raise Conflict("this session is closed; start another", "failed")
            was_uploaded = state.get("url") == BUNDLE_URL
            if was_uploaded and not call.operation.bundle:
                raise BadRequest(
                    "this session began from a local repository, and needs that again to rebase: "
                    "`sandbin agent rebase SESSION --from FOLDER`"
                )
            if call.operation.bundle and not was_uploaded:
                raise BadRequest("this session fetches its own base, so it takes no local one")

        def change(journal: LockedJournal) -> None:
            check(journal.state)
            jobs.add(journal, "rebase", journal.add("rebase_requested"))

        if call.operation.bundle and not await self._earlier(call):
            check(await self._state(call))
            await self._take_bundle(call, session_of(call), call.operation.bundle)
        return await self._step(call, change)

    async def refresh(self, call: OperationCall[api.Refresh]) -> Reply:
        def change(journal: LockedJournal) -> None:
            _check_has_clone(state := journal.state)
            if journal.bytes >= MAX_BYTES:
                raise Conflict("this session's journal is full; start another", "quota")
            if not is_pending(state.get("refresh")) and state.get("url") != BUNDLE_URL:
                jobs.add(journal, "refresh", journal.add("refresh_requested"))

        return await self._step(call, change)
