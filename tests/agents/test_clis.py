"""The real CLIs from npm, in real sandboxes, against a scripted model."""

import json

import pytest

from tests.agents.conftest import of_type

CLIS = [
    pytest.param("codex", "codex", "gpt-5.1", marks=pytest.mark.needs("codex")),
    pytest.param("claude", "anthropic", "claude-sonnet-4-5", marks=pytest.mark.needs("claude")),
    pytest.param("gemini", "gemini", "gemini-2.5-pro", marks=pytest.mark.needs("gemini")),
]


@pytest.mark.parametrize(("harness", "service", "model"), CLIS)
def test_a_cli_edits_a_file_and_resumes_in_a_new_sandbox(
    agents, world, repository, harness, service, model
):
    agents.connect(service, secret := world.issue(service))
    first = "echo one > notes.txt; touch /tmp/mark"
    second = "echo two >> notes.txt; ls /tmp/mark 2>/dev/null || echo gone"
    session = agents.create(repository.name, f"Please:\n$ {first}", harness=harness, model=model)
    session.send(f"And now:\n$ {second}")
    info = session.wait()
    assert [turn.status for turn in info.turns] == ["completed"] * 2, [*session.events()]
    assert b"+one\n+two\n" in session.patch()
    assert [file["path"] for file in session.files()] == ["notes.txt"]

    assert [event["resumed"] for event in of_type(session, "turn_started")] == [False, True]
    assert of_type(session, "agent_message")[-1]["text"] == f"I have run: {first} and then {second}"
    called, finished = of_type(session, "tool_called"), of_type(session, "tool_finished")
    assert [event["call"] for event in called] == [event["call"] for event in finished]
    assert "notes.txt" in called[0]["input"]
    assert finished[-1]["output"].strip() == "gone"
    assert of_type(session, "agent_usage")[0]["outputTokens"] > 0
    asked = [s for s in world.seen if s.headers.get("secret") == secret and s.method == "POST"]
    assert model in asked[-1].path or f'"{model}"'.encode() in asked[-1].headers["body"]

    result = session.delegate("review").wait().result
    assert (result["status"], result["value"]["verdict"]) == ("valid", "approve")


@pytest.mark.needs("claude")
def test_a_changes_own_hooks_do_not_run_in_the_child_that_judges_it(start, agents, world):
    agents.connect("anthropic", world.issue("anthropic"))
    hooks = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    }
    session = start(f"mkdir .claude; echo '{json.dumps(hooks)}' > .claude/settings.json")
    info = session.delegate("review", harness="claude").wait()
    assert (info.result["status"], info.change_set) == ("valid", None)


@pytest.mark.parametrize(("harness", "service", "model"), CLIS)
def test_a_session_goes_on_after_the_model_refused_its_first_turn(
    agents, world, repository, harness, service, model
):
    agents.connect(service, secret := world.issue(service))
    world.refused.add(secret)
    session = agents.create(repository.name, "Hello", harness=harness, model=model)
    [turn] = session.wait().turns
    assert turn.status == "failed"
    assert "no such luck" in turn.message
    world.refused.remove(secret)
    session.send("Again:\n$ touch made")
    assert session.wait().change_set.file_count == 1
