import contextlib

import pytest

from tests.cluster.clusters import FrontEnd
from tests.support.nodes import Cluster
from tests.support.servers import FEW_LANGUAGES

TOKEN = "the-operators-token"
LANGUAGES = f"{FEW_LANGUAGES},node.enabled=no,c.enabled=no"
FLAGS = [
    "--worker-timeout-ms",
    "3s",
    "--lease-ms",
    "3s",
    "--anonymous-per-hour",
    "0",
    "--pool-size",
    "1",
]


@contextlib.contextmanager
def two_front_ends(folder, database):
    """With no worker yet."""
    env = {"SANDBIN_TOKEN": TOKEN, "SANDBIN_LANGUAGES": LANGUAGES, "SANDBIN_MORE_LANGUAGES": "no"}
    with Cluster(folder, database, FLAGS, env) as cluster:
        cluster.fronts = list(map(FrontEnd, [cluster.add("serve"), cluster.add("serve")]))
        yield cluster
    assert not [node.log for node in cluster.nodes if "Traceback" in node.log]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, new_database):
    with two_front_ends(tmp_path_factory.mktemp("cluster"), new_database()) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    """Each test brings its own workers."""
    yield shared
    for node in shared.nodes[2:]:
        node.process.terminate()
    for node in shared.nodes[2:]:
        node.process.wait(60)


def add_worker(cluster, *flags):
    """Returns once both front ends can send it runs and commands."""
    worker = cluster.add("worker", *flags)
    for front in cluster.fronts:
        front.await_worker(worker)
    return worker
