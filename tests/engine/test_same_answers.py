"""Speed changes no answer: each start mode is compared with the interpreter outside any sandbox."""

import os
import re
import signal
import subprocess
import tempfile

import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.languages import Catalog
from tests.engine.same_answer_programs import NODE, PYTHON
from tests.evidence import descendants, eventually, status, unique_name

STDIN = "first\nsecond\n"
CATALOG = Catalog(EngineSettings())


def comparable(text):
    return re.sub(r"in \d+\.\d+s|0x[0-9a-f]{6,}", "…", text)


def inside(runner, language, code, **options):
    result = runner.run(language, code, stdin=STDIN, **options)
    status = -signal.Signals[result.signal] if result.signal else result.exit_code
    return status, comparable(result.stdout), comparable(result.stderr)


def outside(language, code, variables):
    found = CATALOG.find(language)
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/{found.entry.source}", "wb") as file:
            file.write(code.encode())
        path = dict.fromkeys(
            [os.path.dirname(found.toolchain.program), "/usr/bin", "/bin", "/usr/local/bin"]
        )
        environment = {
            "PATH": ":".join(path),
            "HOME": folder,
            "USER": "sandbox",
            "LOGNAME": "sandbox",
        }
        done = subprocess.run(
            ["env", "--default-signal", found.toolchain.program, found.entry.source],
            input=STDIN,
            cwd=folder,
            env=environment | {"LANG": "C.UTF-8", "TZ": "UTC", **variables},
            capture_output=True,
            text=True,
        )
    return done.returncode, *(
        comparable(t.replace(folder, "/work")) for t in (done.stdout, done.stderr)
    )


@pytest.mark.parametrize("what", PYTHON)
def test_python_answers_alike_forked_fresh_and_outside(runner, what):
    variables = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    expected = outside("python", PYTHON[what], variables | {"PYTHONUNBUFFERED": "1"})
    assert inside(runner, "python", PYTHON[what]) == expected
    assert inside(runner, "python", PYTHON[what], start="fresh") == expected
    assert inside(runner, "python", PYTHON[what], buffered=True) == outside(
        "python", PYTHON[what], variables
    )


@pytest.mark.needs("node")
@pytest.mark.parametrize("what", NODE)
def test_node_answers_alike_parked_and_outside(runner, what):
    assert inside(runner, "node", NODE[what]) == outside("node", NODE[what], {})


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
