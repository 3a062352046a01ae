import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sandbin
from sandbin.engine import pool, spawners
from tests.evidence import eventually, templates_of
from tests.servers import COMMAND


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
    with sandbin.Runner(pool_memory_bytes="9M") as runner:
        for _ in range(4):
            burst(runner)
        eventually(lambda: parked(runner))
        shelves = runner._engine._pool._shelves.values()
        assert max(shelf.target for shelf in shelves) > 12
        assert sum(len(shelf) * shelf.bytes_each for shelf in shelves) <= 12 << 20
