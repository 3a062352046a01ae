"""Opens a shell in a session's work tree. The shell counts as one turn."""

from argparse import Namespace
from collections.abc import AsyncIterator

from sandbin.cli.commands.agent.following import find, follow_turn, mention_wait
from sandbin.cli.support.actions import Actions
from sandbin.client.agents.asynchronous import AsyncAgents
from sandbin.model.wire import Json


def add_actions(actions: Actions) -> None:
    actions.add("terminal SESSION", "open a shell in its work tree, as its next turn", _terminal)


async def _terminal(agents: AsyncAgents, arguments: Namespace) -> int:
    from sandbin.cli.support.screen import relay, size  # not importable on every system

    session = await find(agents, arguments.session)
    columns, rows = size()
    turn = await session._place.ask("open_terminal", columns=columns, rows=rows)
    place = session._place.within(turn=str(turn["id"]))
    await mention_wait(session, turn["id"])

    async def send(message: Json) -> None:
        fields = {name: value for name, value in message.items() if name != "type"}
        await place.ask("cancel" if message["type"] == "cancel" else "type", **fields)

    async def output(page: Json) -> AsyncIterator[bytes]:
        yield page["text"].encode()
        while not page["ended"]:
            page = await place.ask("screen", after=page["next"])
            yield page["text"].encode()

    try:
        while not ((page := await place.ask("screen"))["next"] or page["ended"]):
            pass
        await relay(send, output(page))
    except BaseException:
        await place.ask("cancel")
        raise
    return await follow_turn(session, turn["id"], turn["cursor"], as_json=False)
