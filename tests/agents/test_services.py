"""From a message to a merge with each CLI: against the stand-ins, or with --real-services."""

import os
from typing import NamedTuple

import pytest

import sandbin
from tests.agents.conftest import SHELL, TOKEN, environment, printed
from tests.support.evidence import unique_name
from tests.support.servers import Server

_KEYS = {
    "github": "GITHUB_TOKEN",
    "codex": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
}


class Services(NamedTuple):
    agents: sandbin.Agents
    repository: str
    model: str | None


def _variable(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


@pytest.fixture
def services(request, world, tmp_path, service, model):
    if not request.config.getoption("real_services"):
        (agents := request.getfixturevalue("agents")).connect(service, world.issue(service))
        yield Services(agents, world.github.add().name, model)
        return
    secrets = {name: _variable(_KEYS[name]) for name in ("github", service)}
    env = environment(world, egress_routes="", egress_ca="")
    with Server(tmp_path, env=env) as server, sandbin.Client(server.url, token=TOKEN) as client:
        for name, secret in secrets.items():
            assert client.agents.connect(name, secret).status == "valid"
        yield Services(client.agents, _variable("SCRATCH_REPOSITORY"), None)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("harness", "service", "model"),
    [
        pytest.param("codex", "codex", "gpt-5.1", marks=pytest.mark.needs("codex")),
        pytest.param("claude", "anthropic", "claude-sonnet-4-5", marks=pytest.mark.needs("claude")),
        pytest.param("gemini", "gemini", "gemini-2.5-pro", marks=pytest.mark.needs("gemini")),
    ],
)
def test_from_a_message_to_a_merge(services, harness):
    (agents, repository, model), name = services, f"{unique_name()}.txt"
    message = f"Run this command, and do nothing else:\n$ echo made > {name}"
    session = agents.create(repository, message, harness=harness, model=model)
    session.approve(session.wait().change_set)
    assert [file["path"] for file in session.files()] == [name]
    assert session.deliver().gate["open"]
    assert session.merge("squash", require_latest=True).status == "merged"
    assert printed(agents.create(repository, f"cat {name}", **SHELL)) == "made\n"
