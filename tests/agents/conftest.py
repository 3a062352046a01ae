import contextlib
import json
import shutil
from pathlib import Path

import pytest

import sandbin
from tests.agents.world import World
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES, Server

TOKEN = "the-operators-token"
# The message is a script, which makes any behaviour of an agent easy to ask for.
SHELL = {"command": ["bash", "-s"]}


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"))) as world:
        yield world


def environment(world, **more):
    modules = {
        Path(found).parents[1]
        for found in map(shutil.which, ("codex", "claude", "gemini"))
        if found
    }
    modules = {folder.parent if folder.name == "node_modules" else folder for folder in modules}
    settings = world.settings | {
        "token": TOKEN,
        "languages": f"{FEW_LANGUAGES},c.enabled=no",
        "pool_size": "0",
        "connection_key": "k" * 32,
        "workspace_tools": " ".join(map(str, modules)),
    }
    return {f"SANDBIN_{name.upper()}": value for name, value in (settings | more).items() if value}


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, world):
    with Server(tmp_path_factory.mktemp("agents"), env=environment(world)) as server:
        yield server


@contextlib.contextmanager
def tenant_of(server, world):
    """A new one, with a connection to GitHub."""
    with sandbin.Client(server.url, token=TOKEN) as operator:
        token = operator.workspaces.issue_token(name := unique_name())
    with sandbin.Client(server.url, token=token) as client:
        client.name, client.token, client.bearer = name, token, {"Authorization": f"Bearer {token}"}
        client.agents.connect("github", world.issue("github"))
        yield client


@pytest.fixture
def tenant(guarded, world):
    with tenant_of(guarded, world) as client:
        yield client


@pytest.fixture
def agents(tenant):
    return tenant.agents


@pytest.fixture
def repository(world):
    return world.github.add()


@pytest.fixture
def start(agents, repository):
    """A session whose first turn, a script, has ended."""

    def start(script="echo more >> README.md", **options):
        session = agents.create(repository.name, script, **SHELL, **options)
        info = session.wait()
        assert info.turns[0].status == "completed", [*session.events()]
        return session

    return start


def of_type(session, kind):
    return [event for event in session.events() if event["type"] == kind]


def printed(session, turn=None, stream="stdout"):
    events = of_type(session, "agent_output")
    return "".join(e["text"] for e in events if e["stream"] == stream and turn in (None, e["turn"]))


def until_printed(session, text):
    seen = ""
    for event in session.events():
        seen += event["text"] if event["type"] == "agent_output" else ""
        if text in seen:
            return
    raise AssertionError(seen)


def answering(result):
    """A child's command, which prints that result for the commit that it was given."""
    text = json.dumps({"commit": "COMMIT"} | result)
    return ["sh", "-c", 'printf %s "$0" | sed "s/COMMIT/$(git rev-parse HEAD)/"', text]


APPROVING = answering({"verdict": "approve", "summary": "Sound.", "findings": []})
