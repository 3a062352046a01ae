"""`sandbin serve --private`, under the defaults of a trainer's own code."""

import asyncio
import json
import os
import resource
import subprocess
import sys

import pytest

from tests.compat.test_defaults import fusion, judge0, piston
from tests.support.evidence import eventually
from tests.support.servers import Server

pytestmark = pytest.mark.one_machine

# verl's reward code is loaded by its path, since the rest of that package needs PyTorch.
SCORE = """
import json, sys
sys.path.insert(0, "verl/utils/reward_score")
from sandbox_fusion import compute_score
url, jobs = sys.argv[1], json.load(sys.stdin)
print(json.dumps([compute_score(url, None, 1024, f"```python\\n{code}```", tests)[0] for code, tests in jobs]))
"""
DEEP = """import functools, sys
sys.setrecursionlimit(10 ** 6)
f = functools.lru_cache(None)(lambda n: n and f(n - 1) + 1)
print(f(int(input())))"""
HOG = "x = b'x' * (700 << 20); print(len(x) >> 20)"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("private"), "--private", "--no-log-runs") as server:
        yield server


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verl")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            "--target",
            folder,
            "verl==0.9.1",
        ],
        check=True,
    )

    def score(url, jobs):
        done = subprocess.run(
            [sys.executable, "-c", SCORE, f"{url}/run_code"],
            input=json.dumps(jobs),
            cwd=folder,
            env=os.environ | {"no_proxy": "*"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return json.loads(done.stdout)

    return score


def test_verl_scores_right_solutions_one_and_wrong_ones_zero(private, score):
    doubling = {"inputs": [str(n) for n in range(100)], "outputs": [str(2 * n) for n in range(100)]}
    large = "1 2 3\n" * (2 << 20)
    jobs = [
        ("print(int(input()) * 2)", doubling),
        ("import sys; print(int(input()) * 2); sys.exit(3)", doubling),
        ("def add(a, b): return a + b", {"fn_name": "add", "inputs": ["1\n2"], "outputs": ["3"]}),
        (
            "import os; os.write(1, os.read(0, os.fstat(0).st_size))",
            {"inputs": [large], "outputs": [large]},
        ),
        (DEEP, {"inputs": ["300000"], "outputs": ["300000"]}),
        (HOG, {"inputs": [""], "outputs": ["700"]}),
    ]
    assert score(private.url, jobs) == [1, 0, 1, 1, 1, 1]


def test_with_a_token_only_its_holder_gets_in_and_a_url_can_carry_it(serve, score):
    server = serve("--private", env={"SANDBIN_TOKEN": "secret"})
    job = [("print(1)", {"inputs": [""], "outputs": ["1"]})]
    scores = [
        score(server.url.replace("//", f"//{login}"), job)
        for login in ("", "a:wrong@", "a:secret@")
    ]
    assert scores == [[0], [0], [1]]
    assert (server.post("").status, server.call("POST", "/keys").status) == (401, 403)


def test_a_peer_that_names_no_limit_gets_a_gibibyte_and_any_version(private):
    assert fusion(private, "python", HOG)["run_result"]["stdout"] == "700\n"
    assert (
        judge0(
            private, language_id=71, source_code=HOG, cpu_time_limit=60, wall_time_limit=60
        ).json["stdout"]
        == "700\n"
    )
    ran = piston(private, "python", HOG, version="3.10.0", run_memory_limit=-1, run_timeout=100_000)
    assert ran["run"]["stdout"] == "700\n"


def test_input_and_output_may_have_64_mib(private):
    text = "1234567\n" * (8 << 20)
    assert (
        fusion(private, "bash", "cat", stdin=text, run_timeout=60)["run_result"]["stdout"] == text
    )


def test_a_trainers_usual_limits_start_warm(private):
    limits = {"memoryBytes": 1 << 30, "stackBytes": 1 << 30}
    eventually(lambda: private.run("", limits=limits)["start"] == "forked")


async def test_thousands_of_callers_wait_their_turn(serve):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    server, count = serve("--private", "--no-log-runs", "--max-concurrency", "1"), 2000
    holder = server.hold_slot()

    async def call(number):
        body = json.dumps({"language": "bash", "code": f"echo {number}"})
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(
            f"POST /run_code HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        answer = await reader.read()
        writer.close()
        return json.loads(answer.partition(b"\r\n\r\n")[2])["run_result"]["stdout"]

    calls = asyncio.gather(*map(call, range(count)))
    await asyncio.to_thread(
        eventually, lambda: server.get("/metrics/data").json["queue"]["waiting"] == count, 120
    )
    server.call("DELETE", f"/runs/{holder}")
    assert await calls == [f"{number}\n" for number in range(count)]


def test_the_queue_is_still_bounded_and_settings_still_count(serve):
    server = serve("--private", "--max-concurrency", "1", "--max-queue-bytes", "1M", "--no-tracing")
    holder = server.hold_slot()
    assert [server.post("", stdin="x" * 600_000).status for _ in range(3)] == [202, 202, 429]
    server.call("DELETE", f"/runs/{holder}")
    eventually(lambda: server.post("", stdin="x" * 600_000).status == 202)
    assert "Leaks were not checked" in server.run(": -fsanitize=leak", "bash")["message"]


@pytest.mark.needs("root", "unshare", "ip")
@pytest.mark.parametrize(
    ("host", "token", "warns"),
    [("0.0.0.0", "", True), ("0.0.0.0", "t", False), ("127.0.0.1", "", False)],
)
def test_it_warns_if_strangers_can_reach_it(serve, host, token, warns):
    """In a network of its own, so that none can."""
    command = [
        "unshare",
        "--net",
        "sh",
        "-c",
        'ip link set lo up; exec "$@"',
        "sh",
        sys.executable,
        "-m",
        "sandbin",
    ]
    server = serve("--private", "--host", host, env={"SANDBIN_TOKEN": token}, command=command)
    assert ("listens beyond loopback with no token" in server.log) == warns
