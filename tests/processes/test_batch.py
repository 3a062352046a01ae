import json
import os
import signal
import subprocess

from tests.cli.test_batch import line, rows
from tests.processes.test_server import process_of
from tests.support.evidence import engine_cgroups, unique_name
from tests.support.servers import COMMAND

BATCH = [*COMMAND, "batch", "--processes", "3", "--min-processes", "3"]


def test_several_processes_write_what_one_does(tmp_path):
    lines = [line(f"echo {n}; exit {n % 2}", id=n) for n in range(200)]
    lines[7:9] = "{nope", line("cat", cases=[{"stdin": "1", "expected": "1"}])
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    kept, before = ("line", "digest", "id", "verdict", "stdout", "passed"), engine_cgroups()
    answers = [
        [[row.get(name) for name in kept] for row in rows(done.stdout)]
        for command in (BATCH, [*COMMAND, "batch"])
        for done in [subprocess.run([*command, tmp_path / "in.jsonl"], capture_output=True)]
    ]
    assert (len(answers[0]), answers[0]) == (200, answers[1])
    assert engine_cgroups() <= before


def test_a_process_that_dies_loses_only_its_own_lines(tmp_path):
    name = unique_name()
    lines = [line("sleep 1"), line(f"echo -n {name} > /proc/self/comm; sleep 4; :", id="lost")]
    (tmp_path / "in.jsonl").write_text("\n".join([*lines, line("sleep 1"), *[line("")] * 20]))
    command = [*BATCH, "--jobs", "3", tmp_path / "in.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as batch:
        os.kill(process_of(batch.pid, name), signal.SIGKILL)
        results = list(map(json.loads, batch.communicate()[0].splitlines()))
    lost = results.pop(1)
    assert (lost["id"], lost["verdict"], lost["reason"]) == ("lost", "killed", "worker_lost")
    assert [row["verdict"] for row in results] == ["ok"] * 22
