"""Carries agent operations to a server. Requests that are safe to repeat survive its restart."""

import uuid
from typing import IO

from sandbin._errors import BadRequest, ServerError
from sandbin._units import quote
from sandbin.client.transport import Sink, Unreachable
from sandbin.client.workspaces.channel import RemoteChannel
from sandbin.model.operations import A, Operation


class AgentChannel(RemoteChannel):
    # Before the first answer, a failure to connect probably means a wrong address: do not retry.
    _has_answered = False

    @property
    def plain(self) -> RemoteChannel:
        """A channel to the same server for operations on workspaces."""
        return RemoteChannel(self._caller)

    async def ask(
        self,
        operation: Operation[A],
        content: IO[bytes] | None = None,
        sink: Sink | None = None,
        key: str | None = None,
    ) -> A:
        if operation.endpoint.is_keyed:
            key = key or str(uuid.uuid4())
            if not (isinstance(key, str) and key.isprintable()):
                raise BadRequest(f"idempotency_key is {quote(key)}; it must be one line of text")
        try:
            answer = await self._call(operation, sink, key=key)
        except ServerError as error:
            was_sent = not isinstance(error, Unreachable)
            if not (key or operation.endpoint.is_repeatable) or not (
                self._has_answered or was_sent
            ):
                raise
            answer = await self._retry(operation, sink, key)
        self._has_answered = True
        return answer
