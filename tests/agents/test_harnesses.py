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
