"""Finds a session, and prints its journal as a transcript."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Iterator

from sandbin._errors import BadRequest, NotFound
from sandbin._units import quote
from sandbin.cli.support.actions import escape_unprintable, say
from sandbin.client.agents.asynchronous import AsyncAgents, AsyncAgentSession
from sandbin.model.wire import Json

_ID_CHARACTERS = 36
_TOOL_CHARACTERS = 300
_NOT_OF_A_TURN = ("turn_queued", "session_failed")  # turn_finished gives the reason
_LAST_OF_A_TURN = ("changes_captured", "capture_failed")
_REMARKS = {
    "session_provisioned": "cloned {base} at {baseCommit:.12}",
    "session_failed": "the session failed: {message}",
    "session_closed": "the session was closed",
    "agent_error": "the agent reports: {text}",
    "capture_failed": "{message}",
    "job_delayed": "its {job} job waits: {message}",
    "child_started": "{child[kind]} child {child[id]} began",
    "child_finished": "child {child} returned a {result[status]} result",
    "approved": "commit {commit:.12} was approved",
    "gate_closed": "{message}",
    "delivered": "delivered as {pullRequest[url]}",
    "delivery_failed": "the delivery failed: {message}",
    "agent_plan": "its plan: {text}",
    "rebased": "rebased onto {baseCommit:.12}",
    "rebase_failed": "the rebase failed: {message}",
    "repository_renamed": "the repository is now {repository}",
    "pull_request_closed": "its pull request was closed",
    "merged_elsewhere": "merged on GitHub, as {mergeCommit:.12}",
    "merged": "merged as {mergeCommit:.12}",
    "merge_failed": "the merge failed: {message}",
}


async def find(agents: AsyncAgents, start: str) -> AsyncAgentSession:
    if len(start := start.strip().lower()) >= _ID_CHARACTERS:
        return await agents.get(start)
    ids = [each.id for each in await agents.list() if start and each.id.startswith(start)]
    if not ids:
        raise NotFound(f"there is no session {quote(start)}")
    if len(ids) > 1:
        raise BadRequest(f"{len(ids)} sessions start with {start}; give more of the id")
    return await agents.get(ids[0])


def _remark(event: Json) -> str | None:
    match event["type"]:
        case "turn_queued":
            return f"turn {event['turn']}: {(event['text'] or 'a terminal')[:_TOOL_CHARACTERS]}"
        case "turn_finished":
            return f"turn {event['turn']} {event['outcome']}. {event['message'] or ''}".rstrip()
        case "changes_captured" if found := event["changeSet"]:
            files = "1 file" if found["fileCount"] == 1 else "{fileCount} files"
            figures = files + ", +{additions} -{deletions}"
            return f"commit {{commit:.12}}, change set {{id:.12}}: {figures}".format_map(found)
        case "changes_captured":
            return "nothing is changed"
        case "tool_called":
            return f"{event['name']}: {event['input'][:_TOOL_CHARACTERS]}"
    return _REMARKS.get(event["type"], "").format_map(event)


def show(event: Json, *, as_json: bool) -> None:
    """Prints an event. The agent's messages go to stdout, and status lines to stderr."""
    if as_json:
        print(json.dumps(event), flush=True)
    elif event["type"] == "agent_message":
        print(escape_unprintable(event["text"], keep="\n\t"), flush=True)
    elif event["type"] == "agent_output":
        stream = sys.stdout if event["stream"] == "stdout" else sys.stderr
        print(escape_unprintable(event["text"], keep="\n\t"), end="", file=stream, flush=True)
    elif remark := _remark(event):
        say(escape_unprintable(" ".join(remark.split())))


@contextlib.contextmanager
def left_running(session: AsyncAgentSession) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        say(f"the agent goes on; to stop it, run: sandbin agent cancel {session.id[:8]}")
        raise


async def mention_wait(session: AsyncAgentSession, number: int) -> None:
    if any(t.status in ("queued", "running") for t in (await session.info()).turns[: number - 1]):
        say(f"turn {number} waits for those before it")


async def follow_turn(session: AsyncAgentSession, number: int, after: int, *, as_json: bool) -> int:
    """Prints a turn's events until it ends, and returns the exit status."""
    await mention_wait(session, number)
    with left_running(session):
        async for event in session.events(after):
            if event.get("turn", number) == number and event["type"] not in _NOT_OF_A_TURN:
                show(event, as_json=as_json)
            if event.get("turn") == number and event["type"] in _LAST_OF_A_TURN:
                break
    return int((await session.info()).turns[number - 1].status != "completed")
