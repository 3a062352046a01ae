"""Agent sessions and connections, for async code."""

import builtins
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from sandbin._errors import Conflict
from sandbin.client.agents.values import (
    AgentSessionInfo,
    AgentSessionSummary,
    ChangeSet,
    Connection,
    Turn,
    read,
)
from sandbin.client.workspaces.arguments import Seconds, limit_fields, milliseconds, named_fields
from sandbin.client.workspaces.channel import Channel
from sandbin.client.workspaces.command import ResourceRef
from sandbin.client.workspaces.values import Policy
from sandbin.model.limits import LimitValues
from sandbin.model.wire import Json

_BUSY = ("provisioning", "working")


class AgentOptions(TypedDict, total=False):
    harness: str | None
    model: str | None
    command: Sequence[str] | None
    connections: Sequence[str] | None
    policy: Policy | None
    limits: LimitValues | None
    timeout: Seconds | None  # of each turn
    title: str | None
    idempotency_key: str | None


def _fields(options: Mapping[str, Any]) -> Json:
    fields = named_fields(options, AgentOptions.__optional_keys__)
    fields["timeoutMs"] = milliseconds(fields.pop("timeout", None))
    return fields | {"limits": limit_fields(fields.get("limits")) or None}


def _named(change_set: ChangeSet | str | None) -> str:
    return change_set.id if isinstance(change_set, ChangeSet) else change_set or "latest"


