"""Front ends and workers through Redis, which syncs every write, and PostgreSQL."""

import contextlib
import http.client
import itertools
import json
import random
import secrets
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from bench.support.session import CORES, FLAGS, Session, python_jobs
from sandbin.client.load import LoadJob, call, saturate
from sandbin.client.remote import Remote
from sandbin.model.wire import Json

if TYPE_CHECKING:
    from tests.support.nodes import Cluster, Node

_TOKEN = secrets.token_hex(16)
_UNUSED = ("python", "node", "c", "cpp", "go", "rust", "java", "ruby", "perl")
_ONLY_BASH = ["--languages", ",".join(f"{name}.enabled=no" for name in _UNUSED)]
_SLOTS = 4
_CALLERS = 8 * CORES  # with half of them, cores stand idle while Redis syncs


@contextlib.contextmanager
def _cluster(*flags: str) -> Iterator["Cluster"]:
    from tests.support.nodes import Cluster
    from tests.support.postgres import postgres_server

    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server() as new_database,
        Cluster(Path(folder), new_database(), flags, {"SANDBIN_TOKEN": _TOKEN}) as cluster,
    ):
        yield cluster


def _with_workers(cluster: "Cluster", front: "Node", count: int) -> Remote:
    from tests.support.nodes import until

    remote = Remote(f"http://127.0.0.1:{front.port}", token=_TOKEN)
    while len(cluster.nodes) <= count:
        cluster.add("worker").ready()
    until(lambda: call(remote, "GET", "/languages")["languages"])
    return remote


