import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.evidence import descendants, engine_cgroups, eventually, statuses
from tests.support.servers import COMMAND


def test_sigterm_stops_admission_gives_grace_and_then_kills(serve):
    cgroups = engine_cgroups()
    server = serve("--grace-ms", "2s", "--max-concurrency", "2")
    ids = [server.hold_slot() for _ in range(5)]
    processes = descendants(server.process.pid)
    with (
        server.watch(ids[0]) as obliging,
        server.watch(ids[1]) as stubborn,
        server.watch(ids[4]) as waiting,
    ):
        server.process.terminate()
        eventually(lambda: server.get("/readyz").status == 503)
        refused = server.post("")
        assert (refused.status, refused.json["verdict"]) == (503, "unavailable")
        obliging.send("stdin_close")
        results = [watcher.rest()[-1]["result"] for watcher in (obliging, stubborn, waiting)]
    assert [(result["verdict"], result["reason"]) for result in results] == [
        ("ok", None),
        ("killed", "shutdown"),
        ("killed", "shutdown"),
    ]
    assert server.process.wait(30) == 0
    assert len(os.listdir(server.data / "runs")) == 5
    assert engine_cgroups() == cgroups
    assert not processes & set(statuses())


def test_sigkill_leaves_no_guest_and_the_next_start_sweeps_only_the_dead(serve):
    before, mounts = engine_cgroups(), Path("/proc/self/mountinfo").read_text()
    neighbour = serve()
    neighbours = engine_cgroups()
    doomed = serve()
    with doomed.watch(doomed.submit("trap '' TERM HUP; echo up; sleep 60", "bash")) as watcher:
        watcher.until_output("up")
        processes = descendants(doomed.process.pid)
        doomed.process.kill()
    eventually(lambda: not processes & set(statuses()))
    assert engine_cgroups() > neighbours
    serve().stop()
    assert engine_cgroups() == neighbours
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert neighbour.run("print(1)")["stdout"] == "1\n"
    neighbour.stop()
    assert engine_cgroups() == before


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--max-concurrency", "0"], {}, "--max-concurrency is '0'"),
        (["--max-concurency", "1"], {}, "--max-concurency"),
        ([], {"SANDBIN_MAX_QUEUE": "1"}, "SANDBIN_MAX_QUEUE is not a setting"),
        ([], {"PORT": "http"}, "PORT is 'http'"),
        ([], {"SANDBIN_METRICS_USER": "ops"}, "SANDBIN_METRICS_PASS"),
        (["--config", "absent.toml"], {}, "absent.toml"),
        (["--ceilings", "pids=8"], {}, "ceilings.pids is 8"),
        (["--memory-budget-bytes", "64M"], {}, "memory_budget_bytes"),
        (["--data-dir", "/proc/nowhere"], {}, "data_dir is /proc/nowhere"),
        (["--cgroup", "/no-such-cgroup"], {}, "no-such-cgroup"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_its_name(tmp_path, flags, env, said):
    cgroups = engine_cgroups()
    done = subprocess.run(
        [*COMMAND, "serve", *flags],
        env=os.environ | env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert engine_cgroups() == cgroups


def test_a_port_in_use_stops_the_start(server, tmp_path):
    done = subprocess.run(
        [*COMMAND, "serve", "--port", str(server.port)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    assert f"port {server.port}" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_closed_terminal_stops_it_gracefully(serve):
    server = serve(command=["env", "--default-signal", *COMMAND])
    with server.watch(server.submit("sleep 0.3", "bash")) as watcher:
        server.process.send_signal(signal.SIGHUP)
        assert watcher.rest()[-1]["result"]["verdict"] == "ok"
    assert server.process.wait(30) == 0
