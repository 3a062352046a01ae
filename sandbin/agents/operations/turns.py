"""Operations on turns: sending messages, waiting, cancelling and using terminals."""

import json

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin.agents.operations.base import AgentRequest, OperationGroup
from sandbin.agents.session.requests import read_prose
from sandbin.agents.session.state import UNFINISHED, show_turn, turn_at
from sandbin.agents.session.turns import cancel_turn, queue_turn
from sandbin.agents.session.workspaces import agent_workspace
from sandbin.model.wire import Json
from sandbin.workspace.requests import need_number, read_flag, read_number, read_size
from sandbin.workspace.service import OperationCall


def _named(request: AgentRequest, state: Json) -> Json:
    number = need_number("turn", request.fields["turn"], 1)
    if number > len(state["turns"]):
        raise NotFound(f"this session has no turn {number}")
    return dict(state["turns"][number - 1])


class TurnOperations(OperationGroup):
    async def _turn(self, request: AgentRequest) -> Json:
        return _named(request, await self._state(request))

    async def _queue(self, request: AgentRequest, text: str | None, size: Json | None) -> Json:
        written = await self._change(request, lambda entry: queue_turn(entry, text, size))
        return show_turn(turn_at(await self._state(request), written.cursor))

    async def send(self, request: AgentRequest) -> Json:
        return await self._queue(request, read_prose("text", request.fields.get("text")), None)

    async def open_terminal(self, request: AgentRequest) -> Json:
        given = {name: value for name, value in request.fields.items() if value is not None}
        columns, rows = read_size({"columns": 80, "rows": 24} | given)
        return await self._queue(request, None, {"columns": columns, "rows": rows})

    async def turn(self, request: AgentRequest) -> Json:
        wait = read_flag("wait", request.fields.get("wait"))
        turn = await self._await(
            request,
            lambda: self._turn(request),
            lambda t: not wait or t["status"] not in UNFINISHED,
        )
        return show_turn(turn)

    async def cancel(self, request: AgentRequest) -> Json:
        await self._change(request, lambda entry: cancel_turn(entry, _named(request, entry.state)))
        return show_turn(await self._turn(request))

    async def _terminal(self, request: AgentRequest) -> Json:
        """Return a terminal turn once it has opened or ended, or when the wait times out."""
        if not (await self._turn(request))["terminal"]:
            raise BadRequest("this turn is no terminal; its output is in the journal")
        return await self._await(
            request, lambda: self._turn(request), lambda t: t["process"] or t["outcome"]
        )

    async def _ask(self, name: str, request: AgentRequest, turn: Json, fields: Json) -> Json:
        fields = fields | {"name": agent_workspace(request.session), "id": turn["process"]}
        reply = await self._workspaces.perform(
            name, OperationCall(request.tenant, fields, hidden=True)
        )
        return dict(json.loads(reply)) if isinstance(reply, bytes) else {}

    async def screen(self, request: AgentRequest) -> Json:
        after = read_number("after", request.fields.get("after")) or 0
        if not (turn := await self._terminal(request))["process"]:
            return {"text": "", "next": after, "ended": bool(turn["outcome"])}
        said = await self._ask("events", request, turn, {"after": after})
        text = "".join(event["text"] for event in said["events"] if event["type"] == "chunk")
        ended = any(event["type"] == "finished" for event in said["events"])
        return {"text": text, "next": said["next"], "ended": ended}

    async def type(self, request: AgentRequest) -> Json:
        turn, fields = await self._terminal(request), request.fields
        if turn["outcome"] or not turn["process"]:
            raise Conflict(f"this terminal is {turn['status']}, so it takes no input", "failed")
        if fields.get("columns") is not None or fields.get("rows") is not None:
            size = {name: fields.get(name) for name in ("columns", "rows")}
            await self._ask("tell", request, turn, {"message": {"type": "resize", **size}})
        if fields.get("text") is not None:
            message = {"type": "stdin", "text": fields["text"], "encoding": fields.get("encoding")}
            await self._ask("tell", request, turn, {"message": message})
        return {}