def _work_of_redis(cluster: "Cluster") -> Counter[str]:
    info: Json = cluster.redis.client.info("everything")
    scripts = info.get("cmdstat_evalsha", {}).get("calls", 0)
    return Counter(
        {
            "scripts": scripts,
            "commands, with those in scripts": info["total_commands_processed"],
            "bytes in and out": info["total_net_input_bytes"] + info["total_net_output_bytes"],
            "bytes of the append-only file": info["aof_current_size"],
            "µs in scripts and reads": sum(
                info.get(f"cmdstat_{name}", {}).get("usec", 0) for name in ("evalsha", "xreadgroup")
            ),
            "µs of CPU": round((info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6),
        }
    )


def through_redis(session: Session) -> None:
    with _cluster(*FLAGS) as cluster:
        remote, jobs = _with_workers(cluster, cluster.add("serve"), 1), python_jobs()
        saturate(remote, jobs, _CALLERS, 1)
        rates: list[list[float]] = [[], []]
        for _ in range(6):
            rates[0].append(saturate(session.remote, jobs, _CALLERS, 3 * session.scale)[0])
            rates[1].append(saturate(remote, jobs, _CALLERS, 3 * session.scale)[0])
        alone, through = map(statistics.fmean, rates)
        measure = "Python runs a second, one worker"
        session.add(
            measure, f"{through:.0f}", f"one machine {alone:.0f}", through / alone, 0.7, least=True
        )
        ours, theirs = session.in_turns(
            (session.warm(jobs, remote), 600), (session.warm(jobs), 600)
        )
        session.compare("Python `print`, warm", ours, theirs, 2.5, "one machine")


def redis_cpu(session: Session) -> None:
    """Redis's CPU for a run, when workers that start no sandbox keep it under load."""
    with _cluster(*_ONLY_BASH, "--private", "--max-concurrency", "64") as cluster:
        front = cluster.add("serve")
        cluster.add("worker", module="bench.support.without_sandboxes").ready()
        remote = _with_workers(cluster, front, 1)
        jobs = (LoadJob("bash", str(n), str(n)) for n in itertools.count())
        cluster.redis.client.config_set("auto-aof-rewrite-percentage", 0)  # so that it only grows
        saturate(remote, jobs, 128, 2)
        before = _work_of_redis(cluster)
        rate, samples = saturate(remote, jobs, 128, 20 * session.scale)
        spent = _work_of_redis(cluster) - before
    each = {name: round(total / len(samples), 1) for name, total in spent.items()}
    session.extras["redis"] = each
    ms = each["µs of CPU"] / 1000
    ceiling = f"full at {1000 / ms:,.0f} a second (derived)"
    session.add(f"Redis's CPU a run, in ms, at {rate:.0f} a second", ceiling, "", ms, 1.26 / 3)


def many_workers(session: Session) -> None:
    jobs = (LoadJob("bash", f"sleep 0.5; echo {n}", f"{n}\n") for n in itertools.count())
    rates = []
    with _cluster(*_ONLY_BASH, "--max-concurrency", str(_SLOTS)) as cluster:
        front = cluster.add("serve")
        for count in (1, 8):
            remote = _with_workers(cluster, front, count)
            rates.append(saturate(remote, jobs, 2 * _SLOTS * count, 20 * session.scale)[0])
    measure = "Runs a second that sleep for 0.5 s, 8 workers"
    session.add(
        measure, f"{rates[1]:.1f}", f"one worker {rates[0]:.1f}", rates[1] / rates[0], 7, least=True
    )


class _Caller:
    """Sends each request again, to any front end, until it has an answer."""

    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports

    def ask(self, method: str, path: str, body: Json | None = None, key: str = "") -> Json:
        headers = {"Authorization": f"Bearer {_TOKEN}"} | ({"Idempotency-Key": key} if key else {})
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", random.choice(self._ports), 120)
            with (
                contextlib.closing(connection),
                contextlib.suppress(ConnectionError, http.client.HTTPException),
            ):
                connection.request(method, path, json.dumps(body) if body else None, headers)
                if (response := connection.getresponse()).status not in (429, 503):
                    answer: Json = json.loads(response.read())
                    return answer
            time.sleep(0.1)

    def run(self, number: int) -> Json:
        """Half of them ask for a retry, and one in ten lasts long enough to be heard from."""
        code = f"echo {number}; " + ("sleep 0.2" if number % 20 < 2 else ":")
        body = {"language": "bash", "code": code, "retry": bool(number % 2)}
        return self.ask("POST", "/runs?wait=true", body, str(number))


def _is_right(number: int, result: Json) -> bool:
    was_lost = result.get("reason") == "worker_lost" and not number % 2
    return was_lost or (result.get("verdict"), result.get("stdout")) == ("ok", f"{number}\n")


def _wreak_havoc(cluster: "Cluster", done: threading.Event, kills: Counter[str]) -> None:
    chance = random.Random(1)
    for turn in itertools.count(1):
        if done.wait(chance.uniform(0.5, 2.5)):
            return
        victim = cluster.redis if turn % 5 == 0 else chance.choice(cluster.nodes)
        victim.kill()
        kills["Redis" if victim is cluster.redis else victim.words[0]] += 1  # type: ignore[union-attr]
        time.sleep(chance.uniform(0, 0.5))
        victim.start()


def chaos(session: Session) -> None:
    from tests.support.postgres import free_port

    count, ports = session.count(10_000), [free_port(), free_port()]
    with _cluster(*_ONLY_BASH, "--worker-timeout-ms", "2s") as cluster:
        for port in ports:
            cluster.add("serve", "--port", str(port))
        for node in [*cluster.nodes, *(cluster.add("worker") for _ in range(3))]:
            node.ready()
        caller, done, kills = _Caller(ports), threading.Event(), Counter[str]()
        with ThreadPoolExecutor(25) as pool:
            havoc = pool.submit(_wreak_havoc, cluster, done, kills)
            try:
                first = [answer.get("result", {}) for answer in pool.map(caller.run, range(count))]
            finally:
                done.set()
            havoc.result()
            stored = pool.map(
                lambda result: caller.ask("GET", f"/r/{result.get('id')}/data"), first
            )
            differ = sum(a != b.get("result") for a, b in zip(first, stored, strict=True))
        metrics = caller.ask("GET", "/metrics/data")
    wrong = sum(not _is_right(*each) for each in enumerate(first))
    surplus = abs(metrics["accepted"] - count) + abs(metrics["finished"]["total"] - count)
    surplus += count - len({result.get("id") for result in first})
    lost = sum(result.get("reason") == "worker_lost" for result in first)
    killed = (
        f"{kills['worker']} workers, {kills['serve']} front ends and {kills['Redis']} Redis killed"
    )
    measure = f"Of {count:,} runs: lost, wrong, or finished twice"
    session.add(measure, f"{lost} ended `worker_lost`", killed, wrong + differ + surplus, 0)
