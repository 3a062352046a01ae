"""Queues, cancels and finishes turns.

Every turn ends through `finish_turn`, which also records a child session's result.
"""

import contextlib

from sandbin._errors import Conflict, NotFound
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.session.contracts import InvalidResult, read_result
from sandbin.agents.session.journal import MAX_BYTES, LockedJournal
from sandbin.agents.session.state import is_merged, is_pending
from sandbin.model.wire import Json

_MAX_TURNS = 1000
_MAX_QUEUED = 64


def check_usable(state: Json) -> None:
    if state["failure"]:
        raise Conflict(f"this session has failed: {state['failure']}", "failed")


def queue_turn(journal: LockedJournal, text: str | None, terminal: Json | None = None) -> None:
    check_usable(state := journal.state)
    turns = state["turns"]
    if state["closed"]:
        raise Conflict("this session is closed; start another", "failed")
    if len(turns) >= _MAX_TURNS or journal.bytes >= MAX_BYTES:
        raise Conflict("this session's journal is full; start another", "quota")
    if sum(turn["status"] == "queued" for turn in turns) >= _MAX_QUEUED:
        raise Conflict(f"this session has {_MAX_QUEUED} turns queued; wait for one", "quota")
    if is_merged(state) and not is_pending(state.get("rebase")):  # it goes on from the new base
        jobs.add(journal, "rebase", journal.add("rebase_requested"))
    cause = journal.add("turn_queued", turn=len(turns) + 1, text=text, terminal=terminal)
    is_anywhere = terminal or state.get("image")  # an image may have its own CLI
    jobs.add(journal, "turn", cause, "" if is_anywhere else HARNESSES[state["harness"]].program)


def _result(state: Json, outcome: str, message: str | None, answer: str) -> Json:
    try:
        if outcome != "completed":
            raise InvalidResult(f"its turn ended as {outcome}. {message or ''}".rstrip())
        value = read_result(state["kind"], state["baseCommit"], answer)
    except InvalidResult as why:
        return {"status": "failed", "value": None, "message": str(why)}
    return {"status": "valid", "value": value, "message": None}


def finish_turn(
    journal: LockedJournal,
    number: int,
    outcome: str,
    message: str | None,
    answer: str = "",
    **facts: object,
) -> None:
    state = journal.state
    turn, facts = state["turns"][number - 1], {"exitCode": None, "denied": []} | facts
    journal.add("turn_finished", turn=number, outcome=outcome, message=message, **facts)
    (jobs.pass_to_capture if turn["startedAt"] else jobs.remove)(journal, turn["cursor"])
    if state["parent"] and number == 1:
        journal.add("result_settled", result=(result := _result(state, outcome, message, answer)))
        with contextlib.suppress(NotFound):
            parent = LockedJournal(journal.sql, journal.tenant, state["parent"])
            parent.add("child_finished", child=journal.id, result=result)


def cancel_turn(journal: LockedJournal, turn: Json, why: str = "It had not begun.") -> None:
    """Cancel a turn. A running turn is only flagged, and the process that runs it stops it."""
    if turn["status"] == "queued":
        finish_turn(journal, turn["id"], "cancelled", why)
    elif turn["status"] == "running" and jobs.cancel(journal, turn["cursor"]):
        journal.add("cancel_requested", turn=turn["id"])


def close(journal: LockedJournal) -> None:
    if not journal.state["closed"]:
        for turn in journal.state["turns"]:
            cancel_turn(journal, turn)
        journal.add("session_closed")
    for child in journal.state["children"]:  # done last, since children write to this journal
        with contextlib.suppress(NotFound):
            close(LockedJournal(journal.sql, journal.tenant, child["id"]))
