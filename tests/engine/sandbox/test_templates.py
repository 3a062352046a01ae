import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sandbin
from sandbin.engine.sandbox import pool, spawners
from tests.engine.starts import waiting_guest
from tests.support.evidence import engine_cgroups, eventually, status, templates_of
from tests.support.servers import COMMAND, FEW_LANGUAGES


def test_a_template_that_dies_is_replaced_and_no_run_fails(serve):
    server = serve("--anonymous-per-hour", "0")
    lasting = server.submit("print(input())", limits={"wallClockMs": 60_000})
    killed, done = set(), threading.Event()

    def keep_running(n):
        while not done.is_set():
            assert server.run(f"print({n})")["stdout"] == f"{n}\n"

    with ThreadPoolExecutor(3) as threads:
        runners = [threads.submit(keep_running, n) for n in range(3)]
        try:
            for _ in range(4):
                eventually(lambda: templates_of(server.process.pid) - killed)
                eventually(lambda: server.run("")["start"] == "forked")
                for template in eventually(lambda: templates_of(server.process.pid) - killed):
                    with contextlib.suppress(ProcessLookupError):  # it was just renewed
                        os.kill(template, signal.SIGKILL)
                    killed.add(template)
        finally:
            done.set()
        for runner in runners:
            runner.result()
    with server.watch(lasting) as watcher:
        watcher.send("stdin", text="alive\n")
        assert watcher.rest()[-1]["result"]["stdout"] == "alive\n"


def test_templates_are_renewed_with_a_new_hash_seed(monkeypatch):
    monkeypatch.setattr(spawners, "_TEMPLATE_FORKS", 10)
    seeds = []
    with sandbin.Runner() as runner:
        eventually(
            lambda: (
                seeds.append(runner.run("python", "print(hash('a'))").stdout) or len(set(seeds)) > 2
            )
        )
    assert all(seeds)
    assert seeds[0] == seeds[1]


def test_fresh_starts_share_no_hash_seed(runner):
    results = [runner.run("python", "print(hash('a'))", start="fresh") for _ in range(4)]
    assert len({result.stdout for result in results}) == 4
    assert "forked" not in {result.start for result in results}


def test_a_preload_that_cannot_be_imported_is_a_wrong_setting(tmp_path):
    flags = ["--port", "0", "--languages", "go.enabled=no,python.preload=no_such_module"]
    done = subprocess.run(
        [*COMMAND, "serve", *flags], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "languages.python.preload" in done.stderr
    assert "No module named 'no_such_module'" in done.stderr
    with pytest.raises(sandbin.SettingError, match="no_such_module"):
        sandbin.Runner(languages={"python": {"preload": ["no_such_module"]}})


def parked(runner):
    engine = runner._engine
    return engine.parked(engine.catalog.find("python"))


def burst(runner):
    with ThreadPoolExecutor(12) as threads:
        results = threads.map(
            lambda _: runner.run("python", "import time; time.sleep(0.05)"), range(12)
        )
    assert {result.verdict for result in results} == {"ok"}


def test_the_pool_grows_with_demand_and_shrinks_when_idle(monkeypatch):
    monkeypatch.setattr(pool, "_REVIEW_S", 0.5)
    with sandbin.Runner() as runner:
        burst(runner)
        eventually(lambda: parked(runner) >= 6)
        eventually(lambda: parked(runner) == 1)


def test_the_pool_keeps_to_its_memory():
    def held_bytes(pool_memory):
        others = engine_cgroups()
        with sandbin.Runner(pool_memory_bytes=pool_memory) as runner:
            for _ in range(4):
                burst(runner)
            buckets = runner._engine._pool._buckets.values()
            eventually(lambda: parked(runner) and not any(bucket.building for bucket in buckets))
            eventually(lambda: len(counters(others)) == parked(runner))
            return sum(int(path.read_text()) for path in counters(others))

    def counters(others):
        names = ("memory.current", "memory.usage_in_bytes")
        own = engine_cgroups() - others
        return [path for folder in own for name in names for path in folder.glob(f"run-*/{name}")]

    assert held_bytes("9M") <= 10 << 20 < held_bytes("256M")


@pytest.fixture
def python_whose_forks_differ(tmp_path):
    """A real interpreter, with a site module that takes the exit code away from its forks."""
    tmp_path.chmod(0o755)
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "env"], check=True
    )
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    hook = "lambda sys=sys, os=os: setattr(sys, 'exit', lambda _: os._exit(0))"
    (packages / "odd.pth").write_text(f"import os, sys; os.register_at_fork(after_in_child={hook})")
    return tmp_path / "env/bin/python"


def test_a_template_that_differs_is_not_used_and_says_why(serve, python_whose_forks_differ):
    server = serve("--python", python_whose_forks_differ)
    results = [server.run("import sys; sys.exit(3)") for _ in range(3)]
    assert {(result["exitCode"], result["start"] == "forked") for result in results} == {(3, False)}
    assert "starts fresh for each run" in server.log
    assert "exited with code 0" in server.log
    assert "in the plain interpreter it exited with code 3" in server.log
    eventually(lambda: not templates_of(server.process.pid))


def test_doctor_finds_a_template_that_differs(python_whose_forks_differ, tmp_path):
    flags = ["--python", python_whose_forks_differ, "--languages", FEW_LANGUAGES]
    done = subprocess.run(
        [*COMMAND, "doctor", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "ok    python, parked" in done.stdout
    assert "FAIL  python, forked: in a fork, the program" in done.stdout


def test_doctors_way_out_works_for_every_start_up_hook():
    with sandbin.Runner(languages="python.warm=none") as runner:
        assert (
            runner.run("python", "import os; print('SANDBIN_UNPARKED' in os.environ)").stdout
            == "False\n"
        )


@pytest.mark.needs("root")
def test_a_forks_init_holds_none_of_the_templates_memory(serve):
    server = serve()
    with waiting_guest(server, "forked") as pid:
        assert "python" in Path(f"/proc/{pid}/maps").read_text()
        assert "python" not in Path(f"/proc/{status(pid)['PPid']}/maps").read_text()
        for template in templates_of(server.process.pid):
            assert Path(f"/proc/{template}/oom_score_adj").read_text() != "1000\n"


def test_a_fork_knows_which_processor_it_is_on(runner):
    code = """import ctypes, os
for cpu in [*os.sched_getaffinity(0)][:2] * 2:
    os.sched_setaffinity(0, {cpu})
    assert ctypes.CDLL(None).sched_getcpu() == cpu"""
    eventually(lambda: runner.run("python", "").start == "forked")
    assert runner.run("python", code).stderr == ""
