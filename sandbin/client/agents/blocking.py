"""The same classes for ordinary code."""

from collections.abc import Iterator

from sandbin._wire import Json
from sandbin.client.agents.asynchronous import AsyncAgents, AsyncAgentSession
from sandbin.client.handles import Handle, giving, waiting


class AgentSession(Handle[AsyncAgentSession]):
    __doc__ = AsyncAgentSession.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    def events(self, after: int = 0) -> Iterator[Json]:
        """Its journal past that cursor, and then as it grows, until it has nothing left to do."""
        pages = self._inner._pages(after)
        while (page := self._worker.wait(lambda: anext(pages, None))) is not None:
            yield from page

    info = waiting(AsyncAgentSession.info)
    send = waiting(AsyncAgentSession.send)
    cancel = waiting(AsyncAgentSession.cancel)
    wait = waiting(AsyncAgentSession.wait)
    files = waiting(AsyncAgentSession.files)
    patch = waiting(AsyncAgentSession.patch)
    delegate = giving(lambda: _session_class(), AsyncAgentSession.delegate)
    approve = waiting(AsyncAgentSession.approve)
    withdraw = waiting(AsyncAgentSession.withdraw)
    deliver = waiting(AsyncAgentSession.deliver)
    merge = waiting(AsyncAgentSession.merge)
    close = waiting(AsyncAgentSession.close)


def _session_class() -> type[AgentSession]:
    return AgentSession


class Agents(Handle[AsyncAgents]):
    __doc__ = AsyncAgents.__doc__

    create = giving(_session_class, AsyncAgents.create)
    get = giving(_session_class, AsyncAgents.get)
    list = waiting(AsyncAgents.list)
    delete = waiting(AsyncAgents.delete)
    connect = waiting(AsyncAgents.connect)
    connections = waiting(AsyncAgents.connections)
    rotate = waiting(AsyncAgents.rotate)
    validate = waiting(AsyncAgents.validate)
    revoke = waiting(AsyncAgents.revoke)
