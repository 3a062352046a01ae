"""Operations on turns: sending messages, waiting, cancelling and using terminals."""

from typing import Any

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin.agents.operations.base import OperationGroup, session_of
from sandbin.agents.session.state import UNFINISHED, turn_at
from sandbin.agents.session.turns import cancel_turn, queue_turn
from sandbin.agents.session.workspaces import agent_workspace
from sandbin.model.agents import Turn
from sandbin.model.operations import A, Operation
from sandbin.model.operations import agents as api
from sandbin.model.operations.workspaces import CommandEvents, SendInput
from sandbin.model.schema import from_json
from sandbin.model.wire import Json
from sandbin.workspace.service import Handlers, OperationCall, Reply, answer_to

_TurnCall = OperationCall[api.OnTurn[Any]]


def _named(call: _TurnCall, state: Json) -> Json:
    if (number := call.operation.turn) > len(state["turns"]):
        raise NotFound(f"this session has no turn {number}")
    return dict(state["turns"][number - 1])


class TurnOperations(OperationGroup):
    def handlers(self) -> Handlers:
        return {
            api.SendMessage: self.send,
            api.OpenTerminal: self.open_terminal,
            api.GetTurn: self.turn,
            api.CancelTurn: self.cancel,
            api.ReadScreen: self.screen,
            api.TypeInput: self.type,
        }

    async def _turn(self, call: _TurnCall) -> Json:
        return _named(call, await self._state(call))

    async def _queue(
        self, call: OperationCall[api.OnAgentSession[Turn]], text: str | None, size: Json | None
    ) -> Reply:
        written = await self._change(call, lambda journal: queue_turn(journal, text, size))
        return call.answer(from_json(Turn, turn_at(await self._state(call), written.cursor)))

    async def send(self, call: OperationCall[api.SendMessage]) -> Reply:
        return await self._queue(call, call.operation.text, None)

    async def open_terminal(self, call: OperationCall[api.OpenTerminal]) -> Reply:
        size = {"columns": call.operation.columns, "rows": call.operation.rows}
        return await self._queue(call, None, size)

    async def turn(self, call: OperationCall[api.GetTurn]) -> Reply:
        wait = call.operation.wait
        turn = await self._await(
            call, lambda: self._turn(call), lambda t: not wait or t["status"] not in UNFINISHED
        )
        return call.answer(from_json(Turn, turn))

    async def cancel(self, call: OperationCall[api.CancelTurn]) -> Reply:
        await self._change(call, lambda journal: cancel_turn(journal, _named(call, journal.state)))
        return call.answer(from_json(Turn, await self._turn(call)))

    async def _terminal(self, call: _TurnCall) -> tuple[Json, Json]:
        """Waits a while for a terminal turn to open or end. Returns it, and its process."""
        if not (await self._turn(call))["terminal"]:
            raise BadRequest("this turn is no terminal; its output is in the journal")
        turn = await self._await(
            call, lambda: self._turn(call), lambda t: t["process"] or t["outcome"]
        )
        return turn, {"name": agent_workspace(session_of(call)), "id": turn["process"]}

    async def _ask(self, call: _TurnCall, operation: Operation[A]) -> A:
        hidden = OperationCall(call.tenant, operation, hidden=True)
        return await answer_to(operation, self._workspaces.perform, hidden)

    async def screen(self, call: OperationCall[api.ReadScreen]) -> Reply:
        after, (turn, process) = call.operation.after, await self._terminal(call)
        if not turn["process"]:
            return call.answer(api.ScreenPage(text="", next=after, ended=bool(turn["outcome"])))
        page = await self._ask(call, CommandEvents(**process, after=after))
        text = "".join(event["text"] for event in page.events if event["type"] == "chunk")
        ended = any(event["type"] == "finished" for event in page.events)
        return call.answer(api.ScreenPage(text=text, next=page.next, ended=ended))

    async def type(self, call: OperationCall[api.TypeInput]) -> Reply:
        asked, (turn, process) = call.operation, await self._terminal(call)
        if turn["outcome"] or not turn["process"]:
            raise Conflict(f"this terminal is {turn['status']}, so it takes no input", "failed")
        if asked.columns or asked.rows:
            message: Json = {"type": "resize", "columns": asked.columns, "rows": asked.rows}
            await self._ask(call, SendInput(**process, message=message))
        if asked.text is not None:
            message = {"type": "stdin", "text": asked.text, "encoding": asked.encoding}
            await self._ask(call, SendInput(**process, message=message))
        return call.answer(None)
