"""Metrics, the log and the pages' headers."""

import base64
import json
import os
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sandbin import Result
from sandbin.service.log import ServerLog
from sandbin.service.metrics import Metrics
from tests.support.evidence import eventually


def test_prometheus_has_the_same_counters_and_histograms(serve):
    server = serve("--languages", 'a"b\\.like=bash')
    server.run("print(1)"), server.run("sleep 0.3; exit 1", 'a"b\\'), server.post("", "cobol")
    samples = {
        (sample.name.removeprefix("sandbin_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(server.get("/metrics/prometheus").text)
        for sample in family.samples
    }
    expected = {
        ("runs_submitted_total",): 3,
        ("runs_rejected_total", "bad_request"): 1,
        ("runs_finished_total", "error"): 1,
        ("language_runs_total", 'a"b\\'): 1,
        ("queue_max_length",): 64,
        ("run_latency_seconds_bucket", "+Inf"): 2,
        ("run_duration_seconds_count",): 2,
    }
    assert {key: samples[key] for key in expected} == expected
    assert samples["run_duration_seconds_bucket", "0.25"] <= 1
    mean_ms = server.get("/metrics/data").json["averages"]["durationMs"]
    assert samples[("run_duration_seconds_sum",)] == pytest.approx(mean_ms * 2 / 1000, abs=1e-5)


def test_every_metrics_route_asks_for_the_login(serve):
    server = serve(env={"SANDBIN_METRICS_USER": "a", "SANDBIN_METRICS_PASS": "b"})
    login = {"Authorization": f"Basic {base64.b64encode(b'a:b').decode()}"}
    paths = [path for path in server.get("/openapi.json").json["paths"] if "metrics" in path]
    paths.remove("/sandboxes/{id}/metrics")  # which takes an API key
    assert [(server.get(p).status, server.get(p, login).status) for p in paths] == [(401, 200)] * 4


def test_recent_steps_have_gaps_filled_and_an_end():
    now = [0.0]
    metrics = Metrics(lambda: now[0])
    for ms in (4, 4.5, 900):
        metrics.count_finished("c", Result(id="", verdict="ok", message=""), ms)
    now[0] = 5
    first, second = metrics.recent_steps()
    assert 4 <= first.latency.quantile_ms(0.5) <= 5
    assert 500 < first.latency.quantile_ms(0.95) <= 900
    assert second.latency.quantile_ms(0.5) is None
    now[0] = 1000
    assert [sum(step.latency.counts) for step in metrics.recent_steps()] == [0] * 150


@pytest.mark.parametrize("form", ["text", "JSON"])
@pytest.mark.one_machine
def test_each_run_has_one_log_line_with_no_code_or_secret(serve, form):
    server = serve("--log-format", form, env={"SANDBIN_TOKEN": "private-token"})
    key = server.call("POST", "/keys").json["key"]
    callers = [
        {"X-Sandbin-Key": "private-own"},
        {"X-Sandbin-Key": key},
        {"Authorization": "Bearer private-token"},
    ]
    ids = [
        server.run("echo private; exit 3", "bash", stdin="private", headers=h)["id"]
        for h in callers
    ]
    server.stop()
    assert not any(secret in server.log for secret in ("private", key, *ids))
    if form == "JSON":
        runs = [
            line for line in map(json.loads, server.log.splitlines()) if line["message"] == "run"
        ]
    else:
        runs = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in server.log.splitlines()[1:]]
    assert [(run["id"], run["verdict"], int(run["exitCode"])) for run in runs] == [
        (i[:8], "error", 3) for i in ids
    ]
    assert [run["caller"][:4] for run in runs] == ["127.", "key-", "oper"]


def test_a_log_that_is_not_read_holds_nothing_up_and_says_what_it_dropped():
    reader, writer = os.pipe()
    log, text = ServerLog(as_json=False, with_runs=True, fd=writer), bytearray()
    for _ in range(50_000):
        log.add_run("caller", "c", Result(id="", verdict="ok", message=""))
    eventually(lambda: text.extend(os.read(reader, 1 << 20)) or b"dropped, because" in text)
    os.close(reader)
    log.close()
    os.close(writer)


def test_pages_have_a_strict_policy_and_their_files_are_revalidated(server):
    for path in ("/", "/metrics", "/r/x", f"/r/{server.run('')['id']}", "/static/icon.svg"):
        policy = server.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert not re.search(r"unsafe|\*|:", policy.replace("img-src 'self' data:", ""))
    tag = server.get("/static/base.css").headers["ETag"]
    assert server.get("/static/base.css", {"If-None-Match": f"W/{tag}"}).status == 304
    assert {
        server.get(f"/static/{name}").status
        for name in ("..%2F_wire.py", "pages/replay/gone.html", "..")
    } == {404}
