import asyncio
import contextlib
import json
import os
import random
import signal
import time

import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import read_entries
from tests.support.evidence import descendants, engine_cgroups, eventually, status


async def finish(stream):
    return [event async for event in stream][-1].result


@pytest.mark.needs("node", "c")
def test_a_server_has_every_language_parked_before_its_first_request(serve):
    server, entries = serve(), read_entries(EngineSettings())
    starts = {
        name: server.run(entries[name].hello, name)["start"]
        for name in ("python", "bash", "node", "c")
    }
    assert starts == {"python": "forked", "bash": "parked", "node": "parked", "c": "parked"}


def test_a_run_inherits_no_counter_or_limit_from_the_one_before_it():
    """On a hybrid host it may get some of the same cgroups."""
    spend = "for n in {1..30000}; do :; done"
    forks = "sleep 0.05 & " * 5 + "wait"
    with sandbin.Runner(pool_size=0) as runner:
        for _ in range(4):
            busy = runner.run("bash", spend, limits={"pids": 2})
            assert runner.run("bash", "exec sh -c 'sleep 1 & :'", limits={"pids": 1}).pids_max_hits
            time.sleep(0.15)
            idle, forking = runner.run("bash", ""), runner.run("bash", forks)
            assert idle.cpu_ms < busy.cpu_ms / 2
            assert (idle.pids_max_hits, forking.pids_max_hits, forking.stderr) == (0, 0, "")


def test_a_used_sandbox_is_replaced(serve):
    server = serve("--pool-size", "1")
    for _ in range(3):
        eventually(lambda: server.run("true", "bash")["start"] == "parked")


def test_with_the_pool_off_every_start_is_cold():
    with sandbin.Runner(pool_size=0) as runner:
        assert {runner.run(name, "").start for name in ("python", "bash") * 3} == {"cold"}


@pytest.mark.needs("node")
def test_warm_up_is_left_out_of_the_figures():
    slow = {"like": "node", "run": ["/bin/sh", "-c", 'timeout 1 yes >/dev/null; exec "$@"', "sh"]}
    slow["run"] += read_entries(EngineSettings())["node"].run
    with sandbin.Runner(languages={"slow": slow}, pool_size=0) as runner:
        result = runner.run("slow", "", limits={"wall_clock_ms": 900, "cpu_ms": 500})
    assert result.verdict == "ok"


@pytest.mark.parametrize("victims", ["parked guests", "everything"])
def test_no_run_fails_because_the_pool_was_killed(serve, victims):
    server = serve()
    pids = descendants(server.process.pid)
    if victims == "parked guests":
        pids = {pid for pid in pids if status(pid)["NSpid"].split()[2:] == ["2"]}
    assert pids
    # Until a guest's init has told of its death, it is as if it had been killed during the run.
    inits = {int(status(pid)["PPid"]) for pid in pids} if victims == "parked guests" else set()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):  # it went with its spawner
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not (pids | inits) & descendants(server.process.pid))
    assert [server.run("print(1)")["stdout"] for _ in range(4)] == ["1\n"] * 4


async def test_runs_wait_for_memory_and_that_counts_against_no_limit():
    code = "import time; x = b'x' * (100 << 20); time.sleep(0.4)"
    with sandbin.Runner(memory_budget_bytes="160M", pool_size=0) as runner:
        streams = [runner.stream("python", code, limits={"wall_clock_ms": 2000}) for _ in range(7)]
        results = await asyncio.gather(*map(finish, streams))
    assert {result.verdict for result in results} == {"ok"}
    assert max(result.queued_ms for result in results) > 2000


def test_an_oom_kill_that_was_not_earned_is_not_memory_limit():
    with sandbin.Runner(memory_budget_bytes="64M", pool_size=0) as runner:
        result = runner.run("python", "x = b'x' * (100 << 20)", limits={"memory_bytes": "512M"})
    assert (result.verdict, result.reason) == ("killed", "host_memory")


@pytest.mark.parametrize("pool_size", [0, 2])
async def test_cancelling_at_any_moment_leaks_nothing(pool_size):
    async def cancel_after(runner, language, delay_s):
        stream = runner.stream(
            language, "sleep 9" if language == "bash" else "input()", close_stdin=False
        )
        await asyncio.sleep(delay_s)
        stream.cancel()
        return await finish(stream)

    await asyncio.sleep(0.5)  # for other tests' sandboxes to settle
    fds, cgroups = len(os.listdir("/proc/self/fd")), engine_cgroups()
    chance = random.Random(1)
    with sandbin.Runner(pool_size=pool_size) as runner:
        (own, *_) = engine_cgroups() - cgroups
        for _ in range(15):
            plans = [
                (chance.choice(["python", "bash"]), chance.uniform(0, 0.012)) for _ in range(4)
            ]
            results = await asyncio.gather(*(cancel_after(runner, *plan) for plan in plans))
            assert {(result.verdict, result.reason) for result in results} == {
                ("killed", "cancelled")
            }
        if pool_size == 0:
            eventually(lambda: not list(own.glob("run-*")))
    assert engine_cgroups() == cgroups  # a cgroup with a process in it cannot be removed
    assert len(os.listdir("/proc/self/fd")) <= fds


@pytest.mark.needs("node")
def test_a_parked_nodes_clocks_leave_out_its_wait(serve):
    server = serve()
    time.sleep(1)
    code = """console.log(JSON.stringify([process.uptime() * 1000, performance.now(),
        Date.now() - performance.timeOrigin]))"""
    result = server.run(code, "node")
    clocks = json.loads(result["stdout"])
    assert result["start"] == "parked"
    assert max(clocks) < server.get("/metrics/data").json["uptimeMs"] - 900
