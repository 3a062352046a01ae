"""Agent sessions and connections, for async code."""

import asyncio
import builtins
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from sandbin._errors import Conflict
from sandbin.client.agents import local_git
from sandbin.client.agents.channel import AgentChannel
from sandbin.client.workspaces.arguments import (
    Seconds,
    known_options,
    limit_fields,
    milliseconds,
    setup_fields,
)
from sandbin.model.agents import (
    AgentSessionInfo,
    AgentSessionState,
    AgentSessionSummary,
    ChangeSet,
    Connection,
    Turn,
)
from sandbin.model.limits import LimitValues
from sandbin.model.operations import agents as api
from sandbin.model.wire import Json
from sandbin.model.workspaces import Policy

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
    image: str | None
    """A stored image for its turns, in place of the host's software."""
    setup: Mapping[str, Any] | None
    """A command to run in the clone before the first turn: its `command`, `args`, `env`, `policy`
    and `limits`. What it installs lasts.
    """
    env: Mapping[str, str] | None
    """Variables for the setup and every turn. They are stored as plain text."""
    title: str | None
    """The title of the delivered commit. Defaults to the first message's first line."""
    idempotency_key: str | None
    """Repeating a call with the same key changes nothing. Defaults to a random key."""


def _fields(options: Mapping[str, Any]) -> Json:
    fields = known_options(options, AgentOptions)
    fields.pop("idempotency_key", None)
    fields["timeout_ms"] = milliseconds(fields.pop("timeout", None))
    fields["setup"] = setup_fields(fields.get("setup"))
    return fields | {"limits": limit_fields(fields.get("limits")) or None}


def _named(change_set: ChangeSet | str | None) -> str:
    return change_set.id if isinstance(change_set, ChangeSet) else change_set or "latest"


