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
    """The keyword arguments that configure an agent session."""

    harness: str | None
    """The agent to run: "codex", "claude", "gemini" or "command"."""
    model: str | None
    """The model. Defaults to the CLI's own choice. A command gets it as AGENT_MODEL."""
    command: Sequence[str] | None
    """For the "command" harness, the program and its arguments."""
    connections: Sequence[str] | None
    """The names of the connections to use. Defaults to the tenant's only one for GitHub, and its
    only one for the harness.
    """
    policy: Policy | None
    """What else a turn may reach on the network, such as "npm". Defaults to "deny-all"."""
    limits: LimitValues | None
    """The limits of each turn."""
    timeout: Seconds | None
    """The time for each turn: seconds, or text such as "10m". Defaults to an hour."""
    title: str | None
    """The title of the delivered commit. Defaults to the first message's first line."""
    idempotency_key: str | None
    """Repeating a call with the same key changes nothing. Defaults to a random key."""


def _fields(options: Mapping[str, Any]) -> Json:
    fields = named_fields(options, AgentOptions.__optional_keys__)
    fields["timeoutMs"] = milliseconds(fields.pop("timeout", None))
    return fields | {"limits": limit_fields(fields.get("limits")) or None}


def _named(change_set: ChangeSet | str | None) -> str:
    return change_set.id if isinstance(change_set, ChangeSet) else change_set or "latest"


