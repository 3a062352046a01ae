"""Messages, the turns that they queue, and those turns that are terminals."""

import json

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin._wire import Json
from sandbin.agents.operations.base import Group, Request
from sandbin.agents.places import desk
from sandbin.agents.requests import read_prose
from sandbin.agents.state import UNFINISHED, show_turn, turn_at
from sandbin.agents.turns import cancel_turn, queue_turn
from sandbin.workspace.requests import need_number, read_flag, read_number, read_size
from sandbin.workspace.service import Call


def _named(request: Request, state: Json) -> Json:
    number = need_number("turn", request.fields["turn"], 1)
    if number > len(state["turns"]):
        raise NotFound(f"this session has no turn {number}")
    return dict(state["turns"][number - 1])


class TurnOperations(Group):
    async def _turn(self, request: Request) -> Json:
        return _named(request, await self._state(request))

    async def _queue(self, request: Request, text: str | None, size: Json | None) -> Json:
        written = await self._change(request, lambda entry: queue_turn(entry, text, size))
        return show_turn(turn_at(await self._state(request), written.cursor))

    async def send(self, request: Request) -> Json:
        return await self._queue(request, read_prose("text", request.fields.get("text")), None)

    async def open_terminal(self, request: Request) -> Json:
        given = {name: value for name, value in request.fields.items() if value is not None}
        columns, rows = read_size({"columns": 80, "rows": 24} | given)
        return await self._queue(request, None, {"columns": columns, "rows": rows})

    async def turn(self, request: Request) -> Json:
        wait = read_flag("wait", request.fields.get("wait"))
        turn = await self._await(
            request,
            lambda: self._turn(request),
            lambda t: not wait or t["status"] not in UNFINISHED,
        )
        return show_turn(turn)

    async def cancel(self, request: Request) -> Json:
        await self._change(request, lambda entry: cancel_turn(entry, _named(request, entry.state)))
        return show_turn(await self._turn(request))

    async def _terminal(self, request: Request) -> Json:
        """Once it has opened or ended, or after a while."""
        if not (await self._turn(request))["terminal"]:
            raise BadRequest("this turn is no terminal; its output is in the journal")
        return await self._await(
            request, lambda: self._turn(request), lambda t: t["process"] or t["outcome"]
        )

    async def _ask(self, name: str, request: Request, turn: Json, fields: Json) -> Json:
        fields = fields | {"name": desk(request.session), "id": turn["process"]}
        reply = await self._workspaces.perform(name, Call(request.tenant, fields, hidden=True))
        return dict(json.loads(reply)) if isinstance(reply, bytes) else {}

    async def screen(self, request: Request) -> Json:
        after = read_number("after", request.fields.get("after")) or 0
        if not (turn := await self._terminal(request))["process"]:
            return {"text": "", "next": after, "ended": bool(turn["outcome"])}
        said = await self._ask("events", request, turn, {"after": after})
        text = "".join(event["text"] for event in said["events"] if event["type"] == "chunk")
        ended = any(event["type"] == "finished" for event in said["events"])
        return {"text": text, "next": said["next"], "ended": ended}

    async def type(self, request: Request) -> Json:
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