class AsyncAgentSession:
    """A coding agent working on a repository. It keeps working even if nobody follows it."""

    def __init__(self, channel: AgentChannel, session_id: str) -> None:
        self.id = session_id
        """The session's id."""
        self._channel = channel

    def __repr__(self) -> str:
        return f"<agent session {self.id}>"

    async def info(self) -> AgentSessionInfo:
        """Get the session's current state."""
        return (await self._state()).info()

    async def _state(self) -> AgentSessionState:
        return await self._channel.ask(api.GetAgentSession(id=self.id))

    async def _events_after(self, cursor: int) -> api.JournalPage:
        return await self._channel.ask(api.ReadJournal(id=self.id, after=cursor, wait=True))

    async def send(self, text: str, *, idempotency_key: str | None = None) -> Turn:
        """Send the agent a message, and return the queued turn without waiting for it.

        Args:
            text: The message.
            idempotency_key: Repeating the call with the same key queues no second turn.
        """
        return await self._channel.ask(api.SendMessage(id=self.id, text=text), key=idempotency_key)

    async def cancel(self, turn: Turn | int) -> Turn:
        """Cancel a turn, and return it once it has ended. It may have ended already.

        Args:
            turn: The turn or its id.
        """
        turn = await self._channel.ask(
            api.CancelTurn(id=self.id, turn=turn.id if isinstance(turn, Turn) else turn)
        )
        while turn.status in ("running", "capturing"):
            turn = await self._channel.ask(api.GetTurn(id=self.id, turn=turn.id, wait=True))
        return turn

    async def wait(self) -> AgentSessionInfo:
        """Wait until no turn, rebase, delivery or merge is left, and return the session's state."""
        while (info := await self.info()).status in _BUSY:
            await self._events_after(info.cursor)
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
            page = await self._events_after(after)
            after = page.next
            yield page.events

    async def files(self, change_set: ChangeSet | str | None = None) -> list[Json]:
        """List the files that a change set changes.

        Args:
            change_set: The change set or its id. Defaults to the latest.
        """
        return (
            await self._channel.ask(api.GetChangeSet(id=self.id, change_set=_named(change_set)))
        ).files

    async def patch(self, change_set: ChangeSet | str | None = None) -> bytes:
        """Get a change set's patch, which `git apply` accepts on the base commit.

        Args:
            change_set: The change set or its id. Defaults to the latest.
        """
        pieces: list[bytes] = []
        asked = api.GetPatch(id=self.id, change_set=_named(change_set))
        await self._channel.ask(asked, sink=pieces.append)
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
        fields: Json = _fields(options) | {"change_set": change_set and _named(change_set)}
        asked = api.Delegate(id=self.id, kind=kind, message=message, **fields)
        child = await self._channel.ask(asked, key=options.get("idempotency_key"))
        return AsyncAgentSession(self._channel, child.id)

    async def approve(self, commit: ChangeSet | str) -> None:
        """Approve one commit for merging. No other commit can then be merged.

        Args:
            commit: A change set, or the hash of its commit.
        """
        exact = commit.commit if isinstance(commit, ChangeSet) else commit
        await self._channel.ask(api.Approve(id=self.id, commit=exact))

    async def withdraw(self) -> None:
        """Withdraw the approval."""
        await self._channel.ask(api.Withdraw(id=self.id))

    async def _outcome(
        self, name: str, asked: api.OnAgentSession[AgentSessionState]
    ) -> AgentSessionInfo:
        state = await self._channel.ask(asked)
        while True:
            steps = {"delivery": state.delivery, "merge": state.merge}
            step = (steps | {"rebase": state.rebase, "refresh": state.refresh})[name] or {}
            if state.failure or step.get("status") == "failed":
                why = step.get("message") or state.failure or "its journal has the cause"
                raise Conflict(f"the {name} failed: {why}", "failed")
            if step.get("status") != "pending":
                return state.info()
            await self._events_after(state.cursor)
            state = await self._state()

    async def deliver(
        self,
        change_set: ChangeSet | str | None = None,
        *,
        title: str | None = None,
        body: str | None = None,
        force: bool = False,
        connection: str | None = None,
    ) -> AgentSessionInfo:
        """Push a change set and open a draft pull request, or update the existing one.

        Args:
            change_set: The change set or its id. Defaults to the latest.
            title: The pull request's title.
            body: The pull request's description.
            force: Whether to replace commits that others pushed to the session's branch.
            connection: The GitHub connection to use from now on. Defaults to the session's, or
                else to the tenant's only one.

        Returns:
            The session's state, once the delivery is done.

        Raises:
            Conflict: The delivery failed.
        """
        fields: Json = {"change_set": _named(change_set), "title": title, "body": body}
        asked = api.Deliver(id=self.id, force=force, connection=connection, **fields)
        return await self._outcome("delivery", asked)

    async def merge(
        self,
        method: Literal["merge", "squash", "rebase"] = "merge",
        *,
        require_latest: bool = False,
    ) -> AgentSessionInfo:
        """Merge the delivered commit, and wait until that is done.

        Args:
            method: How GitHub merges the pull request.
            require_latest: Refuse if a turn is under way, or the session has newer work than the
                approved commit. By default that commit is merged all the same.

        Returns:
            The session's state after the merge.

        Raises:
            Conflict: The approval or a required verdict is missing (`gate`), or the merge `failed`.
        """
        asked = api.Merge(id=self.id, method=method)
        if require_latest:  # an older server would refuse the field
            asked = asked.replace(require_latest=True)
        return await self._outcome("merge", asked)

    async def rebase(self, folder: Path | None = None) -> AgentSessionInfo:
        """Move the work onto the base branch's latest commit. This withdraws the approval.

        Args:
            folder: The local repository, if the session began from one.

        Returns:
            The state once the files are moved. If `rebase["conflicts"]` has any, the agent has
            been given a turn to resolve them; `wait` for it.

        Raises:
            Conflict: The rebase failed, or a delivery or a merge is under way.
        """
        if not folder:
            return await self._outcome("rebase", api.Rebase(id=self.id))
        base = str((await self._state()).base)
        async with local_git.uploaded(self._channel.plain, Path(folder), base, None) as bundle:
            return await self._outcome("rebase", api.Rebase(id=self.id, bundle=bundle))

    async def refresh(self) -> AgentSessionInfo:
        """Look at the base branch and the pull request again, and return the session's state.

        Raises:
            Conflict: The repository could not be reached.
        """
        return await self._outcome("refresh", api.Refresh(id=self.id))

    async def make_branch(self, folder: Path, name: str | None = None) -> str:
        """Put the latest change set on a branch in a local repository, and return its name.

        Args:
            folder: A repository that has the base commit. Its files and its index are left alone.
            name: The branch. Defaults to the session's own.

        Raises:
            BadRequest: It lacks the base commit, or the branch has other work.
        """
        state = await self._state()
        name, patch = name or state.branch, await self.patch(state.change_set)
        await asyncio.to_thread(local_git.write_branch, Path(folder), name, state, patch)
        return name

    async def close(self) -> None:
        """Cancel the session's and its children's turns, and accept no more. Nothing is erased."""
        await self._channel.ask(api.CloseAgentSession(id=self.id))


