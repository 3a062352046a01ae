"""Blocking versions of the agent classes. Wrapped methods keep their async docstrings."""

from collections.abc import Iterator

from sandbin.client.agents.asynchronous import AsyncAgents, AsyncAgentSession
from sandbin.client.handles import Handle, sync_factory, sync_method
from sandbin.model.wire import Json


class AgentSession(Handle[AsyncAgentSession]):
    """A coding agent working on a repository. It keeps working even if nobody follows it."""

    @property
    def id(self) -> str:
        """The session's id."""
        return self._inner.id

    def events(self, after: int = 0) -> Iterator[Json]:
        """Yield the session's past events, and then new ones until it has nothing left to do.

        Args:
            after: Skip the events up to and including this cursor.
        """
        pages = self._inner._pages(after)
        while (page := self._loop_thread.wait(lambda: anext(pages, None))) is not None:
            yield from page

    info = sync_method(AsyncAgentSession.info)
    send = sync_method(AsyncAgentSession.send)
    cancel = sync_method(AsyncAgentSession.cancel)
    wait = sync_method(AsyncAgentSession.wait)
    files = sync_method(AsyncAgentSession.files)
    patch = sync_method(AsyncAgentSession.patch)
    delegate = sync_factory(lambda: _session_class(), AsyncAgentSession.delegate)
    approve = sync_method(AsyncAgentSession.approve)
    withdraw = sync_method(AsyncAgentSession.withdraw)
    deliver = sync_method(AsyncAgentSession.deliver)
    merge = sync_method(AsyncAgentSession.merge)
    rebase = sync_method(AsyncAgentSession.rebase)
    refresh = sync_method(AsyncAgentSession.refresh)
    make_branch = sync_method(AsyncAgentSession.make_branch)
    close = sync_method(AsyncAgentSession.close)


def _session_class() -> type[AgentSession]:
    return AgentSession


class Agents(Handle[AsyncAgents]):
    """One tenant's agent sessions and stored credentials. Get it from a client's `agents`."""

    create = sync_factory(_session_class, AsyncAgents.create)
    get = sync_factory(_session_class, AsyncAgents.get)
    list = sync_method(AsyncAgents.list)
    delete = sync_method(AsyncAgents.delete)
    connect = sync_method(AsyncAgents.connect)
    connections = sync_method(AsyncAgents.connections)
    rotate = sync_method(AsyncAgents.rotate)
    validate = sync_method(AsyncAgents.validate)
    revoke = sync_method(AsyncAgents.revoke)
