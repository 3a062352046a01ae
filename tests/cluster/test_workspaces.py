import hashlib
import os
import signal

import pytest

import sandbin
from tests.cluster.conftest import TOKEN, add_worker
from tests.images.making import busybox_entries, entry, layer
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.support.servers import read_until
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("redis-server", "initdb")
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def doors(cluster):
    """One workspace, through each front end."""
    with (
        sandbin.Client(cluster.fronts[0].url, token=TOKEN) as one,
        sandbin.Client(cluster.fronts[1].url, token=TOKEN) as other,
    ):
        name = one.workspaces.create(unique_name()).name
        yield one.workspaces.get(name), other.workspaces.get(name)


def checkouts(worker):
    return list(worker.folder.glob("data/checkouts-v1/*"))


def test_commands_keep_to_the_worker_with_the_checkout_until_it_leaves(cluster, doors):
    workers = [add_worker(cluster) for _ in range(2)]
    for door in doors * 3:
        sh(door, "echo x >> log; head -c 200000 /dev/zero > large")
    [first] = filter(checkouts, workers)
    first.process.terminate()
    first.process.wait(30)
    with doors[0].open_session() as session:
        assert sh(doors[1].attach_session(), "cat log large | wc -c; touch live") == "200012\n"
        process = session.start_process("cat", close_stdin=False)
        doors[1].command(process.id).send("typed")
        assert read_until(process.logs(), "d") == "typed"
    assert doors[1].shell("ls").stdout == "large\nlive\nlog\n"
    doors[0].delete()
    assert list(filter(checkouts, workers)) == [first]
    first.start()
    first.ready()
    assert not checkouts(first)


def test_a_stalled_worker_cannot_commit(cluster, doors):
    stalled = add_worker(cluster)
    script = "echo stale > file; echo up; sleep 1"
    command = doors[0].run_command("sh", ["-c", script + "; cat"], detached=True, close_stdin=False)
    next(command.logs())
    stalled.process.send_signal(signal.SIGSTOP)
    try:
        assert command.wait().reason == "worker_lost"
        add_worker(cluster)
        sh(doors[1], "echo fresh > file")
    finally:
        stalled.process.send_signal(signal.SIGCONT)
    cluster.fronts[0].await_worker(stalled)
    command.close_stdin()
    eventually(lambda: doors[0].command(command.id).record().result)
    assert doors[0].command(command.id).wait().commit is None
    assert (doors[0].read("file"), doors[0].info().head) == (b"fresh\n", 1)


def test_an_upload_and_a_blobs_address_cross_front_ends(cluster, doors):
    pieces, answer, route = (
        [os.urandom(80_000) for _ in range(3)],
        {},
        f"/workspaces/{doors[0].name}",
    )
    for front, piece in zip(cluster.fronts * 2, pieces, strict=False):
        query = f"&upload={answer['upload']}" if answer else ""
        more = "&more=true" * (piece is not pieces[-1])
        answer = front.call("PUT", f"{route}/file?path=f{query}{more}", piece, OPERATOR).json
    found = cluster.fronts[0].get(f"{route}/inspect/read?path=f", OPERATOR).json
    assert found["sha256"] == hashlib.sha256(b"".join(pieces)).hexdigest()
    assert cluster.fronts[1].call("HEAD", found["url"]).status == 200


def test_a_name_that_is_no_text_harms_no_other_request(cluster, doors):
    name = doors[0].name
    front = cluster.fronts[0]
    reply = front.call("PUT", f"/workspaces/{name}/file?path=f&upload=%FF.x", b"x", OPERATOR)
    assert reply.status in (400, 404)
    assert front.get("/metrics/data").status == 200


def test_a_tenant_revoked_while_redis_is_down_loses_its_commands(cluster):
    add_worker(cluster)
    front, name = cluster.fronts[0], unique_name()
    token = front.call("POST", "/tenants", {"name": name}, OPERATOR).json["token"]
    with sandbin.Client(front.url, token=token) as client:
        script = f"{take_name(name)['bash']}sleep 600; :"
        client.workspaces.create("own").run_command("bash", ["-c", script], detached=True)
    eventually(lambda: named(name))
    cluster.redis.kill()
    try:
        assert front.call("DELETE", f"/tenants/{name}", None, OPERATOR).status == 200
        eventually(lambda: not named(name))
    finally:
        cluster.redis.start()


@pytest.mark.needs("busybox")
def test_a_worker_fetches_an_image_when_it_needs_it(cluster, tmp_path):
    first, name = add_worker(cluster), unique_name()
    bash = entry("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755)
    (tmp_path / "root.tar").write_bytes(layer(*busybox_entries(), bash))
    (tmp_path / "Dockerfile").write_text(f"FROM {name}\nCOPY Dockerfile /\nRUN echo built > /log")
    with (
        sandbin.Client(cluster.fronts[0].url, token=TOKEN) as one,
        sandbin.Client(cluster.fronts[1].url, token=TOKEN) as other,
    ):
        one.images.import_(tmp_path / "root.tar", name)
        other.images.build(name, tmp_path)
        sh(one.workspaces.create(name, image=name), "echo installed >> /log")
        first.process.terminate()
        first.process.wait(30)
        assert not list((second := add_worker(cluster)).folder.glob("data/layers-v1/*/*/f/log"))
        assert other.run("bash", "cat /log", image=name).stdout == "built\n"
        assert sh(other.workspaces.get(name), "cat /log") == "built\ninstalled\n"
        assert len(list(second.folder.glob("data/layers-v1/*/*/f/log"))) == 2
