"""Opens a shell in a session's work tree. The shell counts as one turn."""

from argparse import Namespace
from collections.abc import AsyncIterator

from sandbin.cli.commands.agent.following import find, follow_turn, mention_wait
from sandbin.cli.support.actions import Actions
from sandbin.client.agents.asynchronous import AsyncAgents
from sandbin.model.operations import agents as api
from sandbin.model.wire import Json


def add_actions(actions: Actions) -> None:
    actions.add("terminal SESSION", "open a shell in its work tree, as its next turn", _terminal)


async def _terminal(agents: AsyncAgents, arguments: Namespace) -> int:
    from sandbin.cli.support.screen import relay, size  # not importable on every system

    session = await find(agents, arguments.session)
    columns, rows = size()
    ask = session._channel.ask
    turn = await ask(api.OpenTerminal(id=session.id, columns=columns, rows=rows))
    which: Json = {"id": session.id, "turn": turn.id}
    await mention_wait(session, turn.id)

    async def send(message: Json) -> None:
        if message["type"] == "cancel":
            await ask(api.CancelTurn(**which))
        else:
            await ask(api.TypeInput(**which, **message))

    async def output(page: api.ScreenPage) -> AsyncIterator[bytes]:
        yield page.text.encode()
        while not page.ended:
            page = await ask(api.ReadScreen(**which, after=page.next))
            yield page.text.encode()

    try:
        while not ((page := await ask(api.ReadScreen(**which))).next or page.ended):
            pass
        await relay(send, output(page))
    except BaseException:
        await ask(api.CancelTurn(**which))
        raise
    return await follow_turn(session, turn.id, turn.cursor, as_json=False)
