"""Operations that read, approve, deliver and merge change sets."""

from collections.abc import AsyncGenerator, Callable

from sandbin._errors import BadRequest, Conflict
from sandbin.agents.credentials.egress_policy import GITHUB
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.operations.base import AgentRequest, OperationGroup
from sandbin.agents.session.journal import LockedJournal
from sandbin.agents.session.requests import read_change_set, read_line, read_prose
from sandbin.agents.session.state import (
    is_merged,
    is_pending,
    merge_blockers,
    show,
    show_change_set,
)
from sandbin.agents.session.turns import check_usable
from sandbin.agents.session.workspaces import FILES, PATCH, read_files, trusted_clone
from sandbin.engine.request import check_switch
from sandbin.model.wire import Json
from sandbin.submission.values import check_choice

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
    async def _kept(
        self, request: AgentRequest, path: bytes
    ) -> tuple[Json, AsyncGenerator[bytes, None]]:
        found = read_change_set(await self._state(request), request.fields["changeSet"])
        stores, tenant = await self._service.stores(), request.tenant.name
        scope = await self._threads(stores.registry.find, tenant, trusted_clone(request.session))
        pieces = await self._threads(stores.files.read, scope, path, found["kept"])
        return found, self._service.bulk.stream(tenant, pieces)

    async def change_set(self, request: AgentRequest) -> Json:
        found, pieces = await self._kept(request, FILES)
        listing = b"".join([piece async for piece in pieces])
        return show_change_set(found) | {"files": await self._threads(read_files, listing)}

    async def patch(self, request: AgentRequest) -> AsyncGenerator[bytes, None]:
        return (await self._kept(request, PATCH))[1]

    async def _step(self, request: AgentRequest, change: Callable[[LockedJournal], None]) -> Json:
        await self._change(request, change)
        return show(await self._state(request))

    async def approve(self, request: AgentRequest) -> Json:
        def change(entry: LockedJournal) -> None:
            _check_may_ship(entry.state)
            found = read_change_set(entry.state, request.fields.get("commit"), "commit")
            entry.add("approved", commit=found["commit"], changeSet=found["id"])

        return await self._step(request, change)

    async def withdraw(self, request: AgentRequest) -> Json:
        def change(entry: LockedJournal) -> None:
            _check_may_ship(entry.state)
            if entry.state["approval"]:
                entry.add("gate_closed", message="The approval was withdrawn.")

        return await self._step(request, change)

    async def deliver(self, request: AgentRequest) -> Json:
        fields = request.fields
        title, force = read_line("title", fields.get("title")), fields.get("force")
        force = check_switch("force", force)
        has_body = fields.get("body") not in (None, "")
        body = read_prose("body", fields["body"], _MAX_BODY_CHARACTERS) if has_body else ""

        def change(entry: LockedJournal) -> None:
            _check_may_ship(state := entry.state)
            _check_at_rest(state)
            found = read_change_set(state, fields.get("changeSet"))
            if GITHUB not in state["connections"]:
                raise Conflict(
                    "this session began without a connection to github, so it cannot deliver; "
                    "take its patch, or connect and start another",
                    "failed",
                )
            if force and not state["pushed"]:
                raise Conflict("force is only for a branch that this session made", "failed")
            if state["approval"] and (force or state["approval"]["commit"] != found["commit"]):
                entry.add("gate_closed", message="A later push was asked for.")
            order = {"changeSet": found["id"], "commit": found["commit"], "force": force}
            order |= {"title": title or state["title"] or state["branch"], "body": body}
            cause = entry.add("delivery_requested", **order)
            jobs.add(entry, "deliver", cause)

        return await self._step(request, change)

    async def merge(self, request: AgentRequest) -> Json:
        method = check_choice("method", request.fields.get("method"), ("merge", "squash", "rebase"))

        def change(entry: LockedJournal) -> None:
            _check_may_ship(state := entry.state)
            _check_at_rest(state)
            if reasons := merge_blockers(state):
                raise Conflict(f"the gate is shut: {'; '.join(reasons)}", "gate")
            cause = entry.add("merge_requested", commit=state["approval"]["commit"], method=method)
            jobs.add(entry, "merge", cause)

        return await self._step(request, change)
