"""Operations on whole sessions, their child sessions and their journals."""

import asyncio
import contextlib
import uuid
from typing import Any

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.operations.base import OperationGroup, session_of
from sandbin.agents.service import POLL_S
from sandbin.agents.session import erasure
from sandbin.agents.session.contracts import brief
from sandbin.agents.session.idempotency import JournalPosition
from sandbin.agents.session.journal import LockedJournal, last_cursor, read_events, state_from
from sandbin.agents.session.requests import (
    inherited,
    read_agent,
    read_current_change_set,
    read_id,
    read_source,
)
from sandbin.agents.session.source import is_on_github
from sandbin.agents.session.state import describe, summarize
from sandbin.agents.session.turns import check_usable, close, queue_turn
from sandbin.agents.session.workspaces import trusted_clone
from sandbin.model.agents import (
    AgentSessionState,
    AgentSessionSummary,
)
from sandbin.model.images import ImageName
from sandbin.model.operations import Operation
from sandbin.model.operations import agents as api
from sandbin.model.wire import Json
from sandbin.store.database import Transaction
from sandbin.workspace.service import Handlers, OperationCall, Reply

_MAX_CHILDREN = 100
_LET_GO_TRIES = 120
_OF_A_FAMILY = ("repository", "url", "base", "branch", "author")