class AsyncAgents:
    """One tenant's agent sessions and stored credentials. Get it from a client's `agents`."""

    def __init__(self, channel: AgentChannel) -> None:
        self._channel = channel

    async def create(
        self,
        repository: str | Path,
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
            repository: `owner/name` on GitHub, an https:// URL that needs no login, or the `Path`
                of a local repository, whose committed work on `base` is uploaded.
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
        fields: Json = _fields(options) | {"branch": branch, "author": author, "requires": requires}
        key = options.get("idempotency_key")
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(folder := repository, Path):
                base = base or await asyncio.to_thread(local_git.current_branch, folder)
                uploading = local_git.uploaded(self._channel.plain, folder, base, key)
                fields["bundle"] = await stack.enter_async_context(uploading)
                repository = folder.resolve().name
            asked = api.CreateAgentSession(
                repository=str(repository), message=message, base=base, commit=commit, **fields
            )
            made = await self._channel.ask(asked, key=key)
        return AsyncAgentSession(self._channel, made.id)

    async def get(self, session_id: str) -> AsyncAgentSession:
        """Return the existing session with this id.

        Raises:
            NotFound: There is no such session.
        """
        found = await self._channel.ask(api.GetAgentSession(id=session_id))
        return AsyncAgentSession(self._channel, found.id)

    async def list(self) -> builtins.list[AgentSessionSummary]:
        """List all of the tenant's sessions, newest first."""
        found: builtins.list[AgentSessionSummary] = []
        asked = api.ListAgentSessions()
        while page := await self._channel.ask(asked):
            found += page
            asked = api.ListAgentSessions(before=page[-1].id)
        return found

    async def delete(self, session_id: str) -> None:
        """Erase a session's events, files and children. What it delivered stays on GitHub.

        Args:
            session_id: The session's id.
        """
        await self._channel.ask(api.DeleteAgentSession(id=session_id))

    async def connect(self, service: str, secret: str, *, name: str | None = None) -> Connection:
        """Check a secret with its service, and store it as a connection. No call returns it.

        Args:
            service: The service, such as "github", "codex", "anthropic" or "gemini".
            secret: The token or API key. It is not stored if the service rejects it.
            name: A name for the connection.
        """
        return await self._channel.ask(api.Connect(service=service, secret=secret, name=name))

    async def connections(self) -> builtins.list[Connection]:
        """List the tenant's connections, without their secrets."""
        return await self._channel.ask(api.ListConnections())

    async def rotate(self, name: str, secret: str) -> Connection:
        """Replace a connection's secret. Running turns continue with the new one.

        Args:
            name: The connection's name.
            secret: The new secret. The old one is erased.
        """
        return await self._channel.ask(api.RotateConnection(name=name, secret=secret))

    async def validate(self, name: str) -> Connection:
        """Check the connection called `name` with its service again, and return its state."""
        return await self._channel.ask(api.ValidateConnection(name=name))

    async def revoke(self, name: str) -> Connection:
        """Erase the secret of the connection called `name`, and cancel the turns that use it."""
        return await self._channel.ask(api.RevokeConnection(name=name))
