"""Servers and workers are killed or stalled, and GitHub's own state says what was repeated."""

import contextlib
import signal
import subprocess
import threading

import pytest

import sandbin
from tests.agents.conftest import (
    APPROVING,
    SHELL,
    TOKEN,
    environment,
    of_type,
    printed,
    tenant_of,
    until_printed,
)
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.support.nodes import Cluster
from tests.support.servers import COMMAND, Server, free_ports

pytestmark = pytest.mark.one_machine


class Phoenix:
    """A server that comes back on its port whenever it is killed."""

    def __init__(self, folder, env):
        port = str(free_ports(1)[0])
        self._start = lambda: Server(folder, "--port", port, env=env)
        self.server, self.kills, self._lock = self._start(), 0, threading.Lock()

    def kill(self, number=signal.SIGKILL):
        with self._lock:
            self.server.process.send_signal(number)
            self.server.process.wait()
            assert "Traceback" not in self.server.log
            self.kills += 1
            self.server = self._start()

    def close(self):
        with self._lock:
            self.server.stop()


@pytest.fixture(params=["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.needs("initdb"))])
def phoenix(request, tmp_path, world):
    database = request.param == "PostgreSQL" and request.getfixturevalue("new_database")()
    env = environment(world, database=database, grace_ms="200")
    with contextlib.closing(Phoenix(tmp_path, env)) as phoenix:
        yield phoenix


def test_a_kill_at_each_step_loses_no_message_and_repeats_no_delivery(phoenix, world, repository):
    name = repository.name
    steps = [
        ("before", f"GET github.com/{name}.git/info/refs"),
        ("after", f"POST github.com/{name}.git/git-upload-pack"),
        ("before", f"GET github.com/{name}.git/info/refs.*receive-pack"),
        ("after", f"POST github.com/{name}.git/git-receive-pack"),
        ("before", f"GET api.*{name}/pulls[?]"),
        ("after", f"POST api.*{name}/pulls"),
        ("before", f"GET api.*{name}/pulls/1"),
        ("after", "POST api.github.com/graphql"),
        ("after", f"PUT api.*{name}/pulls/1/merge"),
    ]
    with tenant_of(phoenix.server, world) as tenant:
        for step in steps:
            world.trap(*step, phoenix.kill)
        session = tenant.agents.create(name, "echo one >> log", requires=["review"], **SHELL)
        session.send(
            f"echo cut >> log; curl -s https://github.com/{name}.git/info/refs?ran; echo up; sleep 600"
        )
        session.send("echo three >> log; seq 3000 | xargs touch")
        until_printed(session, "up")
        phoenix.kill()
        eventually(lambda: session.info().turns[2].status in ("capturing", "completed"), 60)
        phoenix.kill()
        info = session.wait()
        assert [turn.status for turn in info.turns] == ["completed", "interrupted", "completed"]

        child = session.delegate("review", command=["sh", "-c", "echo up; sleep 600"])
        phoenix.kill()
        until_printed(child, "up")
        phoenix.kill()
        assert "interrupted" in child.wait().result["message"]
        session.delegate("review", command=APPROVING).wait()
        session.approve(info.change_set)
        phoenix.kill()
        session.deliver()
        assert session.merge().merge["mergeCommit"] == repository.head("main")
        assert [
            len(of_type(session, kind))
            for kind in ("turn_started", "branch_pushed", "delivered", "merged")
        ] == [3, 1, 1, 1]

    assert phoenix.kills == len(steps) + 5
    assert repository.read("main", "log") == "one\nthree"
    assert sum(s.path.endswith("?ran") for s in world.calls(repository, host="github.com")) == 1
    assert (repository.pushes(info.branch), len(repository.pulls), len(repository.merges)) == (
        1,
        1,
        1,
    )
    assert [len(world.calls(repository, method)) for method in ("POST", "PUT")] == [1, 1]


def test_a_server_that_is_stopped_keeps_the_turns_files(phoenix, world, repository):
    with tenant_of(phoenix.server, world) as tenant:
        session = tenant.agents.create(repository.name, "touch kept; echo up; sleep 600", **SHELL)
        session.send("ls kept")
        until_printed(session, "up")
        phoenix.kill(signal.SIGTERM)
        assert [turn.status for turn in session.wait().turns] == ["interrupted", "completed"]
        assert printed(session, 2) == "kept\n"


@pytest.mark.needs("redis-server", "initdb")
def test_a_worker_that_lost_its_claim_cannot_write(tmp_path, new_database, world, repository):
    name, flags = unique_name(), ["--lease-ms", "2s"]
    with Cluster(tmp_path, new_database(), flags, environment(world)) as cluster:
        front, first = cluster.add("serve"), cluster.add("worker")
        front.url = f"http://127.0.0.1:{front.port}"
        with tenant_of(front, world) as tenant:
            script = f"{take_name(name)['bash']}echo up; trap 'touch stale; echo stale; exit' USR1; sleep 600 & wait"
            session = tenant.agents.create(repository.name, script, **SHELL)
            session.send("touch fresh")
            until_printed(session, "up")
            cluster.add("worker").ready()
            first.process.send_signal(signal.SIGSTOP)
            try:
                subprocess.run(["kill", "-USR1", str(named(name)[0])], check=True)
                before = session.wait()
            finally:
                first.process.send_signal(signal.SIGCONT)
            first.process.terminate()
            first.process.wait(60)
            assert [turn.status for turn in before.turns] == ["interrupted", "completed"]
            assert session.info() == before
            session.send("ls")
            assert printed(session).split() == ["up", "README.md", "fresh"]
    assert not [node.log for node in cluster.nodes if "Traceback" in node.log]


@pytest.mark.needs("initdb")
def test_sessions_and_connections_move_to_postgresql(
    serve, new_database, world, repository, tmp_path
):
    with (
        serve(env=environment(world, connection_key="")) as server,
        sandbin.Client(server.url, token=TOKEN) as client,
    ):
        client.agents.connect("github", world.issue("github"))
        before = client.agents.create(repository.name, "touch moved", **SHELL).wait()
    stores = ["--database", new_database(), "--blobs", str(tmp_path / "blobs")]
    migrate = [*COMMAND, "migrate", "--data-dir", server.data, *stores]
    said = [subprocess.check_output(migrate, text=True) for _ in range(2)]
    assert "0 workspaces\n1 agent sessions\n1 connections" in said[0]
    assert "agent" not in said[1]
    key = (server.data / "connections-v1.key").read_text()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with (
        Server(elsewhere, *stores, env=environment(world, connection_key=key)) as server,
        sandbin.Client(server.url, token=TOKEN) as client,
    ):
        session = client.agents.get(before.id)
        assert session.info() == before
        assert repository.head(session.deliver().branch) == before.change_set.commit
