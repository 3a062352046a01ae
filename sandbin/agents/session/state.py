"""Computes a session's state from its events. No I/O.

The state is plain JSON. Only `apply` changes it, so it can be rebuilt from the journal alone.
"""

from collections.abc import Iterable

from sandbin.model.agents import AgentSessionState, AgentSessionSummary
from sandbin.model.schema import from_json
from sandbin.model.wire import Json

UNFINISHED = ("queued", "running", "capturing")
STEPS = ("delivery", "merge", "rebase")  # older sessions' states lack the last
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


def _add_change_set(state: Json, new: Json) -> None:
    """The same patch on a new base is another commit, and takes the old one's place."""
    if (old := find(state["changeSets"], new["id"])) and old.get("outdated"):
        state["changeSets"].remove(old)
        new = new | {"earlierCommits": [*old.get("earlierCommits", ()), old["commit"]]}
    if not find(state["changeSets"], new["id"]):
        state["changeSets"].append(new)


def _on_rebased(state: Json, event: Json) -> None:
    if is_merged(state):
        state |= dict.fromkeys(("delivery", "pullRequest", "merge"))
    for change_set in state["changeSets"]:
        change_set["outdated"] = True
    if found := event["changeSet"]:
        _add_change_set(state, found | {"turn": len(state["turns"]), "createdAt": event["at"]})
    state |= {name: event[name] for name in ("baseCommit", "provisioned")}
    state |= {"changeSet": found and found["id"], "approval": None}
    state["rebase"] |= {"status": "done", "conflicts": event["conflicts"]}


def _of_the_base(state: Json, kind: str, event: Json) -> None:
    step = kind.partition("_")[0]
    match kind:
        case "rebase_requested":
            state["rebase"] = {"status": "pending", "message": None, "conflicts": []}
        case "refresh_requested":
            state["refresh"] = {"status": "pending", "message": None}
        case "rebase_failed" | "refresh_failed":
            state[step] |= {"status": "failed", "message": event["message"]}
        case "rebase_unneeded":
            state["rebase"]["status"] = "done"
        case "rebased":
            _on_rebased(state, event)
        case "refreshed":
            state["refresh"]["status"], state["upstream"] = "done", event["upstream"]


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
            if found:
                _add_change_set(state, found | {"turn": turn["id"], "createdAt": event["at"]})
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
            state |= {"upstream": facts.get("upstream"), "isPullClosed": False}
        case "pull_request_closed" | "pull_request_reopened":
            state["isPullClosed"] = kind == "pull_request_closed"
        case "merged_elsewhere":
            state["merge"] = facts | {"status": "merged", "method": "unknown", "message": None}
        case "delivery_failed":
            state["delivery"] |= {"status": "failed", **facts}
        case "merge_requested":
            state["merge"] = facts | {"status": "pending", "message": None, "mergeCommit": None}
        case "merged":
            state["merge"] |= {"status": "merged", **facts}
        case "merge_failed" if not is_merged(state):
            state["merge"] |= {"status": "failed", **facts}


def _in_brief(result: Json) -> Json:
    """Summarize a child's result for its parent's state.

    The state is read on every request, so only the child's own state holds the full result.
    """
    value = result["value"] or {}
    summary = (result["message"] or value["summary"])[:_SUMMARY_CHARACTERS]
    return {"status": result["status"], "verdict": value.get("verdict"), "summary": summary}


def _outdate_failures(state: Json) -> None:
    for step in (state["merge"], state.get("rebase")):
        if step and step["status"] == "failed":
            step["outdated"] = True


def apply(state: Json, event: Json) -> None:
    kind, facts = event["type"], {k: v for k, v in event.items() if k not in _ENVELOPE}
    was_shut = kind in ("refreshed", "pull_request_reopened") and merge_blockers(state)
    match kind:
        case "session_created":
            state |= facts | dict.fromkeys((*_EMPTY, "pullRequest", "provisioned", "pushed"))
            state |= {"turns": [], "changeSets": [], "children": [], "sent": []}
            state |= {"createdAt": event["at"], "closed": False}
        case "session_provisioned":
            state |= facts
        case "repository_renamed":
            state["formerNames"] = [*state.get("formerNames", ()), state["repository"]]
            state["repository"] = event["repository"]
        case "connection_added":
            state["connections"][event["service"]] = event["name"]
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
        case _ if kind.startswith(("rebase", "refresh")):
            _of_the_base(state, kind, event)
        case _:
            _of_the_gate(state, kind, facts, event)
    has_opened = was_shut and not merge_blockers(state)
    if has_opened or kind in ("approved", "delivered", "rebased", "merged"):
        _outdate_failures(state)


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


def judged_commit(state: Json) -> str | None:
    """Return the commit that the gate is about: the approved, the delivered or the latest one."""
    current = {it["commit"] for it in state["changeSets"] if not it.get("outdated")}
    steps = state["approval"], state["delivery"], find(state["changeSets"], state["changeSet"])
    return next((step["commit"] for step in steps if step and step["commit"] in current), None)


def _base_status(state: Json) -> tuple[str | None, list[str]]:
    """Return how the base branch stood at the last look, and the paths in conflict."""
    if not (seen := state.get("upstream")) or seen["of"] != state["baseCommit"] or is_merged(state):
        return None, []
    if seen["conflicts"] and seen["commit"] == judged_commit(state):
        return "conflicts", seen["conflicts"]
    return "current" if seen["latest"] == seen["of"] else "behind", []


def newer_work(state: Json) -> str | None:
    """Return what a merge of the approved commit would leave out, or has left out."""
    if not (step := state["merge"] if is_merged(state) else state["approval"]):
        return None
    if any(turn["status"] in UNFINISHED for turn in state["turns"]):
        return f"a turn is under way, and commit {step['commit'][:12]} lacks its work"
    latest = find(state["changeSets"], state["changeSet"])
    if not latest or latest["commit"] != step["commit"]:
        return f"the session has newer work than commit {step['commit'][:12]}"
    return None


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
    if state.get("isPullClosed") and state["pullRequest"]:
        found.append("its pull request was closed; deliver again to open another")
    if conflicts := _base_status(state)[1]:
        found.append(f"it conflicts with {state['base']} in {', '.join(conflicts[:5])}; rebase it")
    if judged := judged_commit(state):
        if any(
            it["commit"] == judged and it.get("hasConflictMarkers") for it in state["changeSets"]
        ):
            found.append(f"commit {judged[:12]} still has conflict markers")
        found += filter(None, (_missing_review(state, k, judged) for k in state["requires"]))
    return found


def status_of(state: Json) -> str:
    if state["failure"]:
        return "failed"
    turning = any(turn["status"] in UNFINISHED for turn in state["turns"])
    if not state["provisioned"] and not state["closed"]:
        return "provisioning"
    if turning or any(is_pending(state.get(step)) for step in STEPS):
        return "working"
    return "closed" if state["closed"] else "merged" if is_merged(state) else "idle"


def summarize(state: Json) -> AgentSessionSummary:
    return from_json(AgentSessionSummary, state | {"status": status_of(state)})


def describe(state: Json) -> AgentSessionState:
    reasons = merge_blockers(state)
    gate = {"open": not reasons, "obstacles": reasons, "base": _base_status(state)[0]}
    gate["newer"] = newer_work(state)
    return from_json(AgentSessionState, state | {"status": status_of(state), "gate": gate})