class AsyncAgentSession:
    """A coding agent working on a repository. It keeps working even if nobody follows it."""

    def __init__(self, channel: Channel, session_id: str) -> None:
        self.id = session_id
        """The session's id."""
        self._place = ResourceRef(channel, {"id": session_id})

    def __repr__(self) -> str:
        return f"<agent session {self.id}>"

    async def info(self) -> AgentSessionInfo:
        """Get the session's current state."""
        return read(AgentSessionInfo, await self._place.ask("session"))

    async def send(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Send the agent a message, and return the queued turn without waiting for it.

        Args:
            text: The message.
            idempotency_key: Repeating the call with the same key queues no second turn.
        """
        return read(Turn, await self._place.ask("send", text=text, idempotencyKey=idempotency_key))

    async def cancel(self, turn: Turn | int) -> Turn:
        """Cancel a turn, and return it once it has ended. It may have ended already.

        Args:
            turn: The turn or its id.
        """
        place = self._place.within(turn=str(turn.id if isinstance(turn, Turn) else turn))
        shaped = await place.ask("cancel")
        while shaped["status"] in ("running", "capturing"):
            shaped = await place.ask("turn", wait=True)
        return read(Turn, shaped)

    async def wait(self) -> AgentSessionInfo:
        """Wait until no turn, delivery or merge is left to do, and return the session's state."""
        while (info := await self.info()).status in _BUSY:
            await self._place.ask("events", after=info.cursor, wait=True)
        return info

    async def events(self, after: int = 0) -> AsyncIterator[Json]:
        """Yield the session's past events, and then new ones until it has nothing left to do.

        Args:
            after: Skip the events up to and including this cursor.
        """
        async for page in self._pages(after):
            for event in page:
                yield event

    async def _pages(self, after: int) -> AsyncIterator[list[Json]]:
        while (info := await self.info()).status in _BUSY or after != info.cursor:
            page = await self._place.ask("events", after=after, wait=True)
            after = page["next"]
            yield page["events"]

    async def files(self, change_set: ChangeSet | str | None = None) -> list[Json]:
        """List the files that a change set changes.

        Args:
            change_set: The change set or its id. Defaults to the latest.
        """
        return [*(await self._place.ask("change_set", changeSet=_named(change_set)))["files"]]

    async def patch(self, change_set: ChangeSet | str | None = None) -> bytes:
        """Get a change set's patch, which `git apply` accepts on the base commit.

        Args:
            change_set: The change set or its id. Defaults to the latest.
        """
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
        """Start a child session on a copy of a change set, and return it.

        Args:
            kind: The child's task, which sets the form of its `result`.
            message: Instructions for the child. "research" needs them.
            change_set: The change set or its id. Defaults to the latest.
            **options: The keys of `AgentOptions`. By default the child has this session's.
        """
        fields = _fields(options) | {"changeSet": change_set and _named(change_set)}
        child = await self._place.ask("delegate", kind=kind, message=message, **fields)
        return AsyncAgentSession(self._place.channel, child["id"])

    async def approve(self, commit: ChangeSet | str) -> None:
        """Approve one commit for merging. No other commit can then be merged.

        Args:
            commit: A change set, or the hash of its commit.
        """
        exact = commit.commit if isinstance(commit, ChangeSet) else commit
        await self._place.ask("approve", commit=exact)

    async def withdraw(self) -> None:
        """Withdraw the approval."""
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
        """Push a change set and open a draft pull request, or update the existing one.

        Args:
            change_set: The change set or its id. Defaults to the latest.
            title: The pull request's title.
            body: The pull request's description.
            force: Whether to replace commits that others pushed to the session's branch.

        Returns:
            The session's state, once the delivery is done.

        Raises:
            Conflict: The delivery failed.
        """
        fields = {"changeSet": _named(change_set), "title": title, "body": body, "force": force}
        return await self._outcome("delivery", await self._place.ask("deliver", **fields))

    async def merge(
        self, method: Literal["merge", "squash", "rebase"] = "merge"
    ) -> AgentSessionInfo:
        """Merge the delivered commit, and wait until that is done.

        Args:
            method: How GitHub merges the pull request.

        Returns:
            The session's state after the merge.

        Raises:
            Conflict: The approval or a required verdict is missing (`gate`), or the merge `failed`.
        """
        return await self._outcome("merge", await self._place.ask("merge", method=method))

    async def close(self) -> None:
        """Cancel the session's and its children's turns, and accept no more. Nothing is erased."""
        await self._place.ask("close")


class AsyncAgents:
    """One tenant's agent sessions and stored credentials. Get it from a client's `agents`."""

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
        """Start an agent session. This returns at once, while the repository is being cloned.

        Args:
            repository: The GitHub repository, as `owner/name` or a URL.
            message: The task for the first turn.
            base: The branch to start from. Defaults to the repository's default branch.
            commit: The commit on `base` to start from. Defaults to the latest.
            branch: The branch to deliver to. Defaults to one under `sandbin/`.
            author: The author of the delivered commit. Defaults to sandbin.
            requires: The kinds of child session, such as "review", that must agree to a merge.
            **options: `harness`, `model` and the other keys of `AgentOptions`.

        Raises:
            BadRequest: An argument is invalid.
        """
        fields = {"repository": repository, "message": message, "base": base, "commit": commit}
        given = {"branch": branch, "author": author, "requires": requires, **_fields(options)}
        made = await self._root.ask("create", **fields, **given)
        return AsyncAgentSession(self._root.channel, made["id"])

    async def get(self, session_id: str) -> AsyncAgentSession:
        """Return the existing session with this id.

        Raises:
            NotFound: There is no such session.
        """
        found = await self._root.ask("session", id=session_id)
        return AsyncAgentSession(self._root.channel, found["id"])

    async def list(self) -> builtins.list[AgentSessionSummary]:
        """List all of the tenant's sessions, newest first."""
        found: builtins.list[AgentSessionSummary] = []
        while True:
            page = await self._root.ask("sessions", before=found[-1].id if found else None)
            if not page["sessions"]:
                return found
            found += (read(AgentSessionSummary, each) for each in page["sessions"])

    async def delete(self, session_id: str) -> None:
        """Erase a session's events, files and children. What it delivered stays on GitHub.

        Args:
            session_id: The session's id.
        """
        await self._root.ask("delete", id=session_id)

    async def connect(self, service: str, secret: str, *, name: str | None = None) -> Connection:
        """Check a secret with its service, and store it as a connection. No call returns it.

        Args:
            service: The service, such as "github", "codex", "anthropic" or "gemini".
            secret: The token or API key. It is not stored if the service rejects it.
            name: A name for the connection.
        """
        stored = await self._root.ask("connect", service=service, secret=secret, name=name)
        return read(Connection, stored)

    async def connections(self) -> builtins.list[Connection]:
        """List the tenant's connections, without their secrets."""
        listed = await self._root.ask("connections")
        return [read(Connection, each) for each in listed["connections"]]

    async def rotate(self, name: str, secret: str) -> Connection:
        """Replace a connection's secret. Running turns continue with the new one.

        Args:
            name: The connection's name.
            secret: The new secret. The old one is erased.
        """
        return read(Connection, await self._root.ask("rotate", name=name, secret=secret))

    async def validate(self, name: str) -> Connection:
        """Check the connection called `name` with its service again, and return its state."""
        return read(Connection, await self._root.ask("validate", name=name))

    async def revoke(self, name: str) -> Connection:
        """Erase the secret of the connection called `name`, and cancel the turns that use it."""
        return read(Connection, await self._root.ask("revoke", name=name))
