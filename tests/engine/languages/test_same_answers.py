"""Speed changes no answer: each start mode is compared with the interpreter outside any sandbox."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.host.processors import processor_variables
from sandbin.engine.languages.catalog import Catalog
from tests.engine.languages.same_answer_programs import NODE, PYTHON
from tests.support.evidence import descendants, eventually, status, unique_name


def needing(name):
    return pytest.param(name, marks=pytest.mark.needs(name))


STDIN = "first\nsecond\n"
CATALOG = Catalog(EngineSettings())
# The host's own, and those that CI installs under these names.
PYTHONS = ["python3", *map(needing, ("python-oldest", "python-oldest-template", "python-newest"))]
NODES = ["node", needing("node-newest")]


def comparable(text):
    return re.sub(r"in \d+\.\d+s|0x[0-9a-f]{6,}|\(node:\d+\)", "…", text)


def inside(runner, language, code, **options):
    result = runner.run(language, code, stdin=STDIN, **options)
    status = -signal.Signals[result.signal] if result.signal else result.exit_code
    return status, comparable(result.stdout), comparable(result.stderr)


def outside(runner, language, code, variables):
    found = runner._engine.catalog.find(language)
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as given:
        Path(folder, found.entry.source).write_bytes(code.encode())
        Path(given.name).write_text(STDIN)
        environment = {
            "PATH": found.search_path.value,
            "HOME": folder,
            "USER": "sandbox",
            "LOGNAME": "sandbox",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "LSAN_OPTIONS": "detect_leaks=0",
            **processor_variables(found.limits),
        }
        with open(given.name, "rb") as stdin:
            done = subprocess.run(
                ["env", "--default-signal", found.toolchain.program, found.entry.source],
                stdin=stdin,
                cwd=folder,
                env=environment | variables,
                capture_output=True,
                text=True,
            )
    return done.returncode, *(
        comparable(t.replace(folder, "/work")) for t in (done.stdout, done.stderr)
    )


def runner_with(language, name):
    """A name other than the host's own is a link to the real program."""
    is_hosts = name in ("python3", "node")
    settings = {} if is_hosts else {"program": os.path.realpath(shutil.which(name))}
    return sandbin.Runner(languages={language: settings}, limits={"wall_clock_ms": "1m"})


@pytest.fixture(scope="module", params=PYTHONS)
def python(request):
    with runner_with("python", request.param) as runner:
        yield runner


@pytest.fixture(scope="module", params=NODES)
def node(request):
    with runner_with("node", request.param) as runner:
        yield runner