class AsyncAgentSession:
    """A coding agent at work on a repository. It goes on whether or not anyone follows it."""

    def __init__(self, channel: Channel, session_id: str) -> None:
        self.id = session_id
        self._place = ResourceRef(channel, {"id": session_id})

    def __repr__(self) -> str:
        return f"<agent session {self.id}>"

    async def info(self) -> AgentSessionInfo:
        return read(AgentSessionInfo, await self._place.ask("session"))

    async def send(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Queues a turn, and returns at once."""
        return read(Turn, await self._place.ask("send", text=text, idempotencyKey=idempotency_key))

    async def cancel(self, turn: Turn | int) -> Turn:
        """Returns once it has ended, whether by this or before."""
        place = self._place.within(turn=str(turn.id if isinstance(turn, Turn) else turn))
        shaped = await place.ask("cancel")
        while shaped["status"] in ("running", "capturing"):
            shaped = await place.ask("turn", wait=True)
        return read(Turn, shaped)

    async def wait(self) -> AgentSessionInfo:
        """Returns once it has no turn, delivery or merge left to do."""
        while (info := await self.info()).status in _BUSY:
            await self._place.ask("events", after=info.cursor, wait=True)
        return info

    async def events(self, after: int = 0) -> AsyncIterator[Json]:
        """Its journal past that cursor, and then as it grows, until it has nothing left to do."""
        async for page in self._pages(after):
            for event in page:
                yield event

    async def _pages(self, after: int) -> AsyncIterator[list[Json]]:
        while (info := await self.info()).status in _BUSY or after != info.cursor:
            page = await self._place.ask("events", after=after, wait=True)
            after = page["next"]
            yield page["events"]

    async def files(self, change_set: ChangeSet | str | None = None) -> list[Json]:
        """Those that a change set changes. Here and below, none means the latest."""
        return [*(await self._place.ask("change_set", changeSet=_named(change_set)))["files"]]

    async def patch(self, change_set: ChangeSet | str | None = None) -> bytes:
        """For `git apply` on the base commit."""
        pieces: list[bytes] = []
        await self._place.ask("patch", None, pieces.append, changeSet=_named(change_set))
        return b"".join(pieces)

    async def delegate(
        self,
        kind: Literal["review", "test", "research", "security", "integration"],
        message: str | None = None,
        *,
        change_set: ChangeSet | str | None = None,
        **options: Unpack[AgentOptions],
    ) -> "AsyncAgentSession":
        """Starts a child, which has this session's options unless it is given its own."""
        fields = _fields(options) | {"changeSet": change_set and _named(change_set)}
        child = await self._place.ask("delegate", kind=kind, message=message, **fields)
        return AsyncAgentSession(self._place.channel, child["id"])

    async def approve(self, commit: ChangeSet | str) -> None:
        """Only this very commit can then be merged."""
        exact = commit.commit if isinstance(commit, ChangeSet) else commit
        await self._place.ask("approve", commit=exact)

    async def withdraw(self) -> None:
        """Takes the approval back."""
        await self._place.ask("withdraw")

    async def _outcome(self, step: str, shaped: Json) -> AgentSessionInfo:
        while shaped[step]["status"] == "pending" and not shaped["failure"]:
            await self._place.ask("events", after=shaped["cursor"], wait=True)
            shaped = await self._place.ask("session")
        if why := shaped[step]["message"] or shaped["failure"]:
            raise Conflict(f"the {step} failed: {why}", "failed")
        return read(AgentSessionInfo, shaped)

    async def deliver(
        self,
        change_set: ChangeSet | str | None = None,
        *,
        title: str | None = None,
        body: str | None = None,
        force: bool = False,
    ) -> AgentSessionInfo:
        """Returns once it is pushed, and has a pull request. `force` replaces others' pushes."""
        fields = {"changeSet": _named(change_set), "title": title, "body": body, "force": force}
        return await self._outcome("delivery", await self._place.ask("deliver", **fields))

    async def merge(
        self, method: Literal["merge", "squash", "rebase"] = "merge"
    ) -> AgentSessionInfo:
        """Returns once it is merged."""
        return await self._outcome("merge", await self._place.ask("merge", method=method))

    async def close(self) -> None:
        """Cancels its turns and its children's, and takes no more. All else about it stays."""
        await self._place.ask("close")


class AsyncAgents:
    """One tenant's agent sessions and connections. A client's `agents` is one."""

    def __init__(self, channel: Channel) -> None:
        self._root = ResourceRef(channel, {})

    async def create(
        self,
        repository: str,
        message: str | None = None,
        *,
        base: str | None = None,
        commit: str | None = None,
        branch: str | None = None,
        author: str | None = None,
        requires: Sequence[str] | None = None,
        **options: Unpack[AgentOptions],
    ) -> AsyncAgentSession:
        """Returns at once, while the repository is cloned. `message` is its first turn."""
        fields = {"repository": repository, "message": message, "base": base, "commit": commit}
        given = {"branch": branch, "author": author, "requires": requires, **_fields(options)}
        made = await self._root.ask("create", **fields, **given)
        return AsyncAgentSession(self._root.channel, made["id"])

    async def get(self, session_id: str) -> AsyncAgentSession:
        found = await self._root.ask("session", id=session_id)
        return AsyncAgentSession(self._root.channel, found["id"])

    async def list(self) -> builtins.list[AgentSessionSummary]:
        """The newest first."""
        found: builtins.list[AgentSessionSummary] = []
        while True:
            page = await self._root.ask("sessions", before=found[-1].id if found else None)
            if not page["sessions"]:
                return found
            found += (read(AgentSessionSummary, each) for each in page["sessions"])

    async def delete(self, session_id: str) -> None:
        """Erases its journal, files and children. What it delivered stays on GitHub."""
        await self._root.ask("delete", id=session_id)

    async def connect(self, service: str, secret: str, *, name: str | None = None) -> Connection:
        """Stores a secret, which no call ever gives back."""
        stored = await self._root.ask("connect", service=service, secret=secret, name=name)
        return read(Connection, stored)

    async def connections(self) -> builtins.list[Connection]:
        listed = await self._root.ask("connections")
        return [read(Connection, each) for each in listed["connections"]]

    async def rotate(self, name: str, secret: str) -> Connection:
        """Turns that are running go on with the new secret."""
        return read(Connection, await self._root.ask("rotate", name=name, secret=secret))

    async def validate(self, name: str) -> Connection:
        return read(Connection, await self._root.ask("validate", name=name))

    async def revoke(self, name: str) -> Connection:
        """Erases its secret, and cancels the turns that are using it."""
        return read(Connection, await self._root.ask("revoke", name=name))
