import json
import random

import pytest

from sandbin.agents.harnesses import HARNESSES

KINDS = "thread.started item.completed turn.failed error system assistant user result init message tool_use tool_result".split()  # noqa: SIM905 # fmt: skip
NAMES = "item thread_id session_id message content text error subtype is_error role status usage id".split()  # noqa: SIM905 # fmt: skip


@pytest.mark.parametrize("name", HARNESSES)
def test_unknown_output_is_kept(name):
    said = 'plain\n{"type": "new.kind", "x": 1}\n[1]\n{"type": "result"\n' + "[" * 9000 + "\nno end"
    harness = HARNESSES[name]()
    events = [event for n in range(0, len(said), 7) for event in harness.feed(said[n : n + 7])]
    assert "".join(event["text"] for event in events + harness.finish()) == said


@pytest.mark.parametrize("name", HARNESSES)
def test_a_guest_chooses_neither_an_events_type_nor_its_shape(name):
    chance, harness = random.Random(1), HARNESSES[name]()

    def value(depth):
        if depth and chance.random() < 0.6:
            table = {key: value(depth - 1) for key in chance.sample(NAMES, 8)}
            table["type"] = chance.choice([*KINDS, "text", "agent_message", "approved"])
            return chance.choice([table, table, [table]])
        return chance.choice([None, 1, "init", "assistant", "--help", True])

    for _ in range(1500):
        for event in harness.feed(json.dumps(value(3)) + "\n"):
            assert event["type"].startswith(("agent_", "tool_"))
            assert all(isinstance(part, str | int | None) for part in event.values())
    assert harness.conversation is None


def translated(name, *lines):
    return HARNESSES[name]().feed("".join(json.dumps(line) + "\n" for line in lines))


def test_claudes_usage_counts_what_met_its_cache():
    usage = {"input_tokens": 7, "cache_creation_input_tokens": 40_000, "output_tokens": 5}
    line = {
        "type": "result",
        "is_error": False,
        "usage": usage | {"cache_read_input_tokens": 900_000},
    }
    assert translated("claude", line) == [
        {"type": "agent_usage", "inputTokens": 940_007, "outputTokens": 5}
    ]


def test_codexs_plans_and_updates():
    def plan(step, is_done):
        items = [{"text": "look", "completed": is_done}, {"text": "fix", "completed": False}]
        return {"type": f"item.{step}", "item": {"id": "a", "type": "todo_list", "items": items}}

    command = {"id": "b", "type": "command_execution", "command": "ls", "aggregated_output": "x"}
    steps = [{"type": f"item.{it}", "item": command} for it in ("started", "updated", "completed")]
    events = translated(
        "codex", plan("started", False), *steps, plan("updated", True), plan("completed", True)
    )
    assert [(event["type"], event.get("text")) for event in events] == [
        ("agent_plan", "[ ] look\n[ ] fix"),
        ("tool_called", None),
        ("tool_finished", None),
        ("agent_plan", "[x] look\n[ ] fix"),
    ]
