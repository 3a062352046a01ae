"""What a release left in Redis is served by today's nodes."""

import os

import pytest

from tests.cluster.clusters import FrontEnd
from tests.support.evidence import eventually
from tests.support.nodes import Cluster, Node
from tests.support.servers import FEW_LANGUAGES

pytestmark = pytest.mark.needs("redis-server", "initdb")


def test_a_releases_waiting_running_and_finished_runs_get_their_results(
    release, new_database, tmp_path
):
    flags = ["--max-concurrency", "1", "--worker-timeout-ms", "2s", "--languages", FEW_LANGUAGES]
    with Cluster(tmp_path, new_database(), flags, {}) as cluster:
        for role in ("serve", "worker"):
            words = [role, *cluster.shared, "--port", "0", *flags]
            cluster.nodes.append(Node(words, tmp_path / role, os.environ | release, "sandbin"))
            cluster.nodes[-1].ready()
        old = FrontEnd(cluster.nodes[0])
        eventually(lambda: old.get("/languages").json["languages"])
        finished = old.run("print(1)", save=False, headers={"Idempotency-Key": "k"})
        running = old.hold_slot()
        eventually(lambda: old.get(f"/runs/{running}").json["status"] == "running")
        waiting = [old.submit(f"print({n}, input())", stdin="a\n") for n in range(3)]
        for node in cluster.nodes:
            node.kill()

        cluster.add("worker").ready()
        new = FrontEnd(cluster.add("serve"))
        assert [new.result_of(it)["stdout"] for it in waiting] == ["0 a\n", "1 a\n", "2 a\n"]
        assert new.result_of(running)["reason"] == "worker_lost"
        assert new.run("print(1)", save=False, headers={"Idempotency-Key": "k"}) == finished
        assert new.get("/quota").json["used"] == 5
        eventually(lambda: new.get("/metrics/data").json["finished"]["total"] == 5)
