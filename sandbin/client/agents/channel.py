"""Carries agent operations to a server. Requests that are safe to repeat survive its restart."""

import uuid
from typing import IO

from sandbin._errors import BadRequest, ServerError
from sandbin._units import quote
from sandbin.client.transport import Sink, Unreachable
from sandbin.client.workspaces.channel import RemoteChannel
from sandbin.model.operations import AGENT_OPERATIONS
from sandbin.model.wire import Json

_KEYED = ("create", "delegate", "send", "open_terminal", "deliver", "merge", "approve")
_HARMLESS = ("session", "events", "turn", "screen", "change_set", "cancel", "close")


class AgentChannel(RemoteChannel):
    _operations = AGENT_OPERATIONS
    # Before the first answer, a failure to connect probably means a wrong address: do not retry.
    _has_answered = False

    async def ask(
        self, name: str, fields: Json, content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> Json:
        fields, key = dict(fields), None
        if name in _KEYED:
            key = fields.pop("idempotencyKey", None) or str(uuid.uuid4())
            if not (isinstance(key, str) and key.isprintable()):
                raise BadRequest(f"idempotency_key is {quote(key)}; it must be one line of text")
        try:
            answer = await self._call(name, fields, sink, key=key)
        except ServerError as error:
            was_sent = not isinstance(error, Unreachable)
            if name not in (*_KEYED, *_HARMLESS) or not (self._has_answered or was_sent):
                raise
            answer = await self._follow(name, fields, sink, key)
        self._has_answered = True
        return answer
