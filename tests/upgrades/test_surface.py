"""A program that was written against a release finds all that it used."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.servers import Server


def surface(variables):
    command = [sys.executable, Path(__file__).with_name("surface.py")]
    return set(subprocess.check_output(command, env=os.environ | variables, text=True).splitlines())


def test_no_name_parameter_flag_or_setting_is_gone(release):
    old, new = surface(release), surface({})
    assert {
        "Runner.run(cases)",
        "Workspace.fork",
        "sandbin run --cases",
        "sandbin workspace tenant issue --credentials",
        "setting token",
    } <= old
    assert sorted(line for line in old - new if not line.endswith("is required")) == []
    newly_required = (line for line in new - old if line.endswith("is required"))
    assert [line for line in newly_required if line.partition("(")[0] in old] == []


def contract(server):
    document = server.get("/openapi.json").json
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{method} {path}"
            if isinstance(operation, dict):
                yield from (
                    f"{method} {path} {p.get('name')}" for p in operation.get("parameters", ())
                )
    for name, schema in document["components"]["schemas"].items():
        yield from (f"{name}.{field}" for field in schema.get("properties", ()))
    for path in ("/", "/browse", "/console", "/metrics", "/judge0/about", "/api/v2/runtimes"):
        yield f"{path} {server.get(path).status}"


def test_no_route_or_field_is_gone(release, tmp_path):
    with Server(tmp_path, env=release) as server:
        old = set(contract(server))
    with Server(tmp_path) as server:
        assert sorted(old - set(contract(server))) == []
    assert {"post /runs", "post /run_code", "Result.stdout"} <= old
