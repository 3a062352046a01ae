"""Computes a session's state from its events. No I/O.

The state is plain JSON. Only `apply` changes it, so it can be rebuilt from the journal alone.
"""

from collections.abc import Iterable

from sandbin.model.agents import AgentSessionState, AgentSessionSummary
from sandbin.model.schema import from_json
from sandbin.model.wire import Json

UNFINISHED = ("queued", "running", "capturing")
_FAVOURABLE = ("approve", "passed", "clear", "integrated")
_SUMMARY_CHARACTERS = 300
_ENVELOPE = ("type", "cursor", "at")
_EMPTY = ("changeSet", "approval", "delivery", "merge", "result", "conversation", "failure")


def find(items: Iterable[Json], wanted: object) -> Json | None:
    return next((item for item in items if item["id"] == wanted), None)


def turn_at(state: Json, cursor: int) -> Json:
    """Return the turn that was queued by the event at `cursor`."""
    turns: list[Json] = state["turns"]
    return next(turn for turn in turns if turn["cursor"] == cursor)


def _of_a_turn(state: Json, kind: str, turn: Json, event: Json) -> None:
    match kind:
        case "turn_started":
            turn |= {"status": "running", "startedAt": event["at"]}
        case "terminal_opened":
            turn["process"] = event["process"]
        case "checkpoint_saved":
            state["conversation"] = event["conversation"]
        case "turn_finished":
            turn |= {"outcome": event["outcome"], "message": event["message"]}
            turn["status"] = "capturing" if turn["startedAt"] else event["outcome"]
            turn["finishedAt"] = event["at"]
        case "changes_captured":
            found = event["changeSet"]
            turn["status"] = turn["outcome"]
            turn["changeSet"] = state["changeSet"] = found and found["id"]
            if found and not find(state["changeSets"], found["id"]):
                state["changeSets"].append(found | {"turn": turn["id"], "createdAt": event["at"]})
        case "capture_failed":
            turn |= {"status": "failed", "message": event["message"]}
            state["changeSet"] = None


def _of_the_gate(state: Json, kind: str, facts: Json, event: Json) -> None:
    match kind:
        case "approved":
            state["approval"] = facts | {"at": event["at"]}
        case "gate_closed":
            state["approval"] = None
        case "delivery_requested":
            ordered = {name: facts[name] for name in ("changeSet", "commit")}
            state["delivery"] = ordered | {"status": "pending", "message": None}
            state["sent"] = [*dict.fromkeys([*state["sent"], facts["commit"]])]
        case "branch_pushed":
            state["pushed"] = facts["commit"]
        case "delivered":
            state["delivery"]["status"], state["pullRequest"] = "delivered", facts["pullRequest"]
        case "delivery_failed":
            state["delivery"] |= {"status": "failed", **facts}
        case "merge_requested":
            state["merge"] = facts | {"status": "pending", "message": None, "mergeCommit": None}
        case "merged":
            state["merge"] |= {"status": "merged", **facts}
        case "merge_failed":
            state["merge"] |= {"status": "failed", **facts}


def _in_brief(result: Json) -> Json:
    """Summarize a child's result for its parent's state.

    The state is read on every request, so only the child's own state holds the full result.
    """
    value = result["value"] or {}
    summary = (result["message"] or value["summary"])[:_SUMMARY_CHARACTERS]
    return {"status": result["status"], "verdict": value.get("verdict"), "summary": summary}


def apply(state: Json, event: Json) -> None:
    kind, facts = event["type"], {k: v for k, v in event.items() if k not in _ENVELOPE}
    match kind:
        case "session_created":
            state |= facts | dict.fromkeys((*_EMPTY, "pullRequest", "provisioned", "pushed"))
            state |= {"turns": [], "changeSets": [], "children": [], "sent": []}
            state |= {"createdAt": event["at"], "closed": False}
        case "session_provisioned":
            state |= facts
        case "session_failed":
            state["failure"] = event["message"]
        case "session_closed":
            state["closed"] = True
        case "turn_queued":
            unknown = "outcome message startedAt finishedAt process changeSet"
            turn = {"id": event["turn"], "status": "queued", "cursor": event["cursor"]}
            turn["terminal"] = event["terminal"] is not None
            state["turns"].append(turn | dict.fromkeys(unknown.split()))
            first_line = (event["text"] or "").strip().partition("\n")[0]
            state["title"] = state["title"] or " ".join(first_line.split())[:72] or None
        case "child_started":
            state["children"].append(facts["child"] | {"result": None})
        case "child_finished":
            (find(state["children"], event["child"]) or {})["result"] = _in_brief(event["result"])
        case "result_settled":
            state["result"] = event["result"]
        case _ if "turn" in event:
            _of_a_turn(state, kind, state["turns"][event["turn"] - 1], event)
        case _:
            _of_the_gate(state, kind, facts, event)


def rebuild(events: Iterable[Json]) -> Json:
    state: Json = {}
    for event in events:
        apply(state, event)
    return state


def is_pending(step: Json | None) -> bool:
    return bool(step and step["status"] == "pending")


def is_merged(state: Json) -> bool:
    return bool(state["merge"] and state["merge"]["status"] == "merged")


def _missing_review(state: Json, kind: str, commit: str) -> str | None:
    """Return why `commit` lacks a favourable verdict of this kind, or None if it has one.

    Only the latest child session counts, so a second review can overturn the first.
    """
    asked = [c for c in state["children"] if (c["kind"], c["commit"]) == (kind, commit)]
    if not asked:
        return f"commit {commit[:12]} has had no {kind} child"
    if not (result := asked[-1]["result"]):
        return f"its {kind} child has not finished"
    if result["status"] != "valid":
        return f"its {kind} child failed"
    verdict = result["verdict"]
    return None if verdict in _FAVOURABLE else f"its {kind} child says {verdict}"


def merge_blockers(state: Json) -> list[str]:
    """Return the reasons why the session cannot be merged. The gate is open if there are none."""
    approval, delivery = state["approval"], state["delivery"]
    if is_merged(state):
        return ["it is merged already"]
    found = [] if approval else ["no commit is approved"]
    if not delivery or delivery["status"] != "delivered":
        found.append(
            f"its delivery is {delivery['status']}" if delivery else "nothing is delivered"
        )
    elif approval and approval["commit"] != delivery["commit"]:
        found.append(f"commit {approval['commit'][:12]} is approved, not {delivery['commit'][:12]}")
    judged = approval or delivery or find(state["changeSets"], state["changeSet"])
    if judged:
        found += filter(
            None, (_missing_review(state, k, judged["commit"]) for k in state["requires"])
        )
    return found


def status_of(state: Json) -> str:
    if state["failure"]:
        return "failed"
    turning = any(turn["status"] in UNFINISHED for turn in state["turns"])
    if not state["provisioned"] and not state["closed"]:
        return "provisioning"
    if turning or is_pending(state["delivery"]) or is_pending(state["merge"]):
        return "working"
    return "closed" if state["closed"] else "merged" if is_merged(state) else "idle"


def summarize(state: Json) -> AgentSessionSummary:
    return from_json(AgentSessionSummary, state | {"status": status_of(state)})


def describe(state: Json) -> AgentSessionState:
    reasons = merge_blockers(state)
    gate = {"open": not reasons, "obstacles": reasons}
    return from_json(AgentSessionState, state | {"status": status_of(state), "gate": gate})