class SessionOperations(OperationGroup):
    def handlers(self) -> Handlers:
        return {
            api.CreateAgentSession: self.create,
            api.Delegate: self.delegate,
            api.ListAgentSessions: self.sessions,
            api.GetAgentSession: self.session,
            api.CloseAgentSession: self.close,
            api.DeleteAgentSession: self.delete,
            api.ReadJournal: self.events,
        }

    async def _read_agent(
        self, call: OperationCall[Any], fields: api.AgentFields, source: Json
    ) -> Json:
        """`source` has the repository. For a child session, it is its parent's state."""
        image = source.get("image")
        connections = await self._agents.connections()
        await self._threads(connections.check_ready)
        held = await self._threads(connections.all, call.tenant.name)
        agent = read_agent(
            self._service.reader, call.tenant, fields, held, on_github=is_on_github(source)
        )
        if fields.image:
            images, name = (
                (await self._service.stores()).images,
                ImageName(call.tenant.name, fields.image),
            )
            image = (await self._threads(images.find, name)).as_setting()
        agent["image"] = image
        if not self._workspaces.runs_elsewhere:
            has, harness = (
                (await self._service.command_registry()).has_program,
                HARNESSES[agent["harness"]],
            )
            if not await self._threads(has, "git"):
                raise BadRequest("agent sessions need git, which this server lacks; install it")
            if harness.program and not image and not await self._threads(has, harness.program):
                raise BadRequest(
                    f"this server has no {harness.program}; run `npm install --prefix FOLDER "
                    f"{harness.package}`, and add FOLDER to workspace_tools"
                )
        return agent

    def _begin(
        self, sql: Transaction, call: OperationCall[Any], root: str, facts: Json
    ) -> LockedJournal:
        tenant, most = call.tenant, self._agents.settings.max_workspaces
        count = "SELECT count(*) FROM agent_sessions WHERE tenant = ?"
        if tenant.grants is not None:
            sql.lock(f"sessions {tenant.name}")
            if sql.rows(count, tenant.name)[0][0] >= most:
                raise Conflict(f"this tenant has all the {most} sessions that it may have", "quota")
        journal = LockedJournal.begin(sql, tenant.name, root, facts)
        jobs.add(journal, "provision", journal.cursor)
        return journal

    async def _describe(
        self, call: OperationCall[Operation[AgentSessionState]], written: JournalPosition
    ) -> Reply:
        return call.answer(describe(await self._agents.state(call.tenant.name, written.session)))

    async def create(self, call: OperationCall[api.CreateAgentSession]) -> Reply:
        if earlier := await self._earlier(call):
            return await self._describe(call, earlier)
        fields, session = call.operation, str(uuid.uuid4())
        message = fields.message
        facts = {"id": session, "parent": None, "kind": None, "depth": 0, "origin": None}
        facts |= read_source(fields, session)
        facts |= await self._read_agent(call, fields, facts)

        def work(sql: Transaction) -> JournalPosition:
            journal = self._begin(sql, call, session, facts)
            if message:
                queue_turn(journal, message)
            return JournalPosition(session, 1)

        written = None
        try:
            await self._take_bundle(call, session, fields.bundle)
            return await self._describe(call, written := await self._once(call, session, work))
        finally:
            if fields.bundle and not (written and written.session == session):
                await self._threads(self._drop_unless_begun, call.tenant.name, session)

    def _drop_unless_begun(self, tenant: str, session: str) -> None:
        stores = self._service.stores.made
        if stores and not stores.database.rows(
            "SELECT 1 FROM agent_sessions WHERE id = ?", session
        ):
            with contextlib.suppress(NotFound):
                stores.registry.delete(stores.registry.find(tenant, trusted_clone(session)))

    async def delegate(self, call: OperationCall[api.Delegate]) -> Reply:
        if earlier := await self._earlier(call):
            return await self._describe(call, earlier)
        fields, parent, session = call.operation, await self._state(call), str(uuid.uuid4())
        kind = fields.kind
        message = fields.message
        if kind == "research" and not message:
            raise BadRequest("research needs a message, with the question")
        if parent["depth"] >= (deepest := self._agents.settings.max_agent_depth):
            raise Conflict(f"sessions may delegate {deepest} deep (max_agent_depth)", "quota")
        check_usable(parent)
        if not parent["provisioned"]:
            raise Conflict("this session has no clone yet; wait for it", "busy")
        found: Json = {"id": None, "commit": parent["baseCommit"], "kept": parent["provisioned"]}
        base: str = parent["origin"]["base"] if parent["origin"] else parent["baseCommit"]
        if parent["changeSet"] or fields.change_set or not (parent["parent"] or kind == "research"):
            found = read_current_change_set(parent, fields.change_set)
        facts = {name: parent.get(name) for name in _OF_A_FAMILY}
        facts |= await self._read_agent(call, inherited(parent, fields), parent)
        facts |= {"id": session, "parent": parent["id"], "kind": kind, "requires": []}
        facts |= {"depth": parent["depth"] + 1, "baseCommit": found["commit"]}
        facts["origin"] = {"base": base, "kept": found["kept"]}
        facts["title"] = facts["title"] or f"{kind.capitalize()} of {found['commit'][:12]}"

        def work(sql: Transaction) -> JournalPosition:
            above = LockedJournal(sql, call.tenant.name, parent["id"])
            check_usable(above.state)
            if len(above.state["children"]) >= _MAX_CHILDREN:
                raise Conflict(f"a session may have {_MAX_CHILDREN} children", "quota")
            child = {"id": session, "kind": kind, "changeSet": found["id"]}
            above.add("child_started", child=child | {"commit": found["commit"]})
            journal = self._begin(sql, call, above.root, facts)
            queue_turn(journal, brief(kind, base, found["commit"], message))
            return JournalPosition(session, 1)

        return await self._describe(call, await self._once(call, parent["id"], work))

    async def sessions(self, call: OperationCall[api.ListAgentSessions]) -> Reply:
        database, tenant = (await self._service.stores()).database, call.tenant.name
        place = 1 << 62, ""
        if (before := call.operation.before) is not None:
            last = await self._agents.state(tenant, read_id(before))
            place = last["createdAt"], last["id"]

        def read() -> list[AgentSessionSummary]:
            rows = database.rows(
                """SELECT id, state FROM agent_sessions WHERE tenant = ?
                AND (created_at, id) < (?, ?) ORDER BY created_at DESC, id DESC LIMIT ?""",
                tenant,
                *place,
                call.operation.limit,
            )
            return [summarize(state_from(database, *row)) for row in rows]

        return call.answer(await self._service.bulk(tenant, read))

    async def session(self, call: OperationCall[api.GetAgentSession]) -> Reply:
        return call.answer(describe(await self._state(call)))

    async def close(self, call: OperationCall[api.CloseAgentSession]) -> Reply:
        return await self._describe(call, await self._change(call, close))

    async def delete(self, call: OperationCall[api.DeleteAgentSession]) -> Reply:
        tenant, stores = call.tenant.name, await self._service.stores()
        family = await self._agents.write(tenant, session_of(call), erasure.stop_family)
        for tries_left in reversed(range(_LET_GO_TRIES)):
            try:
                await self._threads(erasure.erase, stores, tenant, family)
                break
            except Conflict as error:  # a running job has not yet noticed that it was removed
                if error.reason != "busy" or not tries_left:
                    raise Conflict("its sandbox has not ended; delete it again", "busy") from None
            await asyncio.sleep(POLL_S)
        return call.answer(family)

    async def events(self, call: OperationCall[api.ReadJournal]) -> Reply:
        """Answers with a `JournalPage`, put together from events that are JSON already."""
        after, wait = call.operation.after, call.operation.wait
        database, session = (await self._service.stores()).database, session_of(call)

        def read() -> list[tuple[int, str]]:
            if after > (last := last_cursor(database, call.tenant.name, session)):
                raise BadRequest(f"after is {after}, and this journal ends at {last}")
            return read_events(database, session, after) if last > after else []

        page = await self._await(call, lambda: self._threads(read), lambda p: p or not wait)
        listed = ",".join(event for _, event in page).encode()
        return b'{"events":[%b],"next":%d}' % (listed, page[-1][0] if page else after)
