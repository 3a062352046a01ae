"""What only a cluster has: several doors to one run, and machines that fail."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest

import sandbin
from tests.cluster.clusters import FrontEnd
from tests.cluster.conftest import LANGUAGES, add_worker, two_front_ends
from tests.support.evidence import descendants, eventually, named, take_name, unique_name
from tests.support.servers import COMMAND, output_of

pytestmark = pytest.mark.needs("redis-server", "initdb")
LONG = {"limits": {"wallClockMs": 60_000}}


def finished(front):
    return front.get("/metrics/data").json["finished"]["total"]


def test_without_a_worker_runs_are_refused_for_now(shared):
    for reply in (shared.fronts[0].post("", "bash"), shared.fronts[0].get("/readyz")):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "sandbin worker" in reply.json["message"]
    loaded = subprocess.run(
        ["cat", f"/proc/{shared.nodes[0].process.pid}/maps"], capture_output=True
    )
    assert b"_native" not in loaded.stdout and not descendants(shared.nodes[0].process.pid)


def test_one_run_through_two_front_ends_and_input_sent_again_counts_once(cluster):
    add_worker(cluster)
    one, other = cluster.fronts
    once = {"Idempotency-Key": unique_name()}
    run_id = one.submit("echo early; cat", "bash", headers=once, **LONG)
    assert other.submit("echo early; cat", "bash", headers=once, **LONG) == run_id
    with other.watch(run_id) as first:
        first.until_output("early\n")
        first.send("stdin", text="a", id="1")
        first.until_output("a")
        with one.watch(run_id) as late:
            for text, input_id in (("a", "1"), ("b", "2")):
                late.send("stdin", text=text, id=input_id)
            late.send("stdin_close")
            assert late.rest() == first.rest()
    assert output_of(first.seen) == first.seen[-1]["result"]["stdout"] == "early\nab"
    saved = other.get(f"/r/{run_id}/data").json
    redis = cluster.redis.client
    eventually(lambda: redis.ttl(f"sandbin:v1:run:{run_id}") > 0)  # it is in PostgreSQL now
    lasting = {
        key for key in redis.scan_iter() if redis.ttl(key) < 0 and redis.type(key) == b"stream"
    }
    assert [redis.xlen(key) for key in lasting] == [0] * len(lasting)
    redis.delete(f"sandbin:v1:run:{run_id}", f"sandbin:v1:events:{run_id}")
    assert one.get(f"/r/{run_id}/data").json == saved
    assert one.get(f"/runs/{run_id}").json["result"] == saved["result"]


def test_a_run_goes_only_to_a_worker_that_has_its_languages(cluster):
    front = cluster.fronts[0]
    plain = add_worker(cluster, "--languages", "python.enabled=no")
    other = add_worker(cluster, "--languages", "bash.enabled=no,own.like=python")
    assert {front.run("print(1)", name)["stdout"] for name in ("own", "py") * 4} == {"1\n"}
    assert {front.run("echo 2", "sh")["stdout"] for _ in range(8)} == {"2\n"}
    eventually(
        lambda: (plain.log.count("language=bash"), other.log.count("language=own")) == (8, 4)
    )
    listed = {worker["id"]: worker["languages"] for worker in front.workers()}
    assert listed == {plain.id: ["bash"], other.id: ["python", "own"]}
    assert f'sandbin_worker_slots{{worker="{plain.id}"}}' in front.get("/metrics/prometheus").text
    checker = {"language": "python", "code": "pass"}
    run_id = front.submit("echo", "bash", cases=[{}], checker=checker)
    eventually(lambda: front.get(f"/runs/{run_id}").json["status"] == "queued")
    add_worker(cluster)
    assert front.result_of(run_id)["passed"] is True


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_each_run_of_a_lost_worker_gets_exactly_one_result(cluster, fate):
    front, doomed, name = (
        cluster.fronts[0],
        add_worker(cluster, "--max-concurrency", "3"),
        unique_name(),
    )
    before = finished(front)
    heard = front.submit("echo said; cat", "bash", **LONG)
    graded = front.submit("sleep $(cat)", "bash", cases=[{"stdin": "0"}, {"stdin": "50"}], **LONG)
    retried = front.submit(
        take_name(name)["bash"] + "read a; echo $a; read b; echo $b", "bash", retry=True, **LONG
    )
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(front.watch(each)) for each in (heard, graded, retried)]
        watchers[0].until_output("said\n")
        while watchers[1].next()["type"] != "case":
            pass
        watchers[2].send("stdin", text="first\n")
        eventually(lambda: named(name))
        doomed.process.send_signal(fate)
        stack.callback(doomed.process.send_signal, signal.SIGCONT)
        # A stalled one's read is still open, so it is handed this run and never begins it.
        unstarted = front.submit("echo elsewhere", "bash")
        add_worker(cluster)
        watchers[2].send("stdin", text="second\n")
        results = [watcher.rest()[-1]["result"] for watcher in watchers]
    assert [(r["verdict"], r["reason"], r["stdout"]) for r in results] == [
        ("killed", "worker_lost", "said\n"),
        ("killed", "worker_lost", ""),
        ("ok", None, "first\nsecond\n"),
    ]
    assert [case["verdict"] for case in results[1]["cases"]] == ["ok", "skipped"]
    assert [message["type"] for message in watchers[2].seen].count("started") == 1
    assert front.result_of(unstarted)["stdout"] == "elsewhere\n"
    eventually(lambda: not named(name) and not any(each["running"] for each in front.workers()))
    assert [front.result_of(result["id"]) for result in results] == results
    chunks = front.get(f"/r/{heard}/data").json["chunks"]
    assert "".join(chunk["text"] for chunk in chunks) == "said\n"
    assert finished(front) == before + 4


def test_a_worker_drains_and_hands_back_what_nobody_heard_from(cluster):
    front, leaving, name = (
        cluster.fronts[0],
        add_worker(cluster, "--grace-ms", "60s"),
        unique_name(),
    )
    finishing, cut_short = (front.submit("echo up; cat", "bash", **LONG) for _ in range(2))
    silent = front.submit(take_name(name)["bash"] + "cat", "bash", retry=True, **LONG)
    with front.watch(finishing) as first, front.watch(cut_short) as second:
        first.until_output("up"), second.until_output("up"), eventually(lambda: named(name))
        leaving.process.terminate()
        eventually(lambda: "stopping" in leaving.log)
        later = front.submit("echo later", "bash")
        first.send("stdin_close")
        assert first.rest()[-1]["result"]["verdict"] == "ok"
        leaving.process.terminate()
        assert second.rest()[-1]["result"]["reason"] == "shutdown"
    assert leaving.process.wait(30) == 0 and front.workers() == []
    add_worker(cluster)
    assert front.result_of(later)["stdout"] == "later\n"
    with front.watch(silent) as watcher:
        watcher.send("stdin_close")
        assert watcher.rest()[-1]["result"]["verdict"] == "ok"


def test_a_run_outlives_its_front_end(cluster):
    add_worker(cluster)
    mortal = FrontEnd(node := cluster.add("serve"))
    run_id = mortal.submit("cat", "bash", **LONG)
    with mortal.watch(run_id) as watcher:
        watcher.send("stdin", text="kept")
        watcher.until_output("kept")
        node.kill()
    result = cluster.fronts[0].call("DELETE", f"/runs/{run_id}").json["result"]
    assert (result["reason"], result["stdout"]) == ("cancelled", "kept")


def is_refused_for_now(front):
    replies = front.post("", "bash"), front.get("/readyz")
    return {(reply.status, reply.headers["Retry-After"]) for reply in replies} == {(503, "1")}


def test_all_resumes_after_redis_was_down_for_longer_than_a_worker_may_be_silent(cluster):
    add_worker(cluster)
    front, name = cluster.fronts[0], unique_name()
    code = take_name(name)["bash"] + "echo before; sleep 4; echo during; exec cat"
    with front.watch(run_id := front.submit(code, "bash", **LONG)) as watcher:
        watcher.until_output("before")
        cluster.redis.kill()
        try:
            assert is_refused_for_now(front) and front.get(f"/runs/{run_id}").status == 503
            watcher.send("stdin", text="typed")
            eventually(lambda: not named(name))
        finally:
            cluster.redis.start()
        watcher.send("stdin_close")
        result = watcher.rest()[-1]["result"]
    assert (result["verdict"], output_of(watcher.seen)) == ("ok", "before\nduring\ntyped")
    eventually(lambda: front.get("/readyz").status == 200)
    assert front.run("echo again", "bash")["stdout"] == "again\n"


def test_all_resumes_after_postgresql_was_down(cluster, new_database):
    add_worker(cluster)
    front = cluster.fronts[0]
    run_id = front.submit("cat", "bash", stdin="during", **LONG)
    new_database.stop()
    try:
        eventually(lambda: front.get("/readyz").status == 503)
        assert is_refused_for_now(front) and front.call("POST", "/keys").status == 503
        assert (
            front.get("/workspaces", {"Authorization": "Bearer the-operators-token"}).status == 503
        )
        assert front.call("DELETE", f"/runs/{run_id}").json["result"]["saved"] is True
    finally:
        new_database.start()
    with sandbin.Client(front.url, max_wait_s=60) as client:
        assert client.run("bash", "echo again").stdout == "again\n"
    eventually(lambda: cluster.redis.client.ttl(f"sandbin:v1:run:{run_id}") > 0)
    cluster.redis.client.delete(f"sandbin:v1:run:{run_id}")
    assert front.get(f"/r/{run_id}/data").json["stdin"] == "during"


def test_a_full_redis_refuses_new_runs_and_finishes_the_others(cluster):
    add_worker(cluster)
    front, redis = cluster.fronts[0], cluster.redis.client
    run_id = front.submit("echo up; read; seq 50000; sleep 0.1; echo end", "bash", **LONG)
    with front.watch(run_id) as watcher:
        watcher.until_output("up")
        redis.config_set("maxmemory", 1)
        try:
            assert front.post("", "bash").status == 503
            watcher.send("stdin_close")
            assert watcher.rest()[-1]["result"]["stdout"].endswith("50000\nend\n")
        finally:
            redis.config_set("maxmemory", 0)
    assert front.run("", "bash")["verdict"] == "ok"


def test_a_redis_that_became_a_replica_is_dialled_again(cluster):
    add_worker(cluster)
    front, redis = cluster.fronts[0], cluster.redis.client
    before = {each["id"] for each in redis.client_list() if each["cmd"] == "evalsha"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        redis.replicaof(*silent.getsockname())
        try:
            assert front.post("", "bash").status == 503
            eventually(lambda: before.isdisjoint(each["id"] for each in redis.client_list()))
        finally:
            redis.replicaof("NO", "ONE")
    assert before
    assert front.run("", "bash")["verdict"] == "ok"


def test_a_run_that_redis_forgot_still_ends(new_database, tmp_path):
    with two_front_ends(tmp_path, new_database()) as cluster:
        add_worker(cluster)
        with cluster.fronts[0].watch(
            cluster.fronts[0].submit("echo up; cat", "bash", **LONG)
        ) as watcher:
            watcher.until_output("up")
            cluster.redis.client.flushall()
            assert "Redis no longer has" in watcher.rest()[-1]["result"]["message"]


def test_a_move_refuses_a_live_folder_and_another_tenant_of_the_same_name(new_database, tmp_path):
    stores = {"database": new_database(), "blobs": str(tmp_path / "blobs")}
    with sandbin.Workspaces(tmp_path / "other", **stores) as theirs:
        theirs.issue_token("acme")
    command = [
        *COMMAND,
        "migrate",
        "--data-dir",
        tmp_path / "data",
        *(f"--{k}={v}" for k, v in stores.items()),
    ]
    with sandbin.Workspaces(tmp_path / "data") as own:
        own.issue_token("acme")
        assert "stop it first" in subprocess.run(command, capture_output=True, text=True).stderr
    assert "another tenant acme" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_data_folder_moves_into_a_cluster_and_again_without_harm(serve, new_database, tmp_path):
    server, large = (
        serve("--languages", LANGUAGES, env={"SANDBIN_TOKEN": "old"}),
        os.urandom(200_000),
    )
    key = server.call("POST", "/keys").json["key"]
    results = [server.run(f"print('é' * {size})") for size in (1, 300_000)]
    (server.data / "runs" / f"{server.run('')['id']}.json").write_text("{")
    with sandbin.Client(server.url, token="old") as client:
        token = client.workspaces.issue_token("acme")
    with sandbin.Client(server.url, token=token) as client:
        (first := client.workspaces.create("first")).write("large", large)
        first.shell("echo text > small")
        first.fork("fork").run_command("touch", ["own"])
    server.stop()
    with two_front_ends(tmp_path / "cluster", new_database()) as cluster:
        command = [*COMMAND, "migrate", "--data-dir", server.data, *cluster.shared[2:]]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert said == "1 keys\n2 permalinks; 1 were expired or damaged\n2 workspaces\n"
        front = cluster.fronts[0]
        assert front.get(f"/keys/{key}").status == 200
        assert [front.get(f"/runs/{result['id']}").json["result"] for result in results] == results
        with sandbin.Client(front.url, token=token) as client:
            client.workspaces.delete("first")
            assert "2 were moved before" in subprocess.check_output(command, text=True)
            assert [each.name for each in client.workspaces.list()] == ["fork"]
            fork = client.workspaces.get("fork")
            assert (fork.read("large"), fork.shell("cat small own").stdout) == (large, "text\n")
            assert fork.commands()[0].result.verdict == "ok"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["worker"], "--redis URL"),
        (["serve", "--redis", "redis://127.0.0.1:1"], "PostgreSQL too"),
        (["migrate"], "--database"),
    ],
)
def test_a_missing_url_is_named(tmp_path, words, said):
    done = subprocess.run([*COMMAND, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and said in done.stderr


def test_one_machine_loads_nothing_of_a_cluster(serve):
    refusing = "import sys; sys.modules.update(dict.fromkeys(['redis', 'psycopg', 'sandbin.cluster'])); import sandbin.__main__"
    server = serve("--languages", LANGUAGES, command=[sys.executable, "-c", refusing])
    assert server.run("echo alone", "bash", retry=True)["stdout"] == "alone\n"
