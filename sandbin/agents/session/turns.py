"""Queues, cancels and finishes turns.

Every turn ends through `finish_turn`, which also records a child session's result.
"""

import contextlib

from sandbin._errors import Conflict, NotFound
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.session.contracts import InvalidResult, read_result
from sandbin.agents.session.journal import MAX_BYTES, LockedJournal
from sandbin.agents.session.state import is_merged
from sandbin.model.wire import Json

_MAX_TURNS = 1000
_MAX_QUEUED = 64


def check_usable(state: Json) -> None:
    if state["failure"]:
        raise Conflict(f"this session has failed: {state['failure']}", "failed")


def queue_turn(entry: LockedJournal, text: str | None, terminal: Json | None = None) -> None:
    check_usable(state := entry.state)
    turns = state["turns"]
    if state["closed"] or is_merged(state):
        over = "closed" if state["closed"] else "merged"
        raise Conflict(f"this session is {over}; start another", "failed")
    if len(turns) >= _MAX_TURNS or entry.bytes >= MAX_BYTES:
        raise Conflict("this session's journal is full; start another", "quota")
    if sum(turn["status"] == "queued" for turn in turns) >= _MAX_QUEUED:
        raise Conflict(f"this session has {_MAX_QUEUED} turns queued; wait for one", "quota")
    cause = entry.add("turn_queued", turn=len(turns) + 1, text=text, terminal=terminal)
    jobs.add(entry, "turn", cause, "" if terminal else HARNESSES[state["harness"]].program)


def _result(state: Json, outcome: str, message: str | None, answer: str) -> Json:
    try:
        if outcome != "completed":
            raise InvalidResult(f"its turn ended as {outcome}. {message or ''}".rstrip())
        value = read_result(state["kind"], state["baseCommit"], answer)
    except InvalidResult as why:
        return {"status": "failed", "value": None, "message": str(why)}
    return {"status": "valid", "value": value, "message": None}


def finish_turn(
    entry: LockedJournal,
    number: int,
    outcome: str,
    message: str | None,
    answer: str = "",
    **facts: object,
) -> None:
    state = entry.state
    turn, facts = state["turns"][number - 1], {"exitCode": None, "denied": []} | facts
    entry.add("turn_finished", turn=number, outcome=outcome, message=message, **facts)
    (jobs.pass_to_capture if turn["startedAt"] else jobs.remove)(entry, turn["cursor"])
    if state["parent"] and number == 1:
        entry.add("result_settled", result=(result := _result(state, outcome, message, answer)))
        with contextlib.suppress(NotFound):
            parent = LockedJournal(entry.sql, entry.tenant, state["parent"])
            parent.add("child_finished", child=entry.id, result=result)


def cancel_turn(entry: LockedJournal, turn: Json, why: str = "It had not begun.") -> None:
    """Cancel a turn. A running turn is only flagged, and the process that runs it stops it."""
    if turn["status"] == "queued":
        finish_turn(entry, turn["id"], "cancelled", why)
    elif turn["status"] == "running" and jobs.cancel(entry, turn["cursor"]):
        entry.add("cancel_requested", turn=turn["id"])


def close(entry: LockedJournal) -> None:
    if not entry.state["closed"]:
        for turn in entry.state["turns"]:
            cancel_turn(entry, turn)
        entry.add("session_closed")
    for child in entry.state["children"]:  # done last, since children write to this journal
        with contextlib.suppress(NotFound):
            close(LockedJournal(entry.sql, entry.tenant, child["id"]))