@pytest.mark.parametrize("what", PYTHON)
def test_python_answers_alike_forked_fresh_and_outside(python, what):
    code, variables = PYTHON[what], {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    expected = outside(python, "python", code, variables | {"PYTHONUNBUFFERED": "1"})
    assert inside(python, "python", code) == expected
    assert inside(python, "python", code, start="fresh") == expected
    assert inside(python, "python", code, buffered=True) == outside(
        python, "python", code, variables
    )


def test_a_python_that_can_be_a_template_is_one(python):
    """Or the comparisons above would be of fresh starts alone."""
    can_fork = python.run("python", "import sys; exit(sys.version_info < (3, 7))").verdict == "ok"
    eventually(lambda: python.run("python", "").start == ("forked" if can_fork else "parked"))


@pytest.mark.needs("node")
@pytest.mark.parametrize("what", NODE)
def test_node_answers_alike_parked_and_outside(node, what):
    assert inside(node, "node", NODE[what]) == outside(node, "node", NODE[what], {})


CLOCKS = """
const { PerformanceMark, PerformanceObserver } = require('perf_hooks');
const wall = () => Date.now() - performance.timeOrigin;
const readings = () => ({
  now: performance.now(), uptime: process.uptime() * 1000, wall: wall(),
  mark: performance.mark('a').startTime, made: new PerformanceMark('b').startTime,
  measure: performance.measure('m').duration, fromZero: performance.measure('m', { start: 0 }).duration,
  fromMark: performance.now() + performance.measure('m', 'a').duration,
  event: new Event('e').timeStamp, whole: performance.nodeTiming.duration,
});
const { Worker, isMainThread, parentPort } = require('worker_threads');
const spread = (times) => Object.entries(times).map(([name, ms]) => [name, ms - performance.now()]);
if (isMainThread) {
  const atStart = performance.now();
  new PerformanceObserver((list) => {
    const [entry] = list.getEntries();
    const later = { entry: entry.startTime, json: entry.toJSON().startTime, loop: performance.nodeTiming.loopStart };
    const own = spread({ ...readings(), ...later });
    new Worker(__filename).on('message', (theirs) => console.log(JSON.stringify([atStart, [...own, ...theirs]])));
  }).observe({ entryTypes: ['function'] });
  performance.timerify(() => {})();
} else parentPort.postMessage([...spread(readings()), ['worker', performance.now() - Math.min(wall(), process.uptime() * 1000)]]);
"""


@pytest.mark.needs("node")
def test_nodes_clocks_leave_out_the_time_parked(node):
    engine, parked_ms = node._engine, 4000
    node.run("node", "")
    eventually(lambda: engine.parked(engine.catalog.find("node")))
    time.sleep(parked_ms / 1000)
    result = node.run("node", CLOCKS)
    at_start, offsets = json.loads(result.stdout)
    assert (result.start, at_start < parked_ms) == ("parked", True)
    assert [name for name, ms in offsets if abs(ms) > parked_ms / 2] == []


def test_an_unclosed_database_is_collected_whole(python, tmp_path):
    code = """import sqlite3
db = sqlite3.connect('a.db'); db.execute('pragma journal_mode=wal')
db.execute('create table t (n)'); db.execute('insert into t values (7)'); db.commit()"""
    (file,) = python.run("python", code, collect=["a.db*"]).files
    (tmp_path / "a.db").write_bytes(file.content)
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("select n from t").fetchall() == [(7,)]


@pytest.fixture(scope="module")
def preloading():
    if subprocess.run([CATALOG.find("python").toolchain.program, "-c", "import numpy"]).returncode:
        pytest.skip("numpy is not installed for the guests' Python")
    science = {"like": "python", "preload": ["random", "tempfile", "uuid", "numpy", "numpy.random"]}
    with sandbin.Runner(languages={"science": science}) as runner:
        yield runner


def test_preloads_are_one_languages_own(preloading):
    code = "import sys; print('numpy' in sys.modules)"
    assert preloading.run("science", code).stdout == "True\n"
    assert preloading.run("science", code, start="fresh").stdout == "False\n"
    assert preloading.run("python", code).stdout == "False\n"
    product = "import numpy as n; print((n.ones((300, 300)) @ n.ones((300, 300))).sum())"
    assert preloading.run("science", product).stdout == "27000000.0\n"


def test_a_preloads_native_objects_are_freed_where_that_shows(preloading):
    code = """import numpy as n
options = dict(op_flags=[['writeonly', 'updateifcopy']], casting='unsafe', op_dtypes=['f4'])
kept = {'deep': (n.nditer(n.arange(6)[::-2], **options),)}"""
    assert "has not been written back" in preloading.run("science", code).stderr


def test_usual_preloads_leave_a_template_fit_for_quick_exits(python):
    """Only a template that was found safe is frozen."""
    version = python.run("python", "import sys; print(sys.version_info[1])").stdout
    program = python._engine.catalog.find("python").toolchain.program
    preload = "collections dataclasses decimal hashlib json logging random re typing unittest"
    with sandbin.Runner(
        python=program, languages={"python": {"preload": preload if int(version) >= 10 else ""}}
    ) as runner:
        result = runner.run("python", "import gc; print(gc.get_freeze_count() > 5000)")
    assert (result.stdout == "True\n") == (int(version) >= 10)


def test_two_forks_never_share_random_numbers_unless_seeded(preloading):
    code = """import numpy, os, random, tempfile, uuid
print(random.random(), numpy.random.rand(), numpy.random.default_rng().random(), uuid.uuid4(),
      os.urandom(8).hex(), tempfile.mktemp())"""
    words = [word for _ in range(20) for word in preloading.run("science", code).stdout.split()]
    assert len(set(words)) == 120
    seeded = "import numpy; numpy.random.seed(1); print(numpy.random.rand())"
    assert len({preloading.run("science", seeded).stdout for _ in range(3)}) == 1


def holders_of(secret, pids):
    """The processes with `secret` anywhere in their writable memory."""
    found = set()
    for pid in pids:
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            for span, mode, *_ in map(str.split, maps):
                start, end = (int(address, 16) for address in span.split("-"))
                if mode.startswith("rw") and secret in os.pread(
                    memory.fileno(), end - start, start
                ):
                    found.add(pid)
    return found


@pytest.mark.needs("root")
def test_a_runs_data_is_in_no_template_or_later_guests_memory(serve):
    server = serve("--languages", "node.enabled=no")
    secret = unique_name()
    run_id = server.submit(f"print(input(), '{secret}'); input()", stdin=f"{secret}\n")
    with server.watch(run_id) as watcher:
        watcher.until_output(secret)
        settle(server)
        (guest,) = holders_of(secret.encode(), descendants(server.process.pid))
        assert status(guest)["NSpid"].split()[-1] == "2"
    server.call("DELETE", f"/runs/{run_id}")
    for _ in range(4):
        server.run("")
    settle(server)
    assert holders_of(secret.encode(), descendants(server.process.pid)) == set()


def settle(server):
    seen = []
    eventually(
        lambda: seen.append(descendants(server.process.pid)) or seen[-20:] == [seen[-1]] * 20
    )
